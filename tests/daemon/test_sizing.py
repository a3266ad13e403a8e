"""What `check` says of outages, disk and memory."""

import mmap
import re
import shutil
from types import SimpleNamespace

import pytest

from gateway.config.values import MIB
from gateway.daemon import outages
from gateway.daemon.preflight import check_gateway
from gateway.ports import sizing
from gateway.store.blocks import Clock
from gateway.store.folder import Folder
from gateway.store.journal import Journal
from gateway.store.packets import blank
from tests.support.sites import BYTES, MS, site

DISK = {"store": "disk"}
HUGE = DISK | {"buffer_packets": 10**10, "buffer_bytes": 200 << 30}


def steady(rate_pps, size=200, **keys):
    return {"traffic": {"model": "periodic", "rate_pps": rate_pps, "packet_bytes": size}, **keys}


@pytest.fixture
def check(tmp_path):
    """What it prints, warnings and all. The link has 1,000 packets a second, or 1 MB as `BYTES`."""

    def printed(*classes, **keys):
        config = site(*classes, **keys).model_copy(update={"state_dir": tmp_path / "state"})
        facts, warnings = check_gateway(config)
        return "\n".join([*facts, *(f"warning: {each}" for each in warnings)])

    return printed


BURSTY = {"normal_pps": 50, "burst_pps": 550, "mean_normal_ms": 900, "mean_burst_ms": 100}


@pytest.mark.parametrize(
    ("each", "words"),
    [
        (steady(200), "5 s (buffer_packets), and catches up in 1.25 s"),  # 1,000 at 800 a second
        (steady(200, buffer_bytes=80_000), "2 s (buffer_bytes), and catches up in 500 ms"),
        (steady(200, expire_ms=400), "400 ms (expire_ms), and catches up in 100 ms"),
        (steady(200, 0), "5 s (buffer_packets)"),
        ({"traffic": {"model": "mmpp", **BURSTY}}, "10 s (buffer_packets)"),  # a mean of 100
        (steady(100, **HUGE), "124 days (buffer_bytes), and catches up in 13.8 days"),
        (steady(1_000), "1 s (buffer_packets), and never catches up"),
    ],
)
def test_an_outage_ends_at_the_tightest_limit(check, each, words):
    assert f"  c0: rides out {words}" in check(each)


def test_a_class_catches_up_after_those_above_it_and_whatever_those_below_do(check):
    printed = check(steady(100, buffer_packets=100), steady(400), steady(600))
    assert "c0: rides out 1 s (buffer_packets), and catches up in 111 ms" in printed
    # Its own 1,000 and the 100 that c0 kept, with 500 a second to spare.
    assert "c1: rides out 2.5 s (buffer_packets), and catches up in 2.2 s" in printed
    assert "c2: rides out 1.67 s (buffer_packets), and never catches up" in printed


def test_a_link_that_counts_bytes_charges_its_overhead(check):
    printed = check(steady(1_000, 450), link=BYTES | {"overhead_bytes": 50})
    assert "rides out 1 s (buffer_packets), and catches up in 1 s" in printed
    assert "ceiling" not in printed


def test_a_measured_link_is_taken_at_its_ceiling_and_says_so(check):
    link, uplink = {"source": "measured", "max_mbps": 8}, {"endpoint": "tcp://127.0.0.1:7000"}
    printed = check(steady(1_000), link=link, uplink=uplink)
    assert "at 8 Mbit/s, if the link reaches that ceiling" in printed
    assert "catches up in 250 ms" in printed


def test_a_trace_gives_its_mean_and_a_missing_one_only_a_warning(check, tmp_path):
    each = {"traffic": {"model": "trace", "file": str(file := tmp_path / "packets.csv")}}
    printed = check(each)
    assert ("warning: " in printed, "rides out" in printed) == (True, False)
    rows = (f"{number / 100 + 0.001:.3f},{100 + number % 2 * 200}" for number in range(500))
    file.write_text("\n".join(["time,length", *rows]))
    assert "rides out 4 s (buffer_bytes)" in check(each | {"buffer_bytes": 80_000})


