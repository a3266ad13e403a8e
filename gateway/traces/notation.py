"""Numbers and times, as tables spell them. What could be read two ways is refused, not guessed."""

import re

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from gateway.traces.files import Unusable, check_span
from gateway.traces.table import Column, Table, Wanted, is_date, time_unit

Values = NDArray[np.float64]

_BLANKS = frozenset(["", "-", "--", "\N{EN DASH}", "na", "n/a", "#n/a", "nan", "null", "none"])
_SPACES = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
# By decimal mark: what a number looks like, and how to make it Python's.
_SPELLINGS = {
    mark: (
        re.compile(
            rf"[+-]?(?=[{mark}]?\d)(?:\d*|[1-9]\d?\d?(?:[{group}{_SPACES}]\d\d\d)+)"
            rf"(?:[{mark}]\d*)?(?:[eE][+-]?\d\d?)?",
            re.ASCII,
        ),
        str.maketrans(mark, ".", group + _SPACES),
    )
    for mark, group in (".,", ",.")
}
_CLOCK = re.compile(
    r"(?:(?P<date>.*?)[\sT_,-]+)?(?P<h>\d\d?)(?P<mark>[:.])(?P<m>[0-5]\d)"
    r"(?:(?P=mark)(?P<s>[0-6]\d(?:[.,]\d+)?))?\s*(?P<half>[AaPp][Mm])?"
    r"\s*(?P<zone>[A-Z]{1,5})?(?:(?P<sign>[+-])(?P<zone_h>\d\d):?(?P<zone_m>\d\d)?)?",
    re.ASCII,
)
_DAY = 86_400
_SLIGHTLY_SECONDS = 5
_MOST_BACKWARD = 0.3  # of the rows; more is not a clock's jitter


def numbers(table: Table, column: Column, whole: bool = False) -> Values:
    """A column's values, with NaN for a blank."""
    marks = _marks(column)
    if not marks:
        common = min(_SPELLINGS, key=lambda mark: len(_misfits(column, mark)))
        raise column.fault(_misfits(column, common)[0], "is not a number like the others")
    readings = {mark: _values(column, mark) for mark in marks}
    differing = np.nan_to_num(readings[marks[0]]) != np.nan_to_num(readings[marks[-1]])
    if differing.any():
        marks = _likelier(table, column, readings, whole)
        if len(marks) > 1:
            raise column.fault(
                int(differing.argmax()),
                "could have a decimal mark or a thousands separator; "
                "save it with decimal points and no such separators",
            )
    return readings[marks[0]]


def times(table: Table, want: Wanted) -> Values:
    """Each row's seconds since the earliest. They may go slightly backward."""
    # Exports often have several times. A bare "elapsed" or "t" is one only if there is no other.
    found = table.matching(want.matcher)
    found = [each for each in found if "time" in each.heading.lower()] or found
    first, *others = (_seconds(table, column) for column in found)
    for column, other in zip(found[1:], others, strict=True):
        if np.abs(other - first).max() > 1:
            raise Unusable(
                f"{found[0].heading!r} and {column.heading!r} give different times; "
                + (f"name one with {want.key}" if want.key else "remove one")
            )
    return max([first, *others], key=lambda seconds: len(np.unique(seconds)))


def _seconds(table: Table, column: Column) -> Values:
    if not _CLOCK.fullmatch(column.cells[0]) or _SPELLINGS["."][0].fullmatch(column.cells[0]):
        seconds = _counted(table, column)
    else:
        seconds = _by_clock(column, next(iter(table.matching(is_date)), None))
    seconds = np.asarray(seconds - seconds.min()).round(6)
    check_span(seconds.max())
    check_order(column, seconds[::-1] if (np.diff(seconds) <= 0).all() else seconds)
    return seconds


def check_order(column: Column, seconds: Values) -> None:
    """Clocks and merged interfaces step back a little. More than that is another kind of column."""
    steps = np.diff(seconds)
    if steps.min(initial=0) < -_SLIGHTLY_SECONDS:
        row = int(steps.argmin())
    elif (steps < 0).sum() > max(2, _MOST_BACKWARD * len(steps)):
        row = int((steps < 0).argmax())
    else:
        return
    raise column.fault(
        row + 1,
        f"follows {column.cells[row]!r:.40}; these should be times on one clock, in order, "
        "and not intervals or rates",
    )


