import pytest
from rich.console import Console

from gateway.system.tables import Table

HEADINGS = ["class", *(f"heading{index}" for index in range(10))]
ROW = ["警報", *(f"{1_234_567 + index:,}" for index in range(10))]


@pytest.mark.parametrize(("width", "parts"), [(1_000, 1), (115, 1), (114, 2), (80, 2), (30, 5)])
def test_a_narrow_terminal_breaks_no_figure_and_keeps_each_beside_its_label(width, parts):
    console = Console(width=width, color_system=None)
    with console.capture() as shown:
        console.print(Table(HEADINGS, [ROW]))
    lines = [line.split() for line in shown.get().splitlines()]
    for label, *cells in HEADINGS, ROW:
        found = [line[1:] for line in lines if line[:1] == [label]]
        assert (len(found), [cell for line in found for cell in line]) == (parts, cells)
