"""Tables that fit a terminal without breaking a figure across lines."""

from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, JustifyMethod, RenderResult
from rich.padding import Padding
from rich.table import Table as Part

_GAP = 2  # between columns
_MOST_REPEATED = 2


class Table:
    """The first `labels` columns are text. Columns that do not fit go on below, beside those."""

    def __init__(
        self, headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1
    ) -> None:
        self._headings, self._labels = headings, labels
        self._rows = [[*row, *[""] * (len(headings) - len(row))] for row in rows]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for number, columns in enumerate(self._split(options.max_width)):
            part = Part(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for index in columns:
                side: JustifyMethod = "left" if index < self._labels else "right"
                part.add_column(self._headings[index], justify=side, overflow="fold")
            for row in self._rows:
                part.add_row(*(row[index] for index in columns))
            yield Padding(part, (1, 0, 0, 0), expand=False) if number else part

    def _split(self, room: int) -> Iterator[list[int]]:
        widths = [
            max(map(cell_len, each)) for each in zip(self._headings, *self._rows, strict=True)
        ]
        repeated = min(self._labels, _MOST_REPEATED)
        columns = list(range(repeated + 1))
        for index in range(repeated + 1, len(widths)):
            if sum(widths[each] + _GAP for each in columns) + widths[index] > room:
                yield columns
                columns = list(range(repeated))
            columns.append(index)
        yield columns
