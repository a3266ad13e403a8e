"""Alarms beside a huge bulk queue, as that fills, overflows, expires, fills again and drains.

python -m benchmarks.backlog [--gigabytes 2] [--size 1000]
"""

import time

import numpy as np
import typer
import zmq

from benchmarks import rig
from gateway.ports.batches import pack
from tests.support.live import wait_for

BATCH_BYTES, BYTES_A_SECOND = 500_000, 250e6


def flood(endpoint, size, total):
    context = zmq.Context()
    socket, batch = context.socket(zmq.PUSH), pack([bytes(size)] * (BATCH_BYTES // size))
    socket.sndhwm, started = 8, time.monotonic()
    socket.connect(endpoint)
    for number in range(round(total / BATCH_BYTES)):
        socket.send(batch)
        time.sleep(max(0, started + number * BATCH_BYTES / BYTES_A_SECOND - time.monotonic()))
    time.sleep(0.5)


def swallow(endpoint):
    socket = zmq.Context().socket(zmq.PULL)
    socket.connect(endpoint)
    while True:
        socket.recv(copy=False)


def main(gigabytes: float = 2, size: int = 1_000):
    total = int(gigabytes * 1e9)
    bulk = {"buffer_packets": total // size, "buffer_bytes": total, "when_full": "drop_oldest"}
    link = {"source": "fixed", "rate_mbps": 2_000}
    with rig.site({}, bulk | {"framing": "batch"}, link=link, policy="strict") as site:
        bulk = site.start().keys["classes"][1]

        def fill(share):
            with rig.process(flood, bulk["ingress"], size, share * total) as child:
                child.join()

        def empty():
            wait_for(lambda: time.sleep(0.5) or not site.status()["classes"][1]["queued"])
            time.sleep(3)

        def expire():
            bulk["expire_ms"] = 100
            site.reload()
            empty()
            del bulk["expire_ms"]
            site.reload()

        def drain():
            with rig.process(swallow, bulk["egress"]):
                empty()

        for name, phase in [
            ("idle", lambda: time.sleep(3)),
            ("filling", lambda: fill(1)),
            ("overflowing", lambda: fill(1)),
            ("expiring", expire),
            ("filling again", lambda: fill(1)),
            ("draining", drain),
        ]:
            with rig.alarms(site) as delays:
                phase()
            p99, most = 1000 * np.percentile(delays, [99, 100])
            resident = rig.resident_bytes(site.process) / 1e6
            print(f"  {name:14} alarms p99 {p99:5.2f} ms, most {most:5.2f} ms; {resident:6.0f} MB")


if __name__ == "__main__":
    typer.run(main)
