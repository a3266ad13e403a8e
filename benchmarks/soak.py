"""Ten minutes of numbered traffic through a real daemon and its receiver, with faults at random.

    python -m benchmarks.soak [--minutes N] [--seed N] [--carrier quic|tcp]

Both classes are on disk. The first must come out whole, and within budget but for the outages. The
second takes the abuse. Every scrape must add up, and memory must stay flat at both ends.
"""

import contextlib
import random
import resource
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import typer
import zmq

from gateway.daemon import control_client
from gateway.errors import GatewayError
from tests.support import policies
from tests.support.far_end import FarEnd, uplink
from tests.support.live import Site
from tests.support.streams import Stream

ALARM = {"name": "alarm", "deadline_ms": 50, "budget": 0.05, "buffer_packets": 100_000}
BULK = {"name": "bulk", "store": "disk", "buffer_packets": 100_000}
BULK |= {"traffic": {"model": "poisson", "rate_pps": 8_000}}
OUTAGES = {"cut_the_link", "cut_the_link_with_a_full_disk", "restart_receiver"}
LINK = {"source": "uniform", "min_pps": 5_000, "max_pps": 15_000}


class Faults:
    """Each public method is one."""

    def __init__(self, site, far_end, rng):
        self._site, self._far_end, self._rng = site, far_end, rng
        self._producer, self._consumer = site.producer(1, sndhwm=0), site.consumer(1)

    def swap_to_a_bad_policy(self):
        config, window = self._site.config, self._rng.randint(1, 32)
        bad = [policies.starving(config), policies.build(config, policies.RANDOM, window)]
        self._site.swap(self._rng.choice(bad))

    def swap_to_one_that_fails_in_service(self):
        self._site.swap(policies.build(self._site.config, policies.RAISES, scale=1e6))

    def offer_a_broken_policy(self):
        self._expect_refusal(policies.build(self._site.config, policies.NAN))

    def roll_back(self):
        self._site.swap(None, "edf")
        control_client.request(self._site.file, "rollback")

    def reload(self):
        bulk = self._site.keys["classes"][1]
        bulk["when_full"] = self._rng.choice(["drop_newest", "drop_oldest", "block"])
        bulk["weight"] = self._rng.uniform(0.1, 10)
        self._site.reload()

    def flood(self):
        for _ in range(20_000):
            self._producer.send(bytes(200))

    def send_oversize(self):
        self._producer.send(bytes(100_000))

    def restart_consumer(self):
        self._consumer.close(linger=0)
        self._consumer = self._site.consumer(1)

    def stall_consumer(self):
        time.sleep(1)

    def suspend(self):
        self._suspend(self._site.process, [0.02, 0.05, 0.1, 0.5])

    def cut_the_link(self):
        self._suspend(self._far_end.process, [0.2, 1, 5])

    def cut_the_link_with_a_full_disk(self):
        with self._full_disk():
            self.cut_the_link()

    def restart_receiver(self):
        self._far_end.process.terminate()
        assert self._far_end.process.wait() == 0
        self._far_end.start()

    def fill_the_disk(self):
        with self._full_disk():
            self._expect_refusal(policies.build(self._site.config))

    def _suspend(self, process, seconds):
        process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.choice(seconds))
        process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def _full_disk(self):
        pid, unlimited = self._site.process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
        yield
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))

    def _expect_refusal(self, content):
        with contextlib.suppress(GatewayError):
            self._site.swap(content)
            raise AssertionError("the swap should have been refused")

    def _consume(self, seconds):
        until = time.monotonic() + seconds
        while time.monotonic() < until:
            time.sleep(0.005)
            with contextlib.suppress(zmq.Again):
                for _ in range(1_000):
                    self._consumer.recv(zmq.NOBLOCK)


def alarm_slots(site):
    scrape = site.scrape()
    return np.array([scrape(f"{each}_slots_total", "alarm") for each in ("violation", "active")])


def soak(minutes: float = 10, seed: int = 0, carrier: str = "quic"):
    rng, done, resident, slots = random.Random(seed), Counter(), [], np.zeros(2)
    names = [name for name in vars(Faults) if not name.startswith("_")]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        site = Site(folder, ALARM, BULK, link=LINK, max_packet_bytes=4_096, uplink=uplink(carrier))
        stack.callback(site.close)
        far_end = FarEnd(site)
        faults = Faults(site.start(), far_end, rng)
        site.spawn("loadgen")
        stream = stack.enter_context(Stream(site, per_ms=1, indices=[0]))
        until = time.monotonic() + 60 * minutes
        while time.monotonic() < until:
            done[name := rng.choice(names)] += 1
            before = alarm_slots(site)
            getattr(faults, name)()
            while name in OUTAGES and site.status()["classes"][0]["oldest_wait_ms"] > 50:
                faults._consume(0.1)
            faults._consume(0.5)
            slots += 0 if name in OUTAGES else alarm_slots(site) - before
            ends = site.scrape(), far_end.scrape()
            resident.append([each("process_resident_memory_bytes") / 2**20 for each in ends])
        stream.assert_whole()
        written = site.scrape()("disk_written_bytes_total")
    _, early, _, late = (each.max(0) for each in np.array_split(np.array(resident), 4))
    print(f"{done.total()} faults, each followed by a scrape that added up: {dict(done)}")
    print(f"{stream.sent:,} alarms, all once and in order; {written / 1e6:,.0f} MB written to disk")
    print(f"violation rate, but for outages: {slots[0] / slots[1]:.2%}")
    print(f"MiB at each end: {early.round()} in the second quarter, {late.round()} in the last")
    assert slots[0] / slots[1] <= ALARM["budget"]
    assert written and (late < early + 10).all()


if __name__ == "__main__":
    typer.run(soak)
