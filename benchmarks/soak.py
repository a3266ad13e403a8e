"""Ten minutes of numbered traffic through a real daemon, with faults at random.

    python -m benchmarks.soak [--minutes N] [--seed N]

The first class must come out whole and within budget, the second takes the abuse, every scrape must
add up, and memory must stay flat.
"""

import contextlib
import random
import resource
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import typer
import zmq

from gateway.daemon import control_client
from gateway.errors import GatewayError
from tests.support import policies
from tests.support.live import Site
from tests.support.streams import Stream

ALARM = {"name": "alarm", "deadline_ms": 50, "budget": 0.05, "buffer_packets": 100_000}
BULK = {"name": "bulk", "traffic": {"model": "poisson", "rate_pps": 8_000}}
LINK = {"source": "uniform", "min_pps": 5_000, "max_pps": 15_000}


class Faults:
    """Each public method is one."""

    def __init__(self, site, rng):
        self._site, self._rng = site, rng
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
        self._site.process.send_signal(signal.SIGSTOP)
        time.sleep(self._rng.choice([0.02, 0.05, 0.1, 0.5]))
        self._site.process.send_signal(signal.SIGCONT)

    def fill_the_disk(self):
        pid, unlimited = self._site.process.pid, resource.RLIM_INFINITY
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, unlimited))
        self._expect_refusal(policies.build(self._site.config))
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


def soak(minutes: float = 10, seed: int = 0):
    rng, done, resident = random.Random(seed), Counter(), []
    names = [name for name in vars(Faults) if not name.startswith("_")]
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        site = Site(folder, ALARM, BULK, link=LINK, max_packet_bytes=4_096)
        stack.callback(site.close)
        faults = Faults(site.start(), rng)
        site.spawn("loadgen")
        stream = stack.enter_context(Stream(site, per_ms=1, indices=[0]))
        until = time.monotonic() + 60 * minutes
        while time.monotonic() < until:
            done[name := rng.choice(names)] += 1
            getattr(faults, name)()
            faults._consume(0.5)
            resident.append(site.scrape()("process_resident_memory_bytes") / 2**20)
        stream.assert_whole()
        alarm = site.status()["classes"][0]
    quarter = len(resident) // 4
    early, late = max(resident[quarter : 2 * quarter]), max(resident[-quarter:])
    print(f"{done.total()} faults, each followed by a scrape that added up: {dict(done)}")
    print(f"{stream.sent:,} alarms, all in order; violation rate {alarm['violation_rate']:.2%}")
    print(f"resident: {early:.0f} MiB in the second quarter, {late:.0f} MiB in the last")
    assert alarm["violation_rate"] <= ALARM["budget"]
    assert late < early + 10


if __name__ == "__main__":
    typer.run(soak)