def test_no_figure_is_invented(check):
    assert not re.search("outages|rides out|writes", check(DISK))
    printed = check(DISK, steady(0, **DISK), steady(1, 500, buffer_bytes=499), steady(100))
    assert "c0: left out, as it has no `traffic`" in printed
    assert printed.count("left out, as none of its traffic would be queued") == 2
    assert (printed.count("rides out"), printed.count("writes")) == (1, 0)


def test_a_slow_class_writes_mostly_pages(check, monkeypatch):
    monkeypatch.setattr(mmap, "PAGESIZE", 4_096)
    # Each second: 214 bytes of packet, and for it and its release, a 96-byte header and a page.
    assert "c0: writes at most 708 MiB a day" in check(steady(1, **DISK))


class CountingFolder(Folder):
    """Counts the pages that each sync touches."""

    written = 0

    def append(self, name, parts):
        file = self.path / name
        start = file.stat().st_size if file.exists() else 0
        super().append(name, parts)
        pages = -(-file.stat().st_size // mmap.PAGESIZE) - start // mmap.PAGESIZE
        self.written += pages * mmap.PAGESIZE


@pytest.mark.parametrize(
    ("rate_pps", "size", "sync_ms"),
    [(5, 200, 100), (100, 200, 100), (2_000, 20, 100), (1_000, 5_000, 1_000), (100, 200, 0)],
)
def test_a_real_journal_writes_and_holds_nearly_the_most(tmp_path, rate_pps, size, sync_ms):
    seconds, now_ns, number = 4, 0, 0
    config = site(
        steady(rate_pps, size, buffer_packets=seconds * rate_pps, **DISK), sync_ms=sync_ms
    )
    folder = CountingFolder(tmp_path / "queue")
    journal = Journal(folder, lambda: Clock(bytes(16), now_ns, now_ns))
    for slot in range(1, 100 * seconds + 1):
        now_ns = slot * 10 * MS
        while number < slot * rate_pps // 100:
            number += 1
            journal.give(blank(1, size)._replace(number=number), now_ns + sync_ms * MS, False)
        journal.step()
    journal.step(is_last=True)
    load = outages.loads(config)["c0"]
    assert 0.8 < folder.written / (seconds * outages.most_written(config, load)) <= 1
    held = sum(each.stat().st_size for each in folder.path.iterdir())
    assert 0.95 < held / (outages.full_bytes(config, config.classes[0], load) - 8 * MIB) <= 1


def test_too_little_room_is_a_warning_but_what_the_queues_hold_is_room(
    check, tmp_path, monkeypatch
):
    def usage(place):
        place.stat()
        return SimpleNamespace(free=20 * MIB)

    monkeypatch.setattr(shutil, "disk_usage", usage)
    each = steady(100, 1_010, buffer_packets=21 * 1_024)  # with its record, each takes 1 KiB
    assert f"up to 21 MiB, but {tmp_path}/state has room for 20 MiB" in check(each)
    (folder := tmp_path / "state/queues/c0.queue").mkdir(parents=True)
    (folder / "0000000001.q1").write_bytes(bytes(MIB))
    assert "has room for" not in check(each)


def memory(each, flying=0):
    config = site(each, max_packet_bytes=1_024)
    return sizing.queue_bytes(config, config.classes[0], flying) / MIB


def test_memory_does_not_follow_a_buffer_that_is_on_disk():
    # The front 5 and a read 1, spare segments 12, records 2, unwritten 70 and read ahead 13.
    assert memory(HUGE) == pytest.approx(103, abs=0.2)
    assert memory(HUGE | {"buffer_packets": 10**6, "buffer_bytes": 1 << 30}) == memory(HUGE)
    assert memory({"buffer_packets": 10**6, "buffer_bytes": 1 << 30}) > 1_000


def test_a_small_buffer_bounds_its_journal_too():
    assert memory(DISK) - memory({}) == pytest.approx(2 * 1_000 * (1_024 + 32 + 512) / MIB)


def test_memory_counts_what_a_consumer_has_yet_to_acknowledge(check):
    def queues(framing):
        printed = check(HUGE | {"egress_framing": framing}, max_packet_bytes=1_024)
        return int(re.search(r"(\d+) MiB of it queues", printed)[1])

    assert queues("acknowledged") - queues("batch") in (14, 15)  # 8.25 of packets, 6 of records
