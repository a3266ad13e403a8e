"""Queues on disk, through a real daemon: a huge backlog, the rate beside SQLite's, wear, crashes.

    python -m benchmarks.disk backlog [--millions 1 --millions 10]
    python -m benchmarks.disk rate [--millions 2] [--rounds 5]
    python -m benchmarks.disk wear [--seconds 60]
    python -m benchmarks.disk kills [--count 200] [--seed 0] [--carrier quic|tcp]

Files go under `--folder`, which has to be on a disk: in memory, a sync costs nothing.
"""

import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
import zmq

from benchmarks import rig
from gateway import Consumer, Producer
from gateway.ports.batches import pack
from gateway.ports.safety import Unsafe
from tests.support.chaos import run_chaos
from tests.support.live import PATIENCE_SECONDS, scenario

SIZE, SYNC_MS = 200, 100
BATCH = (64 << 10) // (SIZE + 4)  # as many as a `Producer` puts in one
PADDING = bytes(SIZE - 8)
ALARM = {"name": "alarm", "deadline_ms": 10, "budget": 0.01}
LINK = {"source": "fixed", "rate_mbps": 2_000}

app = typer.Typer(help=__doc__, add_completion=False, rich_markup_mode=None)


@app.callback()
def choose_disk(folder: Path = Path("/var/tmp")):
    kind = subprocess.check_output(["stat", "-f", "-c", "%T", folder], text=True).strip()
    if kind in ("tmpfs", "ramfs"):
        raise typer.BadParameter(f"{folder} is in memory; name a folder on a disk")
    tempfile.tempdir = str(folder.absolute())


def site_for(count):
    """Alarms, above a class that can hold `count` packets on disk."""
    bulk = {"name": "bulk", "store": "disk", "when_full": "block"}
    bulk |= {"buffer_packets": count, "buffer_bytes": count * SIZE}
    bulk |= {"framing": "acknowledged", "egress_framing": "acknowledged"}
    return rig.site(ALARM, bulk, link=LINK, policy="strict", sync_ms=SYNC_MS)


def send_batches(endpoint, count):
    """Numbered packets, with no Python for each. Returns the seconds until all were safe."""
    batch = bytearray(pack([bytes(SIZE)] * BATCH))
    numbers = np.ndarray(BATCH, "<u8", batch, 4 + 4 * BATCH, (SIZE,))
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.immediate, socket.hwm, socket.linger = True, 64, 0
        socket.connect(endpoint)
        assert socket.poll(1000 * PATIENCE_SECONDS, zmq.POLLOUT), "the gateway is not there"
        unsafe, started = Unsafe(socket), time.monotonic()
        for first in range(0, count, BATCH):
            numbers[:], length = first + np.arange(BATCH), min(BATCH, count - first)
            content = bytes(batch) if length == BATCH else pack(numbered(first, count))
            while not unsafe.add(length, content):
                socket.poll(1)
        while unsafe.settled < count:
            socket.poll(1)
            unsafe.exchange()
        assert not unsafe.dropped
        return time.monotonic() - started


def numbered(first, end):
    return [number.to_bytes(8, "little") + PADDING for number in range(first, end)]


def send_singly(endpoint, count):
    """As a user's program would. Returns the seconds until all were safe."""
    packets = numbered(0, BATCH)
    with Producer(endpoint, framing="acknowledged") as producer:
        started = time.monotonic()
        for first in range(0, count, BATCH):
            producer.send_all(packets[: count - first])
        producer.wait(PATIENCE_SECONDS)
        assert not producer.dropped
        return time.monotonic() - started


