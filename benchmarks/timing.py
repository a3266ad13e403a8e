"""The daemon's delay, punctuality and cost.

python -m benchmarks.timing
"""

import struct
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import typer

from benchmarks import rig
from gateway.policy.names import SHIPPED
from tests.support.live import scenario

# The real daemon, which also writes out each slot's lateness: its histogram is too coarse for this.
NOTING = """
import atexit, sys
from gateway.commands import main
from gateway.daemon import loop
found, start = [], loop.SlotLoop.__init__
def noting(self, *arguments):
    start(self, *arguments)
    self.lateness.add = lambda ns, add=self.lateness.add: (found.append(ns), add(ns))
loop.SlotLoop.__init__ = noting
atexit.register(lambda: print(*found))
main()
"""


def alarm_delays(send_early):
    with rig.site(**scenario("paper") | {"send_early": send_early}) as site:
        consumer, producer, delays = site.start().consumer(), site.producer(), []
        for gap in np.random.default_rng().uniform(0, 0.01, 420):
            time.sleep(gap)
            producer.send(struct.pack("d192x", time.monotonic()))
            (sent,) = struct.unpack_from("d", consumer.recv())
            delays.append(time.monotonic() - sent)
    return np.percentile(delays[20:], [50, 99])


def sleep_on_a_grid(slots, result):
    start, late = time.monotonic(), []
    for slot in range(1, slots):
        time.sleep(max(0, start + slot / 100 - time.monotonic()))
        late.append(time.monotonic() - start - slot / 100)
    result.value = np.percentile(late, 99)


def lateness(seconds=8):
    """The daemon's and a bare loop's, over the same seconds."""
    content, bare = (SHIPPED / "paper.onnx").read_bytes(), rig.FORK.RawValue("d")
    with rig.site(**scenario("paper")) as site:
        site.start([sys.executable, "-c", NOTING], stdout=subprocess.PIPE).spawn(
            "loadgen", "--consume"
        )
        first = int(site.await_metric("packets_sent_total", 1)("slots_total"))
        with rig.process(sleep_on_a_grid, 100 * seconds, bare) as peer:
            for _ in range(seconds):
                site.get("/metrics")
                time.sleep(0.5)
                site.swap(content)
                time.sleep(0.5)
            peer.join()
        site.process.terminate()
        found = np.array(site.process.stdout.read().split(), float)
    return np.percentile(found[first : first + 100 * seconds], 99) / 1e9, bare.value


def cost(load, seconds=4, **changes):
    """Seconds to be ready, the share of a core, and resident bytes."""
    keys = scenario("paper") | changes
    for each in [keys["link"], *(each["traffic"] for each in keys["classes"])]:
        each |= {key: value * (load or 1) for key, value in each.items() if key.endswith("_pps")}
    for each in keys["classes"]:
        each["buffer_packets"] *= load or 1
    with rig.site(**keys) as site:
        started = time.monotonic()
        ready = site.start() and time.monotonic() - started
        if load:
            site.spawn("loadgen", "--consume")
            site.await_metric("packets_sent_total", 1)
        time.sleep(0.5)
        tasks = list(Path(f"/proc/{site.process.pid}/task").iterdir())

        def spent():
            return sum(
                int((task / "schedstat").read_text().split()[0]) for task in tasks if task.exists()
            )

        before = spent()
        time.sleep(seconds)
        share = (spent() - before) / 1e9 / seconds
        return ready, share, rig.resident_bytes(site.process)


def main(rounds: int = 3):
    print("Alarm delay at light load, producer to consumer")
    found = rig.alternate({on: partial(alarm_delays, on) for on in (True, False)}, rounds)
    for column, name in enumerate(["p50", "p99"]):
        early, slotted = (np.array(found[on])[:, column] for on in (True, False))
        rig.show(f"{name}", early, "ms", 1e3)
        rig.show(f"{name}, send_early = false", slotted, "ms", 1e3)
        rig.show_ratio(f"{name}, ratio", early, slotted)

    print("Slot lateness p99 at the paper's load, with a scrape and a swap each second")
    ours, bare = np.transpose([lateness() for _ in range(rounds)])
    for label, values in ("daemon", ours), ("bare loop", bare), ("difference", ours - bare):
        rig.show(label, values, "ms", 1e3)

    print("Cost, in plain framing")
    loads = {
        "the paper's load": partial(cost, 1),
        "the same, send_early = true": partial(cost, 1, send_early=True),
        "ten times the load": partial(cost, 10),
        "idle": partial(cost, 0),
    }
    found = {name: np.transpose(each) for name, each in rig.alternate(loads, rounds).items()}
    for name, (_, shares, _) in found.items():
        rig.show(f"processor, {name}", shares, "%", 100)
    ready, _, resident = found["the paper's load"]
    rig.show("resident memory", resident, "MB", 1e-6)
    rig.show("time to ready, warm", ready, "s")


if __name__ == "__main__":
    typer.run(main)
