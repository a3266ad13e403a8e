"""Finds named columns in a table as people save it: any separator, titles above, blank rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from gateway.traces.files import Unusable

Matcher = Callable[[str], bool]

_MAX_BYTES = 1 << 30
_SEPARATORS = ",;\t| "
_SUMMARIES = frozenset(["total", "totals", "grand total", "sum", "average", "mean"])
_HEADING_CHARACTERS = 100_000
_HEADING_LINES = 100  # that are searched for the headings
_TIME_UNIT = r"(?:[mnuµμ]?s|secs?|(?:milli|micro|nano)?seconds)"
_TIME = re.compile(
    r"(?:(?:frame|ws col|arrival|epoch|unix|relative|absolute|utc|local|date) ?)?"
    r"(?:time ?stamp|time|ts|t|epoch|seconds|elapsed)(?: (?:epoch|relative|utc|local))?"
    rf"(?: (?:in )?{_TIME_UNIT})?"
)
_TIME_UNITS = {
    "ns|nsecs?|nanos(?:econds?)?": 1e-9,
    "[uµμ]s|[uµμ]secs?|micros(?:econds?)?": 1e-6,
    "ms|msecs?|millis(?:econds?)?": 1e-3,
    "^s|secs?|seconds?": 1.0,
    "mins?|minutes?": 60.0,
    "^h|hrs?|hours?": 3_600.0,
    "days": 86_400.0,
}
# What a spreadsheet saves for a failed formula, in any language, or for too narrow a column.
_ERROR_CELL = re.compile(r"#(?:#{2,}|N/?[ADV]|[¡¿]?[^\W\d][\w/.]*[!?])")


@dataclass
class Column:
    heading: str
    lines: list[int]  # where in the file each cell is
    cells: list[str] = field(default_factory=list)

    def fault(self, row: int, problem: str) -> Unusable:
        named = f" under {self.heading!r:.40}" if self.heading else ""
        return Unusable(f"line {self.lines[row]}: {self.cells[row][:40]!r}{named} {problem}")

    def require(self, sound: NDArray[np.bool_], what: str) -> None:
        if not sound.all():
            raise self.fault(int(sound.argmin()), f"is not {what}")


class Wanted(NamedTuple):
    """A column that a table must have."""

    description: str
    matcher: Matcher
    key: str | None = None  # that could name it, and has not


@dataclass(frozen=True)
class Table:
    separator: str
    columns: list[Column]
    warnings: list[str]

    def matching(self, matcher: Matcher) -> list[Column]:
        return [each for each in self.columns if matcher(each.heading)]

    def one(self, want: Wanted) -> Column:
        first, *others = self.matching(want.matcher)
        if others:
            cure = f"name one with {want.key}" if want.key else "rename or remove one"
            raise Unusable(
                f"{first.heading!r} and {others[0].heading!r} could be the same thing; {cure}"
            )
        return first

    def only(self, rows: NDArray[np.bool_]) -> Table:
        lines = list(itertools.compress(self.columns[0].lines, rows))
        columns = [
            Column(each.heading, lines, list(itertools.compress(each.cells, rows)))
            for each in self.columns
        ]
        return Table(self.separator, columns, self.warnings)


def named(heading: str) -> Wanted:
    """The column that a key names, whatever its case and punctuation."""
    return Wanted(repr(heading), lambda each: (words(each) or each) == (words(heading) or heading))


def wanted(heading: str | None, usual: Wanted) -> Wanted:
    return named(heading) if heading else usual


def wanted_time(heading: str | None) -> Wanted:
    return wanted(heading, Wanted("a time ('Time')", _is_time, "time_column"))


def words(heading: str) -> str:
    """A heading without its case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", heading.lower()))


def _is_time(heading: str) -> bool:
    return bool(_TIME.fullmatch(words(heading)))


def is_date(heading: str) -> bool:
    return words(heading) == "date"


