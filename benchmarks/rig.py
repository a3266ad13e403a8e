"""What the speed benchmarks share: a daemon under an ONNX policy, processes, and the report."""

import multiprocessing
import os
import statistics
import struct
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path

import zmq

from tests.support import policies
from tests.support.live import PATIENCE_SECONDS, Site

# Forked, so that each process starts with the kernels loaded.
FORK = multiprocessing.get_context("fork")


@contextmanager
def site(*classes, **keys):
    """A site that has not been started, under an ONNX policy made for it unless it names one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Site(Path(folder), *classes, **keys)) as made,
    ):
        if "policy" not in keys:
            (made.folder / "made.onnx").write_bytes(policies.build(made.config))
            made.keys["policy"] = "made.onnx"
            made.save()
        yield made


@contextmanager
def process(work, *arguments):
    child = FORK.Process(target=work, args=arguments)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def _time_alarms(keys, stop, delays, count):
    """It stops between two alarms, so that none is left in the gateway for the next phase."""
    context = zmq.Context()
    producer, consumer = context.socket(zmq.PUSH), context.socket(zmq.PULL)
    producer.connect(keys["ingress"])
    consumer.connect(keys["egress"])
    producer.send(b"")  # untimed, since it waits for both connections
    consumer.recv()
    while not stop.value:
        producer.send(struct.pack("d192x", time.monotonic()))
        (sent,) = struct.unpack_from("d", consumer.recv())
        delays[count.value] = time.monotonic() - sent
        count.value += 1
        time.sleep(0.002)


@contextmanager
def alarms(site):
    """Gives a list, which has the alarms' delays afterwards."""
    stop, count = FORK.RawValue("b"), FORK.RawValue("l")
    delays, found = FORK.RawArray("d", 1_000_000), []
    with process(_time_alarms, site.keys["classes"][0], stop, delays, count) as child:
        while not count.value:
            assert child.is_alive() and site.process.poll() is None, site.log
            time.sleep(0.001)
        yield found
        stop.value = True
        child.join(PATIENCE_SECONDS)
        assert child.exitcode == 0, "an alarm never came"
    found += delays[: count.value]


def resident_bytes(running):
    pages = int(Path(f"/proc/{running.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def alternate(sides, rounds):
    """Call each side in turn, `rounds` times over. Returns each one's results."""
    results = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side())
    return results


def show(label, values, unit="", scale=1):
    low, middle, high = (scale * pick(values) for pick in (min, statistics.median, max))
    print(f"  {label:44} {middle:9.3g} {unit} ({low:.3g} to {high:.3g})", flush=True)


def show_ratio(label, ours, theirs):
    """Round by round, so that the machine's slow spells cancel."""
    show(label, [one / other for one, other in zip(ours, theirs, strict=True)], "x")
