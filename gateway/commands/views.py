"""How a daemon's status looks in a terminal."""

from typing import TYPE_CHECKING, Any

from gateway.terminal import percent, table

if TYPE_CHECKING:
    from rich.table import Table

_COUNTS = ("received", "sent", "dropped", "queued")


def class_table(classes: list[dict[str, Any]]) -> "Table":
    headings = ["class", *_COUNTS, "delay", "violations", "budget", "missed"]
    rows = [
        [
            each["name"],
            *(f"{each[key]:,}" for key in _COUNTS),
            f"{each['mean_delay_ms']:.1f} ms",
            *(percent(each[key]) for key in ("violation_rate", "budget", "missed_fraction")),
        ]
        for each in classes
    ]
    return table(headings, rows)
