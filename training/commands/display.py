"""How progress and scores look."""

import contextlib
from collections.abc import Iterator

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gateway import terminal
from gateway.config import Config
from gateway.report import ClassReport
from gateway.terminal import percent
from training.evaluation.scoring import Score
from training.evaluation.trial import Trial

_HEADINGS = ["policy", "class", "loss", "violations", "budget", "missed", "delay ms", "sent/slot"]
_LOG_LINES = 10
_AS_GOOD = 1.05  # losses within this ratio are called equal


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


def brief(score: Score) -> str:
    return f"loss {score.loss:.2f}{', over budget' if score.excess() else ''}"


def print_scores(config: Config, trial: Trial, scores: list[Score]) -> None:
    """A row for each policy, with one for each of its classes below."""
    runs, slots = trial.shape(config)
    played = f"{runs:,} episodes" if runs > 1 else "One run"
    rows = []
    for score in scores:
        rows.append([score.name, "", f"{score.loss:.3f}"])
        rows += [_class_row(each) for each in score.classes]
    console = terminal.console()
    console.print(f"{played} of {slots:,} slots, guard {'on' if config.guard else 'off'}.\n")
    console.print(terminal.table(_HEADINGS, rows, labels=2))
    console.print("\nloss: weighted packets lost a slot. missed: late or dropped. !: over budget.")


def verdict(policy: Score, rules: list[Score]) -> str:
    """What a learned policy gains over the best rule that keeps every budget, if anything."""
    outcome = "misses a budget" if policy.excess() else "keeps every budget"
    own = f"The policy {outcome}, with loss {policy.loss:.3f}."
    keeping = [rule for rule in rules if not rule.excess()]
    if not keeping:
        return f"{own} No rule keeps every budget."
    best = min(keeping, key=lambda rule: rule.loss)
    if policy.excess() or best.loss <= policy.loss * _AS_GOOD:
        return f"{own} The rule {best.name} does as well or better, with loss {best.loss:.3f}."
    return f"{own} The best rule that does so is {best.name}, with loss {best.loss:.3f}."


def _class_row(each: ClassReport) -> list[str]:
    over = each.budget is not None and each.violation_rate > each.budget
    return [
        "",
        each.name,
        f"{each.loss:.3f}",
        f"{'! ' if over else ''}{percent(each.violation_rate)}",
        percent(each.budget),
        percent(each.missed_fraction),
        f"{each.mean_delay_ms:.1f}",
        f"{each.sent_per_slot:.1f}",
    ]
