"""Finds named columns in a table as people save it: any separator, titles above, blank rows."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from gateway.traces.files import Unusable

Matcher = Callable[[str], bool]

_MAX_BYTES = 1 << 30
_SEPARATORS = ",;\t| "
_SUMMARIES = frozenset(["total", "totals", "grand total", "sum", "average", "mean"])
_HEADING_CHARACTERS = 100_000
_HEADING_LINES = 100  # that are searched for the headings
_TIME_UNIT = r"(?P<unit>[mnuµμ]?s|secs?|(?:milli|micro|nano)?seconds)"
_TIME = re.compile(
    r"(?:(?:frame|ws col|arrival|epoch|unix|relative|absolute|utc|local|date) ?)?"
    r"(?:time ?stamp|time|ts|t|epoch|seconds|elapsed)(?: (?:epoch|relative|utc|local))?"
    rf"(?: (?:in )?{_TIME_UNIT})?"
)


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


@dataclass(frozen=True)
class Table:
    separator: str
    columns: list[Column]

    def matching(self, matcher: Matcher) -> list[Column]:
        return [each for each in self.columns if matcher(each.heading)]

    def one(self, matcher: Matcher) -> Column:
        first, *others = self.matching(matcher)
        if others:
            raise Unusable(
                f"{first.heading!r} and {others[0].heading!r} could be the same thing; "
                "rename or remove one"
            )
        return first


def words(heading: str) -> str:
    """A heading without its case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", heading.lower()))


def is_time(heading: str) -> bool:
    return bool(_TIME.fullmatch(words(heading)))


def is_date(heading: str) -> bool:
    return words(heading) == "date"


def time_unit(heading: str) -> float | None:
    """The seconds in the unit that a time column's heading names, if it names one."""
    found = _TIME.fullmatch(words(heading))
    if not found or not found["unit"]:
        return None
    if found["unit"].startswith("micro"):
        return 1e-6
    return {"s": 1.0, "m": 1e-3, "n": 1e-9}.get(found["unit"][0], 1e-6)


def open_text(file: Path) -> TextIO:
    if file.stat().st_size > _MAX_BYTES:
        raise Unusable("it is over the limit of 1 GiB; shorten it")
    # Only headings and figures are read, so a remark in another encoding does no harm.
    return file.open(encoding="utf-8-sig", errors="replace", newline="")


def read_table(
    file: Path, needed: Mapping[str, Matcher], optional: Sequence[Matcher] = ()
) -> Table:
    """The columns that any matcher accepts. `needed` describes those that must be there."""
    with open_text(file) as stream:
        top = list(itertools.islice(stream, _HEADING_LINES))
        separator, start, headings = _find_headings(top, needed)
        matchers = [*needed.values(), *optional]
        lines: list[int] = []
        columns = {
            place: Column(heading, lines)
            for place, heading in enumerate(headings)
            if any(matcher(heading) for matcher in matchers)
        }
        for line, row in _rows(itertools.chain(top[start:], stream), separator, start):
            first = row[0].strip()
            if first == headings[0] and [cell.strip() for cell in row] == headings:
                continue  # two files were joined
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
    if not lines:
        raise Unusable("it has headings, but no rows")
    return Table(separator, list(columns.values()))


def _find_headings(top: list[str], needed: Mapping[str, Matcher]) -> tuple[str, int, list[str]]:
    """The separator, the number of lines down to the headings, and the headings."""
    widest: list[str] = []
    for separator, (number, line) in itertools.product(_SEPARATORS, enumerate(top, 1)):
        for row in csv.reader(
            [line.lstrip("#")[:_HEADING_CHARACTERS]], delimiter=separator, skipinitialspace=True
        ):
            headings = [cell.strip() for cell in row]
            if all(any(map(matcher, headings)) for matcher in needed.values()):
                return separator, number, headings
            if len(headings) > len(widest) and separator != " ":
                widest = headings
    if "\0" in "".join(top):
        raise Unusable("not a capture, a recording or UTF-8 text; save a table as UTF-8 CSV")
    if len(top) > 2 and all(line.strip().isdecimal() for line in top):
        raise Unusable(
            "it has no headings, like a Mahimahi trace, which is for a [link] with no column"
        )
    missing = [name for name, matcher in needed.items() if not any(map(matcher, widest))]
    found = f"; found {', '.join(f'{each!r:.30}' for each in widest[:30])}" if widest else ""
    raise Unusable(f"no row of headings has {' and '.join(missing or needed)}{found}")


def _rows(lines: Iterator[str], separator: str, above: int) -> Iterator[tuple[int, list[str]]]:
    reader, done = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), 0
    try:
        for row in reader:
            done = reader.line_num
            if any(row) and "".join(row).strip() and not row[0].startswith("#"):
                yield above + reader.line_num, row
    except csv.Error as error:
        raise Unusable(f"line {above + done + 1}: {error}; is a quote unclosed?") from None