def receive_in_order(endpoint, count):
    """Returns the seconds that they took, having checked that each came once, in its place."""
    with Consumer(endpoint, framing="acknowledged") as consumer:
        done, started = 0, time.monotonic()
        while done < count:
            packets = consumer.receive_batch(PATIENCE_SECONDS)
            numbers = np.frombuffer(b"".join(packets), "<u8")[:: SIZE // 8]
            assert np.array_equal(numbers, done + np.arange(len(packets))), f"after {done:,}"
            done += len(packets)
            consumer.acknowledge()
        assert done == count
        return time.monotonic() - started


def phase(site, name, idle_mb, work, *arguments):
    """Report on the daemon while another process works. Returns the most memory that it had."""
    with ProcessPoolExecutor(1, rig.FORK) as pool, rig.alarms(site) as delays:
        job, most_mb = pool.submit(work, *arguments), rig.resident_bytes(site.process) / 1e6
        while not wait([job], 0.02).done:
            most_mb = max(most_mb, rig.resident_bytes(site.process) / 1e6)
    seconds = job.result()
    p99, most = 1000 * np.percentile(delays, [99, 100])
    print(
        f"  {name:14} alarms p99 {p99:5.2f} ms, most {most:6.2f} ms; at most {most_mb:4.0f} MB"
        + (f" ({most_mb - idle_mb:+4.0f})" if idle_mb else "")
        + (f"; took {seconds:.2f} s" if seconds else ""),
        flush=True,
    )
    return most_mb


def timed(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started


def queued(site):
    return site.status()["classes"][1]["queued"]


def outlast(count, is_clean):
    with site_for(count) as site:
        bulk = site.keys["classes"][1]
        assert site.start().stop() == 0  # so that no start that is timed compiles a kernel
        empty_seconds = timed(site.start)
        idle_mb = phase(site, "idle", 0, time.sleep, 3)
        phase(site, "filling", idle_mb, send_batches, bulk["ingress"], count)
        phase(site, "full", idle_mb, time.sleep, 3)
        if is_clean:
            print(f"  {'stopping':14} took {timed(site.stop):.2f} s")
            assert site.process.returncode == 0, site.log
        else:
            site.process.kill()
            site.process.wait()
        seconds = timed(site.start)
        print(f"  {'starting':14} ready in {seconds:.2f} s, and when empty in {empty_seconds:.2f}")
        phase(site, "after restart", idle_mb, time.sleep, 3)
        assert queued(site) == count
        phase(site, "draining", idle_mb, receive_in_order, bulk["egress"], count)
        phase(site, "empty again", idle_mb, time.sleep, 3)
        assert queued(site) == site.scrape()("packets_dropped_total") == 0


@app.command()
def backlog(millions: Annotated[list[float] | None, typer.Option()] = None):
    """Fill a class that has no consumer, restart, and drain it. Memory is set against idle."""
    for each in millions or [1, 10]:
        for ending, is_clean in ("a clean stop", True), ("kill -9", False):
            print(f"{each:g} million packets of {SIZE} bytes, across {ending}", flush=True)
            outlast(round(each * 1e6), is_clean)


def through_gateway(send, count):
    """Packets a second. With no consumer, a packet is safe only once it is on disk."""
    with site_for(count) as site:
        seconds = send(site.start().keys["classes"][1]["ingress"], count)
        assert site.scrape()("disk_written_bytes_total", "bulk") >= count * SIZE
        return count / seconds


def into_sqlite(count):
    """Packets a second. Its rows are ready-made, and it has no socket to read them from."""
    rows = [(packet,) for packet in numbered(0, BATCH)]
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(sqlite3.connect(Path(folder, "queue.db"))) as database,
    ):
        assert database.execute("PRAGMA journal_mode = WAL").fetchone() == ("wal",)
        database.execute("PRAGMA synchronous = FULL")
        database.execute("CREATE TABLE queue (number INTEGER PRIMARY KEY, packet BLOB)")
        started = committed = time.monotonic()
        for first in range(0, count, BATCH):
            database.executemany("INSERT INTO queue (packet) VALUES (?)", rows[: count - first])
            if time.monotonic() >= committed + SYNC_MS / 1000:
                database.commit()
                committed = time.monotonic()
        database.commit()
        return count / (time.monotonic() - started)


@app.command()
def rate(millions: float = 2, rounds: int = 5):
    """Packets a second that are made safe on disk, beside SQLite."""
    count = round(millions * 1e6)
    sides = {
        "ready-made batches": lambda: through_gateway(send_batches, count),
        "a Producer": lambda: through_gateway(send_singly, count),
        "SQLite": lambda: into_sqlite(count),
    }
    print(f"{millions:g} million packets of {SIZE} bytes; SQLite {sqlite3.sqlite_version}")
    results = rig.alternate(sides, rounds)
    for name, rates in results.items():
        rig.show(name, rates, "million a second", 1e-6)
    for name in list(sides)[:-1]:
        rig.show_ratio(f"{name}, to SQLite", results[name], results["SQLite"])


@app.command()
def wear(seconds: float = 60):
    """The bytes that the paper's load writes on a healthy link, which should be none."""
    with rig.site(**scenario("paper")) as site:
        on_disk = [each.name for each in site.config.classes if each.is_on_disk]
        load = site.start().spawn("loadgen", "--consume", "--seconds", str(seconds))
        assert load.wait() == 0
        scrape = site.scrape()
        files = list((site.folder / "state/queues").glob("*.queue/*"))
        for name in on_disk:
            sent, written = (
                scrape(f"{each}_total", name) for each in ("packets_sent", "disk_written_bytes")
            )
            print(f"  {name}, on disk: {sent:,.0f} packets sent, {written:,.0f} bytes written")
        written = scrape("disk_written_bytes_total")
        print(f"  all classes: {written:,.0f} bytes written, {len(files)} files", flush=True)
        assert not written and not files


@app.command()
def kills(count: int = 200, seed: int = 0, carrier: str = "quic"):
    """`kill -9` the gateway, the receiver and the consumer at random, among cuts of the link."""
    with ExitStack() as stack:

        def site(*classes, **keys):
            return stack.enter_context(rig.site(*classes, policy="strict", **keys))

        produced, consumed, firsts, faults = run_chaos(site, count, seed, carrier)
    print(f"  {dict(faults)}: {produced:,} packets, and {consumed - produced:,} repeats")
    assert firsts == list(range(produced)), "packets were lost or reordered"


if __name__ == "__main__":
    app()