def _counted(table: Table, column: Column) -> Values:
    values = numbers(table, column)
    column.require(np.isfinite(values), "a time")
    unit = time_unit(column.heading)
    if unit is None:  # seconds, unless that would be a date after the year 5000
        unit = next((each for each in (1, 1e-3, 1e-6) if values[0] * each < 1e11), 1e-9)
        if re.fullmatch(r"20\d{12}", column.cells[0]) or (
            40_000 < values[0] < 60_000 and np.ptp(values) < 7
        ):
            raise column.fault(
                0, "may be a date; write it as 2027-01-31 12:00:00, or head it 'time (s)'"
            )
    return np.asarray((values - values[0]) * unit)


def _by_clock(column: Column, dates: Column | None) -> Values:
    seconds, days, zones = np.empty(len(column.cells)), [], set()
    for row, cell in enumerate(column.cells):
        found = _CLOCK.fullmatch(cell)
        if not found or int(found["h"]) > 23:
            raise column.fault(row, "is not a time like the others")
        if not found["s"] and (
            not (found["date"] or dates) or (row and cell == column.cells[row - 1])
        ):
            raise column.fault(row, "has no seconds; save times as 12:00:00")
        hours = int(found["h"])
        if found["half"]:
            hours = hours % 12 + 12 * (found["half"][0] in "Pp")
        minutes = 60 * hours + int(found["m"])
        if found["sign"]:
            zone = 60 * int(found["zone_h"]) + int(found["zone_m"] or 0)
            minutes += zone if found["sign"] == "-" else -zone
        else:
            zones.add("UTC" if found["zone"] in ("Z", "GMT", None) else found["zone"])
            if len(zones) > 1:
                raise column.fault(row, "changes time zone; save the times in UTC")
        seconds[row] = 60 * minutes + float((found["s"] or "0").replace(",", "."))
        days.append(found["date"] or (dates.cells[row] if dates else ""))
    if not any(days):
        return np.unwrap(seconds, period=_DAY)  # past midnight
    return seconds + _DAY * _days(dates or column, days)


def _days(column: Column, dates: list[str]) -> Values:
    """Only the days between dates matter, and only one order of day and month keeps them few."""
    distinct = list(dict.fromkeys(dates))
    if len(distinct) == 1:
        return np.zeros(len(dates))
    readings = []
    for dayfirst in [False] if distinct[0][:4].isdecimal() else [False, True]:
        ordinals = []
        for date in distinct:
            try:
                ordinals.append(parser.parse(date, dayfirst=dayfirst).toordinal())
            except ValueError, OverflowError:
                break
        else:
            readings.append(np.subtract(ordinals, ordinals[0]))
    if not readings:
        raise column.fault(dates.index(date), "has no date like the others")
    offsets = dict(zip(distinct, min(readings, key=np.ptp).tolist(), strict=True))
    return np.array([offsets[date] for date in dates], float)


def _marks(column: Column) -> list[str]:
    """The decimal marks under which every cell is a number or a blank."""
    cells = {cell for cell in set(column.cells) if cell.lower() not in _BLANKS}
    return [mark for mark, (form, _) in _SPELLINGS.items() if all(map(form.fullmatch, cells))]


def _misfits(column: Column, mark: str) -> list[int]:
    form = _SPELLINGS[mark][0]
    cells = enumerate(column.cells)
    return [row for row, cell in cells if not form.fullmatch(cell) and cell.lower() not in _BLANKS]


def _values(column: Column, mark: str) -> Values:
    plain = _SPELLINGS[mark][1]
    return np.array(
        [np.nan if c.lower() in _BLANKS else float(c.translate(plain)) for c in column.cells]
    )


def _likelier(table: Table, column: Column, readings: dict[str, Values], whole: bool) -> list[str]:
    """The marks that remain for a column like "1,500", given the rest of its table."""
    counts = [mark for mark, values in readings.items() if not (values % 1 > 0).any()]
    if whole and len(counts) == 1:
        return counts
    for other in table.columns:
        if len(marks := _marks(other)) == 1:
            return marks
    # "1.500" beside "900" may be thousands. If every cell has its point, that is a fixed format.
    plain = table.separator == "," or (
        table.separator != ";" and all("." in c for c in column.cells)
    )
    if plain and not any("," in cell for cell in column.cells):
        return ["."]
    return list(readings)
