"""Numbered packets from an acknowledged producer to an acknowledged consumer, among kills."""

import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing
from typing import NamedTuple

from gateway import Producer
from tests.support.far_end import FarEnd, Relay, uplink
from tests.support.live import wait_for

CONSUMER = """
import sys
from gateway import Consumer
with Consumer(sys.argv[1], framing="acknowledged") as consumer, open(sys.argv[2], "ab", 0) as out:
    for packet in consumer:
        out.write(packet[:9] + b"\\n")
"""


class Outcome(NamedTuple):
    produced: int
    consumed: int
    firsts: list[int]  # the numbers, in the order in which each was first seen
    faults: Counter


def run_chaos(site, kills, seed, scheme="tcp"):
    """Over TCP the link is cut at a relay, and over QUIC by suspending the receiver."""
    rng, keys, faults, stop = random.Random(seed), uplink(scheme), Counter(), threading.Event()
    with closing(Relay(int(keys["endpoint"].rpartition(":")[2]))) as relay:
        if scheme == "tcp":
            keys |= {"listen": keys["endpoint"], "endpoint": relay.endpoint}
        each = {"framing": "acknowledged", "when_full": "block", "buffer_packets": 1_000_000}
        gateway = site(each, link={"source": "measured", "max_mbps": 100}, uplink=keys)
        far_end, (each,), file = FarEnd(gateway), gateway.keys["classes"], gateway.folder / "got"
        file.touch()
        gateway.start()

        def start_consumer():
            gateway.others.append(
                subprocess.Popen([sys.executable, "-c", CONSUMER, each["egress"], file])
            )
            return gateway.others[-1]

        def produce():
            while not stop.wait(0.005):
                for _ in range(rng_sizes.randrange(20)):
                    size = rng_sizes.choice([0, 200, 200, 3_000])
                    producer.send(b"%9d" % produced[0] + bytes(size))
                    produced[0] += 1

        consumer, produced, rng_sizes = start_consumer(), [0], random.Random(seed)
        with Producer(each["ingress"], framing="acknowledged") as producer:
            (thread := threading.Thread(target=produce)).start()
            try:
                while faults.total() - faults["cut"] < kills:
                    time.sleep(rng.uniform(0, 0.5))
                    faults[fault := rng.choice(["gateway", "receiver", "consumer", "cut"])] += 1
                    if fault == "cut":
                        relay.swallows = "data and acks"
                        far_end.process.send_signal(signal.SIGSTOP if scheme == "quic" else 0)
                        time.sleep(rng.uniform(0, 0.5))
                        far_end.process.send_signal(signal.SIGCONT)
                        relay.resets = True
                        continue
                    victim = {"gateway": gateway.process, "receiver": far_end.process}.get(
                        fault, consumer
                    )
                    victim.kill()
                    victim.wait()
                    if fault == "consumer":
                        consumer = start_consumer()
                    else:
                        (gateway if fault == "gateway" else far_end).start()
                    gateway.scrape()  # which checks that every packet is accounted for
            finally:
                stop.set()
                thread.join()
            producer.wait(120)
            wait_for(
                lambda: (
                    not any(gateway.status()["classes"][0][k] for k in ("queued", "unconfirmed"))
                )
            )
    numbers = list(map(int, file.read_bytes().split()))
    return Outcome(produced[0], len(numbers), list(dict.fromkeys(numbers)), faults)
