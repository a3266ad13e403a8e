"""Alarms and saturating bulk over a link whose rate moves, by this gateway and by its peers.

    sudo python -m benchmarks.uplink steps | traces FOLDER | outages

Needs iproute2. Delay is from producer to consumer, and the way out has no delay of its own.
"""

import multiprocessing
import struct
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import zmq

from benchmarks.namespaces import FAR_ADDRESS, enter, network
from tests.support.live import GATEWAY, Site, scenario

STEPS = np.repeat([20, 5, 12, 2, 20, 8], 30)  # Mbit/s, for each 100 ms
WARM_UP = 20
SIZES, ALARMS_A_SECOND = (200, 1_200), 200
STAMP = struct.Struct("<BId")  # class, number, and when it was produced
SETUPS = ["gateway", "zmq.proxy", "HTB at 18", "HTB at 1.8"]
PORTS = 5590, 5591

app = typer.Typer()


def produce(folder, stop, counts):
    context = zmq.Context()
    sockets = [context.socket(zmq.PUSH) for _ in SIZES]
    for index, socket in enumerate(sockets):
        socket.sndhwm = 50 if index else 0
        socket.connect(f"ipc://{folder}/in{index}")

    def send(index):
        stamp = STAMP.pack(index, counts[index], time.monotonic())
        sockets[index].send(stamp.ljust(SIZES[index]))
        counts[index] += 1

    rng, due = np.random.default_rng(), time.monotonic()
    while not stop.is_set():
        if time.monotonic() >= due:
            send(0)
            due += rng.exponential(1 / ALARMS_A_SECOND)
        elif sockets[1].poll(0, zmq.POLLOUT):
            send(1)
        else:
            time.sleep(max(0, due - time.monotonic()))
    time.sleep(600)


def consume(folder, done, results):
    socket, rows = zmq.Context().socket(zmq.PULL), []
    socket.rcvtimeo = 200
    for index in range(2):
        socket.connect(f"ipc://{folder}/out{index}")
    while not done.is_set():
        try:
            rows.append((*STAMP.unpack_from(socket.recv()), time.monotonic()))
        except zmq.Again:
            continue
    results.send(np.array(rows))


def proxy(namespace, inputs, output):
    enter(namespace)
    context = zmq.Context()
    front, back = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    for each in inputs:
        front.bind(each)
    (back.connect if output.startswith("tcp") else back.bind)(output)
    zmq.proxy(front, back)


def spawn(stack, work, *arguments):
    process = multiprocessing.Process(target=work, args=arguments)
    process.start()
    stack.callback(process.kill)


def start_gateway(stack, net, folder):
    keys = scenario("measured-uplink")
    keys["uplink"] = {"endpoint": f"tcp://{FAR_ADDRESS}:{PORTS[0]}", "plaintext": True}
    keys["classes"][0]["buffer_packets"] = 5_000  # enough for an outage
    site = stack.enter_context(closing(Site(folder, **keys)))
    far_end = ["ip", "netns", "exec", net.far, GATEWAY, "receive", site.file]
    site.others.append(subprocess.Popen(far_end, stderr=subprocess.DEVNULL))
    site.start(["ip", "netns", "exec", net.edge, GATEWAY])
    while site.status()["uplink"]["problem"]:
        time.sleep(0.05)
    return site


def start_peer(stack, net, folder, setup):
    groups = [[0], [1]] if setup.startswith("HTB") else [[0, 1]]
    for port, group in zip(PORTS, groups, strict=False):
        remote = f"tcp://{FAR_ADDRESS}:{port}"
        spawn(stack, proxy, net.far, [remote], f"ipc://{folder}/out{group[0]}")
        spawn(stack, proxy, net.edge, [f"ipc://{folder}/in{index}" for index in group], remote)
    if setup.startswith("HTB"):
        net.prioritise(float(setup.split()[-1]), PORTS[0])


class Run:
    """After the block, `rows` has each delivery's class, number, and two times."""

    def __init__(self, net, site):
        self.net, self.site = net, site
        self.stop, self.counts = multiprocessing.Event(), multiprocessing.RawArray("l", 2)
        self.rows = None

    def payload_mbits(self, start, end):
        within = self.rows[(self.rows[:, 3] >= start) & (self.rows[:, 3] < end)]
        return np.take(SIZES, within[:, 0].astype(int)).sum() * 8e-6


