"""A station's MQTT traffic, through the gateway and through a Mosquitto bridge with TLS, at QoS 1.

As root, with iproute2, openssl, and the Mosquitto that .ci/run fetches. The path is 2 Mbit/s each
way, with a 60 ms round trip. The station sends 500 readings and 20 status messages a second, 200
alarms at once every minute, and a random 5 MB picture every 5 minutes. A command fails unless every
message arrived. `data`, `idle` and `outage` can run at the same time; `rate` needs the machine.
"""

import signal
import sys
from functools import partial

import numpy as np
import typer

from benchmarks.mqtt import experiments, station
from benchmarks.mqtt.rate import measure
from benchmarks.mqtt.trial import ROUTE, SETUPS, side_by_side
from benchmarks.uplink.__main__ import chosen
from benchmarks.uplink.table import Table

_ALL, _DAY_S, _TARGET_RATE = ",".join(SETUPS), 86_400, 5_000

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


def compare(title, columns, rows):
    """Each setup's row, and then ours as a share of each other's."""
    table = Table(title, *columns, label_width=24)
    for setup, row in rows.items():
        table.add(setup, row)
    for setup, row in rows.items():
        if setup != "ours" and "ours" in rows:
            with np.errstate(all="ignore"):
                table.add(f"ours / {setup}", np.divide(rows["ours"], row), ".3f")


def all_arrived(found):
    """Each result ends with how many messages were published, and how many arrived."""
    for label, (*_, published, arrived) in found.items():
        print(f"  {label}: {arrived:,} of {published:,} messages arrived", flush=True)
    return all(arrived >= published for *_, published, arrived in found.values())


def show_claim(counted, claimed):
    print(
        f"  csac_uplink_ip_bytes_total: {claimed:,.1f} bytes a second,"
        f" where the interface counted {counted:,.1f} ({claimed / counted:.1%})"
    )


@app.command()
def data(setups: str = _ALL, seconds: float = 60, payloads: str = "json,random"):
    """IP bytes, from a stretch with no picture and one with a picture, each of so many seconds."""
    columns = [("bytes/s", ",.0f"), ("GB a month", ".1f")]
    columns += [(f"{heading}, with pictures", form) for heading, form in columns]
    made, is_whole = experiments.data_messages(seconds), True
    for kind in chosen(payloads, ("json", "random")):
        messages = made if kind == "json" else station.scrambled(made)
        experiment = partial(experiments.data, messages=messages, seconds=seconds)
        found = side_by_side(experiment, chosen(setups, SETUPS))
        rows = {
            setup: np.outer([each.steady[0], each.with_pictures[0]], [1, 30 * _DAY_S / 1e9]).ravel()
            for setup, each in found.items()
        }
        size = np.mean([len(each.payload) for each in messages if each.kind == station.READING])
        compare(f"IP bytes, both ways, with {kind} readings of {size:.0f} bytes", columns, rows)
        if "ours" in found:
            show_claim(*found["ours"].with_pictures)
        is_whole &= all_arrived(found)
    raise typer.Exit(0 if is_whole else 1)


@app.command()
def idle(setups: str = _ALL, minutes: float = 5):
    """IP bytes with nothing to send. 5 minutes hold a whole number of every setup's keepalives."""
    messages = station.messages(2, bursts=[1])
    experiment = partial(experiments.idle, messages=messages, seconds=60 * minutes)
    found = side_by_side(experiment, chosen(setups, SETUPS))
    rows = {setup: [each[0][0] * _DAY_S / 1e6] for setup, each in found.items()}
    compare(f"IP bytes, both ways, over {minutes:g} idle minutes", [("MB a day", ".3f")], rows)
    if "ours" in found:
        show_claim(*found["ours"][0])
    raise typer.Exit(0 if all_arrived(found) else 1)


@app.command()
def outage(
    setups: str = _ALL, minutes: float = 5, patience: float = 330, buffer: int = ROUTE.buffer
):
    """Alarms and the backlog, for at most `patience` seconds after an outage.

    A burst of alarms is published as the link returns, and every 5 s for the next 30. `buffer` is
    the modem's, in bytes.
    """
    if patience < 35:
        raise typer.BadParameter("the patience must be at least 35 s, for the alarms")
    seconds, route = 60 * minutes, ROUTE._replace(buffer=buffer)
    messages = experiments.outage_messages(seconds, patience)
    experiment = partial(
        experiments.outage, messages=messages, seconds=seconds, patience=patience, route=route
    )
    found = side_by_side(experiment, chosen(setups, SETUPS))
    compare(
        f"Delay in seconds of the alarms published after a {minutes:g}-minute outage",
        [("p99", ".3f"), ("first burst's p99", ".3f")],
        {setup: each[:2] for setup, each in found.items()},
    )
    compare(
        "Seconds from the link's return until what was published in the outage had arrived",
        [(each, ".2f") for each in ("first message", "alarms", "all but pictures", "all")],
        {setup: each[2:6] for setup, each in found.items()},
    )
    for setup in (setup for setup, each in found.items() if each.is_extrapolated):
        print(f"  {setup}: not cleared in {patience:g} s; extrapolated from the bytes that came")
    raise typer.Exit(0 if all_arrived(found) else 1)


@app.command()
def rate(setups: str = "ours,bridge", seconds: float = 8):
    """The highest rate on loopback, and slot lateness beside as many ZeroMQ packets a second."""
    found = {setup: measure(setup, seconds) for setup in chosen(setups, SETUPS)}
    rows = {setup: each[:1] for setup, each in found.items()}
    compare("QoS 1 readings, broker to broker", [("a second", ",.0f")], rows)
    if "ours" in found:
        loads = {
            "MQTT, flat out": found.pop("ours"),
            f"MQTT at {_TARGET_RATE:,}": measure("ours", seconds, _TARGET_RATE),
            f"ZeroMQ at {_TARGET_RATE:,}": measure("ours", seconds, _TARGET_RATE, True),
            "ZeroMQ at MQTT's most": measure("ours", seconds, rows["ours"][0], True),
        }
        table = Table("Slot lateness", ("a second", ",.0f"), ("p99 ms", ".2f"), label_width=24)
        for label, each in loads.items():
            table.add(label, each[:2])
        found |= loads
    raise typer.Exit(0 if all_arrived(found) else 1)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespaces are removed
    app()
