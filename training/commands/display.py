"""How progress and scores look."""

import contextlib
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gateway.config import Config
from gateway.scheduler.report import ClassReport
from gateway.system import terminal
from gateway.system.terminal import percent
from training.evaluation.acceptance import AS_GOOD, Baselines
from training.evaluation.confidence import Bounds
from training.evaluation.scoring import Score
from training.evaluation.trial import Trial
from training.simulation.inputs import has_traces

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
        rows += [_class_row(*each) for each in zip(score.classes, score.bounds, strict=True)]
    console = terminal.console()
    where = (
        ", on held-out blocks of each trace" if trial.part == "even" and has_traces(config) else ""
    )
    console.print(f"{played} of {slots:,} slots{where}, guard {'on' if config.guard else 'off'}.\n")
    console.print(terminal.table(_HEADINGS, rows, labels=2))
    console.print("\nloss: weighted packets lost a slot. at most: with 95% confidence.")
    console.print("missed: packets late or dropped. max: max_missed. !: over its limit.")


def verdict(baselines: Baselines, policy: Score, method: str) -> str:
    """Whether a trained policy passes, and what it gains over the best rule that does."""
    faults, rule = baselines.faults(policy), baselines.best_rule
    lines = [f"The policy {'fails' if faults else 'passes'}, with loss {policy.loss:.3f}."]
    lines += [f"  {each.reason}." for each in faults]
    if method != "csac":
        lines.append(f"CSAC found nothing better than a rule, so the policy is a copy of {method}.")
    if rule is None:
        return "\n".join([*lines, "No rule passes."])
    best = baselines.rules[rule]
    if faults or best.loss <= policy.loss * AS_GOOD:
        lines.append(f"The rule {best.name} is as good or better, with loss {best.loss:.3f}.")
    else:
        lines.append(f"The best rule that passes is {best.name}, with loss {best.loss:.3f}.")
    return "\n".join(lines)


def _marked(figure: float, limit: float | None) -> str:
    return f"{'! ' if limit is not None and figure > limit else ''}{percent(figure)}"


def _class_row(each: ClassReport, bounds: Bounds) -> list[str]:
    return [
        "",
        each.name,
        f"{each.loss:.3f}",
        _marked(each.missed_fraction, each.max_missed),
        percent(each.max_missed),
        _marked(each.violation_rate, each.budget),
        percent(bounds.upper if bounds.upper < 1 else None),
        percent(each.budget),
        f"{each.mean_delay_ms:.1f}",
    ]