@contextmanager
def running(setup, trip_ms, mbps):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        net = stack.enter_context(network(trip_ms))
        net.set_rate(mbps)
        is_ours = setup == "gateway"
        site = (
            start_gateway(stack, net, folder) if is_ours else start_peer(stack, net, folder, setup)
        )
        run, done, (ours, theirs) = Run(net, site), multiprocessing.Event(), multiprocessing.Pipe()
        spawn(stack, consume, folder, done, theirs)
        time.sleep(0.5)
        spawn(stack, produce, folder, run.stop, run.counts)
        time.sleep(WARM_UP / 10)
        yield run
        done.set()
        run.rows = ours.recv()


def play(setup, trip_ms, rates):
    with running(setup, trip_ms, rates[0]) as run:
        start, first = time.monotonic(), run.counts[0]
        for step, mbps in enumerate(rates):
            if step and mbps != rates[step - 1]:
                run.net.set_rate(mbps)
            time.sleep(max(0, start + (step + 1) / 10 - time.monotonic()))
        end, last = time.monotonic(), run.counts[0]
        run.net.set_rate(max(rates[-1], np.mean(rates)))
        time.sleep(2)
    alarms = run.rows[(run.rows[:, 0] == 0) & (run.rows[:, 1] >= first) & (run.rows[:, 1] < last)]
    delays_ms = np.full(last - first, np.inf)  # for those that had not arrived 2 s after the end
    delays_ms[: len(alarms)] = 1000 * (alarms[:, 3] - alarms[:, 2])
    p50, p95 = np.percentile(delays_ms, [50, 95], method="higher")
    used = run.payload_mbits(start, end) / (np.sum(rates) / 10)
    print(
        f"  {setup:11} used {used:4.0%}, alarm p50 {p50:6,.0f} ms, p95 {p95:6,.0f} ms", flush=True
    )


Trips = Annotated[list[int], typer.Option("--trip-ms")]
Setups = Annotated[list[str], typer.Option("--setup")]


@app.command()
def steps(trips: Trips = (0, 40, 100), setups: Setups = tuple(SETUPS)):
    """20, 5, 12, 2, 20 and 8 Mbit/s, for 3 s each."""
    for trip_ms in trips:
        print(f"rate steps, {trip_ms} ms")
        for setup in setups:
            play(setup, trip_ms, STEPS)


@app.command()
def traces(folder: Path, seconds: int = 20, trips: Trips = (40,), setups: Setups = tuple(SETUPS)):
    """The start of each Mahimahi uplink trace in a folder, in steps of 100 ms."""
    for file in sorted(folder.glob("*.up")):
        rates = np.bincount(np.loadtxt(file, int) // 100)[: 10 * seconds] * 1_500 * 8e-5
        for trip_ms in trips:
            print(f"{file.name}, {rates.mean():.1f} Mbit/s on average, {trip_ms} ms")
            for setup in setups:
                play(setup, trip_ms, rates)


@app.command()
def outages(trip_ms: int = 40, mbps: float = 10):
    """The link is cut for 5 s, and then the connection is reset 20 times."""
    reconnections, watching = [], True
    with running("gateway", trip_ms, mbps) as run:

        def watch():
            was_down = False
            while watching:
                is_down = bool(run.site.status()["uplink"]["problem"])
                if was_down and not is_down:
                    reconnections.append(time.monotonic())
                was_down = is_down
                time.sleep(0.02)

        (watcher := threading.Thread(target=watch)).start()
        run.net.set_cut(True)
        time.sleep(5)
        run.net.set_cut(False)
        restored = time.monotonic()
        time.sleep(5)
        for _ in range(20):
            run.net.reset_connections(PORTS[0])
            time.sleep(2.6)
        run.stop.set()
        time.sleep(4)
        watching = False
        watcher.join()
    for index, name in enumerate(["alarm", "bulk"]):
        whole = run.rows[run.rows[:, 0] == index, 1].tolist() == list(range(run.counts[index]))
        print(f"{name}: {run.counts[index]:,} produced; each delivered once, in order: {whole}")
    shares = [run.payload_mbits(each + 1.5, each + 2) / (mbps / 2) for each in reconnections]
    print(f"reconnected {reconnections[0] - restored:.1f} s after the link came back")
    print(f"{len(shares)} reconnections; 1.5 to 2 s after each, at least {min(shares):.0%} used")


if __name__ == "__main__":
    app()
