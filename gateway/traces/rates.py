"""A column of rates, whose cells may carry their own units, as a dashboard's export does."""

import re

import numpy as np

from gateway.traces import notation
from gateway.traces.table import Column, Table

_WITH_UNIT = re.compile(
    r"(?P<number>.*\d)\s*(?P<unit>(?P<prefix>[kKmMgG]i?)?"
    r"(?P<what>[bB]its?|[bB]ytes?|[bB])(?:ps|/s|/sec))"
)


def bytes_per_second(table: Table, column: Column, unit: float) -> notation.Values:
    """NaN for a blank. `unit`, in bytes a second, is that of a cell which names none."""
    bare, units = Column(column.heading, column.lines), np.full(len(column.cells), unit, float)
    for row, cell in enumerate(column.cells):
        found = _WITH_UNIT.fullmatch(cell)
        bare.cells.append(found["number"] if found else cell)
        if found:
            if found["unit"] in ("mb/s", "mB/s"):
                raise column.fault(row, "could be milli or mega; save plain numbers")
            units[row] = _size(found["prefix"] or "", found["what"])
    return np.asarray(notation.numbers(table, bare) * units)


def _size(prefix: str, what: str) -> float:
    power = "kmg".index(prefix[0].lower()) + 1 if prefix else 0
    is_bytes = what == "B" or what.lower().startswith("byte")
    return float((1_024 if prefix.endswith("i") else 1_000) ** power) / (1 if is_bytes else 8)
