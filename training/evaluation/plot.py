"""One picture of how policies compare."""

import io

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gateway.config import Config
from gateway.core.records import DELAY_EDGES_NS
from training.evaluation.bursts import Burst
from training.evaluation.scoring import Score

# Users' names stay text: a dollar sign does not start a formula.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}
_LEAST_RATE = 1e-5


def draw(config: Config, scores: list[Score], bursts: list[Burst], kind: str) -> bytes:
    """Both promised figures and loss above, then rows of each class's delays and backlogs."""
    with mpl.rc_context(_STYLE):  # type: ignore[arg-type]
        count = len(config.classes)
        figure = Figure(figsize=(max(10, 3.2 * count), 10), layout="constrained")
        top, middle, bottom = figure.subfigures(3, squeeze=False).flat
        missed, violations, losses = top.subplots(1, 3)
        missed.set_title("Missed, and max_missed (dashed)")
        _against_limits(missed, scores, "missed_fraction", "max_missed")
        violations.set_title("Violation rate, and budget (dashed)")
        _against_limits(violations, scores, "violation_rate", "budget")
        _losses(losses, scores)
        middle.suptitle("Share of sent packets that waited longer than each delay")
        bottom.suptitle(f"Backlog through the largest burst of {config.names[0]}")
        rows = [part.subplots(1, count, squeeze=False)[0] for part in (middle, bottom)]
        for index, (delays, backlog) in enumerate(zip(*rows, strict=True)):
            _delays(delays, config, index, scores)
            _backlog(backlog, config, index, bursts)
        picture = io.BytesIO()
        figure.savefig(picture, format=kind, dpi=110)
    return picture.getvalue()


def _against_limits(axes: Axes, scores: list[Score], figure: str, limit: str) -> None:
    """`figure` and `limit` name fields of a class's report."""
    width, classes = 0.8 / len(scores), scores[0].classes
    for number, score in enumerate(scores):
        places = np.arange(len(classes)) - 0.4 + (number + 0.5) * width
        heights = [getattr(each, figure) for each in score.classes]
        axes.bar(places, heights, width, color=f"C{number}")
    for index, each in enumerate(classes):
        if (allowed := getattr(each, limit)) is not None:
            axes.hlines(max(allowed, _LEAST_RATE), index - 0.45, index + 0.45, "black", "dashed")
    axes.set_xticks(range(len(classes)), [each.name for each in classes])
    _percent_scale(axes)


def _losses(axes: Axes, scores: list[Score]) -> None:
    places = range(len(scores))
    bars = axes.barh(places, [each.loss for each in scores], color=[f"C{k}" for k in places])
    axes.bar_label(bars, fmt="%.3g", padding=3)
    axes.set_yticks(places, [each.name for each in scores])
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set(title="Loss, and key to colours", xlabel="weighted packets lost a slot")


def _delays(axes: Axes, config: Config, index: int, scores: list[Score]) -> None:
    edges_ms, longest = DELAY_EDGES_NS[:-1] / 1e6, 1
    for score in scores:
        counts = np.array(score.delay_counts[index])
        later = (counts.sum() - counts.cumsum()[:-1]) / max(1, counts.sum())
        longest = max(longest, int(np.count_nonzero(later)))
        axes.plot(edges_ms, np.maximum(later, _LEAST_RATE / 10), marker=".")
    deadline_ms = config.classes[index].deadline_ms
    if deadline_ms:
        axes.axvline(deadline_ms, color="black", linestyle="dashed")
    most_ms = 1.5 * max(edges_ms[min(longest, len(edges_ms) - 1)], deadline_ms or 0)
    axes.set(xscale="log", xlim=(min(most_ms / 10, config.slot_ms / 10), most_ms))
    axes.set(title=config.names[index], xlabel="ms (dashed: deadline)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    _percent_scale(axes)


def _backlog(axes: Axes, config: Config, index: int, bursts: list[Burst]) -> None:
    for burst in bursts:
        axes.plot(np.arange(len(burst.backlog)) * config.slot_ms, burst.backlog[:, index])
    axes.set(title=config.names[index], xlabel="ms", ylabel="packets", ylim=(0, None))


def _percent_scale(axes: Axes) -> None:
    axes.set(yscale="log", ylim=(_LEAST_RATE, 1.2))
    axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
