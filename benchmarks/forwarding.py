"""Packets a second that reach a consumer, through the daemon and through bare ZeroMQ.

    python -m benchmarks.forwarding [--wide]

Producer and consumer use the project's own kernels, so that they are not what is measured. Every
side has the high-water marks that the daemon gives its own ingress.
"""

import select
import subprocess
import time
from contextlib import ExitStack
from functools import partial

import typer
import zmq

from benchmarks import rig
from gateway.ports.egress import Egress
from gateway.ports.keys import Keys, read_keys, write_pair
from gateway.ports.reader import Reader
from gateway.ports.sizing import receive_mark
from gateway.store.packets import blank
from tests.support.far_end import uplink
from tests.support.live import GATEWAY, free_port

SECONDS, LIMIT = 1.0, 16 << 20
BATCH_BYTES = 64 << 10  # as `gateway.Producer` makes them


def connect(context, kind, endpoint, framing, keys):
    socket = context.socket(kind)
    socket.hwm = receive_mark(framing)
    if keys.secret:
        keys.visit(socket, keys.public)
    socket.connect(endpoint.replace("0.0.0.0", "127.0.0.1"))
    return socket


def produce(classes, framing, size, count, keys):
    context = zmq.Context()
    sockets = [connect(context, zmq.PUSH, each["ingress"], framing, keys) for each in classes]
    outlets, packets = [Egress(each, framing) for each in sockets], blank(count, size)
    while True:
        sent = sum(outlet.send(packets) for outlet in outlets)
        if not sent:
            zmq.select([], sockets, [])


def consume(classes, framing, keys, total):
    context = zmq.Context()
    sockets = [connect(context, zmq.PULL, each["egress"], framing, keys) for each in classes]
    inlets = [Reader(each, framing, LIMIT) for each in sockets]
    while True:
        before = total.value
        for inlet in inlets:
            inlet.take(count := len(inlet.read().records))
            total.value += count
        if total.value == before:
            select.select([each.descriptor for each in inlets], (), (), 0.1)


def forward(how, each, framing, keys):
    context = zmq.Context()
    front, back = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    for socket, key in (front, "ingress"), (back, "egress"):
        socket.hwm = receive_mark(framing)
        if keys.secret:
            socket.curve_secretkey, socket.curve_server = keys.secret, True
        socket.bind(each[key])
    if how == "proxy":
        zmq.proxy(front, back)
    poller = zmq.Poller()
    poller.register(front, zmq.POLLIN)
    while poller.poll():
        back.send_multipart(front.recv_multipart())


def rate(how, framing, size=200, classes=3, loaded=1, transport="ipc", buffer=10_000, **keys):
    """Of `classes` classes, the last `loaded` are saturated."""
    tables = [
        {"framing": framing, "when_full": "block", "buffer_packets": buffer} for _ in range(classes)
    ]
    count = keys.pop("count", max(1, BATCH_BYTES // (size + 4)))
    if transport in ("tcp", "curve"):
        host = "127.0.0.1" if transport == "tcp" else "0.0.0.0"
        for each in tables:
            each |= {key: f"tcp://{host}:{free_port()}" for key in ("ingress", "egress")}
    if transport == "curve":
        keys["curve"] = {"secret_key_file": "own.key_secret", "clients_dir": "."}
    keys.setdefault("link", {"source": "fixed", "rate_mbps": 100_000})
    with rig.site(*tables, **keys) as site, ExitStack() as stack:
        write_pair(site.folder / "own")
        secrets = read_keys(site.config) if transport == "curve" else Keys()
        busy, total = (
            site.keys["classes"][-loaded if how == "gateway" else -1 :],
            rig.FORK.RawValue("l"),
        )
        if how != "gateway":
            stack.enter_context(rig.process(forward, how, busy[0], framing, secrets))
        elif site.start() and "uplink" in keys:
            far_end = subprocess.Popen([GATEWAY, "receive", site.file], stderr=subprocess.DEVNULL)
            site.others.append(far_end)
        stack.enter_context(rig.process(consume, busy, framing, secrets, total))
        stack.enter_context(rig.process(produce, busy, framing, size, count, secrets))
        while not total.value:
            time.sleep(0.01)
        time.sleep(0.5 + 1.5 * ("uplink" in keys))
        first, started = total.value, time.monotonic()
        time.sleep(SECONDS)
        return (total.value - first) / (time.monotonic() - started)


def headline(rounds):
    print("Millions of 200-byte packets a second, over ipc")
    pairs = [
        ("gateway", "batch"),
        ("proxy", "batch"),
        ("gateway", "plain"),
        ("proxy", "plain"),
        ("loop", "plain"),
    ]
    rates = rig.alternate({pair: partial(rate, *pair) for pair in pairs}, rounds)
    for pair, values in rates.items():
        rig.show(", ".join(pair), values, scale=1e-6)
    for ours, theirs in (0, 3), (0, 1), (2, 4), (2, 3):
        label = " over ".join(", ".join(pairs[each]) for each in (ours, theirs))
        rig.show_ratio(label, rates[pairs[ours]], rates[pairs[theirs]])


def survey():
    print("Millions a second, and the ratio to zmq.proxy in the same framing; one round each")
    measured = {"source": "measured", "max_mbps": 100_000}
    for label, keys in {
        "64 B": {"size": 64},
        "1,400 B": {"size": 1_400},
        "64 kB": {"size": 64_000},
        "batches of 128": {"count": 128},
        "1 class": {"classes": 1},
        "16 classes, all busy": {"classes": 16, "loaded": 16},
        "1 ms slots": {"slot_ms": 1},
        "all through buffers of 100,000": {"buffer": 100_000, "send_early": False},
        "tcp": {"transport": "tcp"},
        "CURVE": {"transport": "curve"},
        "the uplink (two hops)": {"uplink": uplink()},
        "the uplink, measured": {"uplink": uplink(), "link": measured},
    }.items():
        cells = []
        for framing in "plain", "batch":
            ours, theirs = (rate(how, framing, **keys) for how in ("gateway", "proxy"))
            cells.append(f"{framing} {ours / 1e6:6.3f} ({ours / theirs:.2f} x)")
        print(f"  {label:32} {'   '.join(cells)}", flush=True)


def main(wide: bool = False, rounds: int = 5):
    survey() if wide else headline(rounds)


if __name__ == "__main__":
    typer.run(main)
