"""A table that is printed a row at a time, since each takes a while."""

import math


class Table:
    def __init__(self, title, *columns, label_width=22):
        """Each column is a heading and a format. Rows start with a label."""
        self._columns, self._label_width = columns, label_width
        print(title)
        self._print("", [heading for heading, _ in columns])

    def add(self, label, values, form=None):
        """`form` takes the place of every column's format."""
        pairs = zip(values, (form or own for _, own in self._columns), strict=True)
        self._print(label, ["-" if math.isnan(v) else format(v, each) for v, each in pairs])

    def _print(self, label, cells):
        pairs = zip(cells, self._columns, strict=True)
        row = "  ".join(cell.rjust(max(7, len(heading))) for cell, (heading, _) in pairs)
        print(f"  {label:{self._label_width}} {row}", flush=True)
