"""Draws the README's picture, from the table of paths in docs/benchmarks.md.

python -m benchmarks.picture
"""

import re
from pathlib import Path

from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
SIDES = {
    "csac-gateway over QUIC": ("#0b6e4f", "o", 70),
    "csac-gateway over TCP": ("#7fb8a4", "o", 35),
    "a BBR connection for each class": ("#c8553d", "s", 45),
}
NONE = 0.02  # where no late alarm at all is drawn, in percent
LABELS = {  # how a row's name starts: what it is called here, and where that goes
    "clean": ("clean", (7, -3)),
    "1% loss": ("1% loss", (7, -3)),
    "100 ms, 2%": ("2% loss", (-52, -3)),
    "600 ms": ("satellite", (-17, 8)),
    "20, 5,": ("rate steps", (-46, 8)),
    "T-Mobile": ("T-Mobile LTE", (-30, 9)),
    "Verizon": ("Verizon LTE", (-28, -15)),
    "AT&T": ("AT&T LTE, driving", (-10, -16)),
}


def rows():
    """Each path that every side was run on: its name, and their link use and late alarms."""
    table = (DOCS / "benchmarks.md").read_text().split("| Path | Deadline |")[1].split("\n\n")[0]
    for line in table.splitlines()[2:]:
        name, _, *cells = line.strip("| ").split(" | ")
        figures = [[float(each) for each in re.findall(r"[\d.]+", cell)] for cell in cells]
        if [len(each) for each in figures] == [2] * len(SIDES):
            yield name, [(used, max(late, NONE)) for used, late in figures]


def main():
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes, paths = figure.subplots(), dict(rows())
    for name, (ours, _, peer) in paths.items():
        axes.plot(*zip(ours, peer, strict=True), color="0.85", linewidth=1, zorder=1)
        for start, (label, offset) in LABELS.items():
            if name.startswith(start):
                axes.annotate(label, ours, offset, textcoords="offset points", fontsize=8.5)
    for index, (label, (colour, marker, size)) in enumerate(SIDES.items()):
        points = zip(*(each[index] for each in paths.values()), strict=True)
        axes.scatter(*points, size, colour, marker=marker, label=label, zorder=4 - index % 2)
    axes.set(yscale="log", xlim=(45, 100), ylim=(NONE / 1.6, 130))
    axes.set(xlabel="share of the link that carries payload", ylabel="alarms that are late")
    axes.set_title("Lower and further right is better. A line joins the same path.", fontsize=10)
    axes.set_yticks([NONE, 0.1, 1, 10, 100], ["none", "0.1%", "1%", "10%", "100%"])
    axes.xaxis.set_major_formatter("{x:.0f}%")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", frameon=False)
    figure.savefig(DOCS / "paths.png", dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
