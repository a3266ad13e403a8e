"""How progress and scores look."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gateway.config import Config
from gateway.system import terminal
from gateway.system.terminal import percent
from training.evaluation.acceptance import doubts
from training.evaluation.scoring import Score
from training.evaluation.trial import Trial
from training.simulation.inputs import has_traces

if TYPE_CHECKING:
    from training.trainer import Trained

_HEADINGS = [
    "policy",
    "class",
    "loss",
    "missed",
    "max",
    "violations",
    "at most",
    "budget",
    "delay ms",
    "p99 ms",
    "peak",
]
_LOG_LINES = 10


class Bar:
    """A progress bar. Where there is no terminal to draw it on, `log` prints a few lines."""

    def __init__(self, display: Progress, label: str, total: int, log: bool) -> None:
        self._display, self._label, self._total = display, label, total
        self._log = log and display.disable
        self._task = display.add_task(label, total=total, note="")
        self._done = 0

    def advance(self, amount: int, note: str = "") -> None:
        lines = self._done * _LOG_LINES // self._total
        self._done += amount
        self._display.update(self._task, completed=self._done, note=note)
        if self._log and self._done * _LOG_LINES // self._total > lines:
            self._display.console.print(f"{self._label} {self._done / self._total:4.0%}  {note}")


@contextlib.contextmanager
def progress(label: str, total: int, log: bool = False) -> Iterator[Bar]:
    """A bar on standard error, which is cleared at the end."""
    console = terminal.console(stderr=True)
    with Progress(
        TextColumn("{task.description}"),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not console.is_terminal,
    ) as display:
        yield Bar(display, label, total, log)


def print_scores(config: Config, trial: Trial, scores: list[Score]) -> None:
    """A row for each policy, with one for each of its classes below."""
    runs, slots = trial.shape(config)
    played = f"{runs:,} runs" if runs > 1 else "One run"
    rows = []
    for score in scores:
        rows.append([score.name, "", f"{score.loss:.3f}"])
        rows += [_class_row(score, index) for index in range(len(score.classes))]
    console = terminal.console()
    where = (
        ", on held-out blocks of each trace" if trial.part == "even" and has_traces(config) else ""
    )
    start = f"after {trial.settle:,} to settle" if trial.settle else "from empty queues"
    guard = "on" if config.guard else "off"
    console.print(f"{played} of {slots:,} slots {start}{where}, guard {guard}.\n")
    console.print(terminal.table(_HEADINGS, rows, labels=2))
    console.print("\nloss: weighted packets lost a slot. at most: with 95% confidence.")
    console.print("missed: packets late or dropped. max: max_missed. !: over its limit.")
    console.print("delay: the mean. peak: the longest backlog, in packets.")


def verdict(trained: Trained) -> str:
    """Whether a trained policy passes, and what it gains over the best rule that does."""
    baselines, policy, method = trained.baselines, trained.score, trained.method
    faults, unknown = baselines.faults(policy), list(doubts(policy, baselines.trial))
    outcome = "fails" if faults else "breaks no budget" if unknown else "passes"
    lines = [f"The policy {outcome}, with loss {policy.loss:.3f}."]
    if trained.only_names_a_rule:
        lines.insert(0, f"Nothing beats the rule {method}.")
        lines[1] += " It only names that rule."
    elif baselines.best_rule is None:
        lines[0] += " No rule passes."
    else:
        best = baselines.rules[baselines.best_rule]
        lines[0] += f" The best rule that passes is {best.name}, with loss {best.loss:.3f}."
    if trained.admission_gain:
        gain = f"{trained.admission_gain:.1%}"
        lines.append(f"It has learned how much to release into the link, and carries {gain} more.")
    lines += [f"  {each.reason}." for each in faults] + [f"  But {each}." for each in unknown]
    return "\n".join(lines)


def print_result(trained: Trained, *others: Score) -> None:
    """The verdict, and then the scores that it rests on."""
    baselines, own = trained.baselines, [trained.score]
    print(verdict(trained), end="\n\n")
    if trained.only_names_a_rule:
        own = [replace(e, name=f"{e.name} (not kept)") for e in filter(None, [trained.learned])]
    print_scores(baselines.config, baselines.trial, [*own, *others, *baselines.rules.values()])


def _marked(figure: float, limit: float | None) -> str:
    return f"{'! ' if limit is not None and figure > limit else ''}{percent(figure)}"


def _class_row(score: Score, index: int) -> list[str]:
    each, bounds = score.classes[index], score.bounds[index]
    return [
        "",
        each.name,
        f"{each.loss:.3f}",
        _marked(each.missed_fraction, each.max_missed),
        percent(each.max_missed),
        _marked(each.violation_rate, each.budget),
        percent(bounds.upper if bounds.upper < 1 else None),
        percent(each.budget),
        f"{each.mean_delay_ms:,.1f}",
        f"{score.delay_ms(index, 0.99):,.0f}",
        f"{score.peak_backlogs[index]:,}",
    ]
