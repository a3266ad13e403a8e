"""Alarms and saturating bulk, through the gateway's two carriers and through their peer.

As root, with iproute2. The peer, `bbr`, is zmq.proxy with a BBR connection for each class. Delay is
from producer to consumer. Figures are medians over the seeds. Lists are written with commas.
"""

import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks.uplink import experiments, modelling
from benchmarks.uplink.cases import CASES, from_traces
from benchmarks.uplink.table import Table
from benchmarks.uplink.trial import CARRIERS, SETUPS

_ALL, _OURS = ",".join(SETUPS), ",".join(CARRIERS)
_ALARMS = ("late", ".2%"), ("reported", "z.2%"), ("p99 ms", ",.0f")

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def chosen(text, known):
    if unknown := [each for each in text.split(",") if each not in known]:
        raise typer.BadParameter(f"no {unknown[0]!r}; choose from {', '.join(known)}")
    return text.split(",")


def compare(table, cases, setups, seeds, experiment, **changes):
    changes = {key: value for key, value in changes.items() if value is not None}
    for name, case in cases.items():
        for setup in chosen(setups, SETUPS):
            runs = [experiment(setup, case._replace(**changes), 1 + seed) for seed in range(seeds)]
            table.add(f"{name:16} {setup}", np.median(runs, axis=0))


def pick(only, cases=CASES):
    return {name: cases[name] for name in chosen(only, cases)} if only else cases


@app.command()
def paths(
    only: str = "",
    setups: str = _ALL,
    seeds: int = 1,
    seconds: float | None = None,
    warm: float | None = None,
    traces: Path | None = None,
):
    """Delay, loss, buffers and moving rates; and each Mahimahi *.up file in a folder of traces."""
    if traces and not any(traces.glob("*.up")):
        raise typer.BadParameter(f"no *.up files in {traces}")
    cases = pick(only, CASES | (from_traces(traces) if traces else {}))
    table = Table("Link used; alarms late, and as status reported them", ("used", ".1%"), *_ALARMS)
    compare(table, cases, setups, seeds, experiments.path, seconds=seconds, warm=warm)


@app.command()
def model(only: str = "", seeds: int = 1, setups: str = "quic", traces: Path | None = None):
    """The live uplink beside `csac-train evaluate`: over the path as stated, and as recorded."""
    known = CASES | (from_traces(traces) if traces else {})
    cases = pick(only, {name: each for name, each in known.items() if modelling.covers(each)})
    columns = [
        (f"{source} {figure}", form)
        for source in ("live", "stated", "recorded")
        for figure, form in (("used", ".1%"), ("missed", ".2%"))
    ]
    table = Table("Link used, and alarms missed", *columns)
    compare(table, cases, ",".join(chosen(setups, CARRIERS)), seeds, modelling.compare)


@app.command()
def admission(
    trace: Path, deadline_ms: float = 120, max_missed: float = 0.1, seed: int = 0, live: int = 0
):
    """Learn admission on a Mahimahi trace's odd blocks, and play the even, `live` times live."""
    from benchmarks.uplink import admitting

    table = Table(f"Held-out blocks of {trace.name}", ("used", ".1%"), ("missed", ".2%"))
    for name, figures in admitting.compare(trace.absolute(), deadline_ms, max_missed, seed, live):
        table.add(name, figures)


@app.command()
def burst(
    only: str = "clean,long-loss",
    setups: str = _ALL,
    seeds: int = 1,
    silence: float = 10,
    alarms: int = 50,
):
    """After a silence, many alarms at once, and then the usual alarms and bulk."""
    title = f"The first second after {silence:g} s of silence, starting with {alarms} alarms"
    table = Table(title, ("late", ".1%"), ("worst ms", ",.0f"), ("used", ".1%"))
    experiment = partial(experiments.burst, silence=silence, alarms=alarms)
    compare(table, pick(only), setups, seeds, experiment)


@app.command()
def share(only: str = "clean,shallow", setups: str = _ALL, seeds: int = 1, seconds: float = 30):
    """Beside one cubic upload."""
    table = Table("Shares of the link", ("own", ".1%"), ("cubic's", ".1%"), *_ALARMS)
    compare(table, pick(only), setups, seeds, experiments.share, seconds=seconds)


@app.command()
def outages(setups: str = _OURS, cuts: str = "1,5,20"):
    """Cuts, a new source address and a new NAT port. Fails unless every packet arrives in order."""
    columns = ("reconnections", ".0f"), ("resumed after s", ".2f"), ("used in next 2 s", ".0%")
    all_whole = True
    for setup in chosen(setups, CARRIERS):
        table = Table(f"Faults under {setup}", *columns)
        rows, classes = experiments.outages(setup, [float(each) for each in cuts.split(",")])
        for name, *values in rows:
            table.add(name, values)
        for name, (count, is_whole) in zip(("alarm", "bulk"), classes, strict=True):
            print(f"  {name}: {count:,} produced; each delivered once, in order: {is_whole}")
            all_whole &= is_whole
    raise typer.Exit(0 if all_whole else 1)


@app.command()
def top(setups: str = _OURS, rounds: int = 3, seconds: float = 5, framing: str = "batch"):
    """The highest rate on loopback, with each end pinned to one core."""
    title = f"1,200-byte payloads in {framing} framing, and each end's share of its core"
    table = Table(title, ("Mbit/s", ",.0f"), ("gateway", ".0%"), ("receiver", ".0%"))
    for setup in chosen(setups, CARRIERS):
        runs = [experiments.top(setup, seconds, framing) for _ in range(rounds)]
        table.add(setup, np.median(runs, axis=0))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespaces are removed
    app()