def time_unit(heading: str) -> float | None:
    """The seconds in the unit that a time column's heading names, if it names one."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading)  # uptimeMs
    for word in reversed(words(spaced).split()):
        for spelling, seconds in _TIME_UNITS.items():
            if re.fullmatch(f"(?:.*time|.*stamp|epoch|unix|elapsed)?(?:{spelling})", word):
                return seconds
    return None


def open_text(file: Path) -> TextIO:
    if file.stat().st_size > _MAX_BYTES:
        raise Unusable("it is over the limit of 1 GiB; shorten it")
    # Only headings and figures are read, so a remark in another encoding does no harm.
    return file.open(encoding="utf-8-sig", errors="replace", newline="")


def read_table(file: Path, needed: Sequence[Wanted]) -> Table:
    """The columns that are needed, and any of dates, which a time of day may go with."""
    with open_text(file) as stream:
        top = list(itertools.islice(stream, _HEADING_LINES))
        separator, start, headings = _find_headings(top, needed)
        matchers = [*(each.matcher for each in needed), is_date]
        commented: list[int] = []
        lines: list[int] = []
        columns = {
            place: Column(heading, lines)
            for place, heading in enumerate(headings)
            if any(matcher(heading) for matcher in matchers)
        }
        for line, row in _rows(itertools.chain(top[start:], stream), separator, start):
            first = row[0].strip()
            if first.lstrip("# ") == headings[0] and [c.strip() for c in row[1:]] == headings[1:]:
                continue  # two files were joined
            if first.startswith("#") and not _starts_with_error(row, separator):
                if len(row) == len(headings) and any(row[1:]):  # it could have been data
                    commented.append(line)
                continue
            if first.lower().rstrip(":") in _SUMMARIES:
                continue
            if len(row) != len(headings):
                if "".join(row[len(headings) :]).strip():
                    raise Unusable(
                        f"line {line} has {len(row)} cells under {len(headings)} headings; "
                        f"put quotes round any cell that holds {separator!r}"
                    )
                row += [""] * len(headings)
            lines.append(line)
            for place, column in columns.items():
                column.cells.append(row[place].strip())
    warnings = []
    if commented:
        warnings.append(f"skipped {describe_rows(commented)} starting with '#', as commented out")
    if not lines:
        raise Unusable("; ".join(["it has headings, but no rows", *warnings]))
    return Table(separator, list(columns.values()), warnings)


def describe_rows(lines: Sequence[int]) -> str:
    if len(lines) == 1:
        return f"1 row (line {lines[0]})"
    return f"{len(lines):,} rows (the first at line {lines[0]})"


def _starts_with_error(row: list[str], separator: str) -> bool:
    """Spreadsheets do not split by spaces, and there "### Tuesday" is a comment."""
    return separator != " " and any(row[1:]) and bool(_ERROR_CELL.fullmatch(row[0].strip()))


def _find_headings(top: list[str], needed: Sequence[Wanted]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines down to the headings, and the headings."""
    widest: list[str] = []
    for separator, (number, line) in itertools.product(_SEPARATORS, enumerate(top, 1)):
        for row in csv.reader(
            [line.lstrip("#")[:_HEADING_CHARACTERS]], delimiter=separator, skipinitialspace=True
        ):
            headings = [cell.strip() for cell in row]
            if separator == " " and any(each.endswith((",", ";", "|")) for each in headings):
                continue  # "time (min); rate" has two headings, and neither is "time"
            if all(any(map(each.matcher, headings)) for each in needed):
                return separator, number, headings
            if len(headings) > len(widest) and separator != " ":
                widest = headings
    if "\0" in "".join(top):
        raise Unusable("not a capture, a recording or UTF-8 text; save a table as UTF-8 CSV")
    if len(top) > 2 and all(line.strip().isdecimal() for line in top):
        raise Unusable(
            "it has no headings, like a Mahimahi trace, which is for a [link] with no column"
        )
    missing = [each for each in needed if not any(map(each.matcher, widest))] or needed
    found = f"; found {', '.join(f'{each!r:.30}' for each in widest[:30])}" if widest else ""
    keys = " and ".join(each.key for each in missing if each.key)
    cure = f"; if it is there under another heading, set {keys}" if keys else ""
    lacking = " and ".join(each.description for each in missing)
    raise Unusable(f"no row of headings has {lacking}{found}{cure}")


def _rows(lines: Iterator[str], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            done = reader.line_num
            if any(row) and "".join(row).strip():
                yield above + reader.line_num, row
    except csv.Error as error:
        raise Unusable(f"line {above + done + 1}: {error}; is a quote unclosed?") from None
