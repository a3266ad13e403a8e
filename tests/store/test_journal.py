"""A log on disk, under the real core, on a file system that fails and loses power."""

import errno
import random
from pathlib import Path

import numpy as np
import pytest

from gateway import Scheduler
from gateway.core.records import FRONT_PACKETS
from gateway.errors import GatewayError
from gateway.store import journal as journal_module
from gateway.store.ages import shift_ns
from gateway.store.blocks import Clock
from gateway.store.journal import Journal
from gateway.store.keeper import KeptLog
from gateway.store.packets import Packets
from gateway.uplink.stream import decode, encode
from tests.support.sessions import framed
from tests.support.sites import MS, site

SECOND, TODAY = 1_000 * MS, 1_800_000_000 * 10**9


class PowerCut(BaseException):
    pass


class Disk:
    """Keeps apart what has been synced. After `steps` calls that change it, the power goes."""

    path = Path("queue")

    def __init__(self, files=None, steps=10**9):
        self.files = {
            name: [bytearray(content), len(content)] for name, content in (files or {}).items()
        }
        self._listed, self.steps, self.error = dict(self.files), steps, None

    def after_power_cut(self, rng):
        """An unsynced change of name may not have happened, and an unsynced tail is torn."""
        found = {}
        for file in {
            id(each): each for each in [*self._listed.values(), *self.files.values()]
        }.values():
            names = [
                next((k for k, v in each.items() if v is file), None)
                for each in (self._listed, self.files)
            ]
            content, synced = file
            tail = bytearray(content[synced : rng.randint(synced, len(content))])
            if tail and rng.random() < 0.5:
                start = rng.randrange(len(tail))
                tail[start : start + 40] = bytes(len(tail[start : start + 40]))
            if name := rng.choice(names):
                found[name] = content[:synced] + tail
        return Disk(found)

    def names(self):
        return sorted(self.files)

    def read(self, name, start=0, stop=None):
        return self.files[name][0][start:stop]

    def append(self, name, parts):
        self._step()
        file = self.files.setdefault(name, [bytearray(), 0])
        file[0] += b"".join(parts)
        self._step()
        file[1] = len(file[0])

    def truncate(self, name, length):
        self._step()
        del self.files[name][0][length:]
        self.files[name][1] = min(self.files[name][1], length)

    def rename(self, name, to):
        self._step()
        self.files[to] = self.files.pop(name)

    def remove(self, name):
        self._step()
        self.files.pop(name, None)

    def sync(self):
        self._step()
        self._listed = dict(self.files)

    def _step(self):
        self.steps -= 1
        if self.steps < 0:
            raise PowerCut
        if self.error:
            raise OSError(self.error, "No space left on device")


def packet(number):
    return framed(b"%8d" % number, *[bytes([number % 251]) * (number % 90)] * (number % 3 == 0))


class Run:
    """One class of a gateway. The test takes the journal's steps itself."""

    def __init__(self, disk, boot=b"first boot here.", now_ns=SECOND, calendar_ns=TODAY, **keys):
        self.now_ns, self.sent = now_ns, []
        keys = {"store": "disk", "buffer_packets": 10**8, "buffer_bytes": 10**10, **keys}
        self.scheduler = Scheduler(site(keys), logged=True)
        self.journal = Journal(
            disk, lambda: Clock(boot, self.now_ns, calendar_ns + self.now_ns - now_ns)
        )
        sync_ns = 100 * MS if keys["store"] == "disk" else None
        self.log = KeptLog(self.scheduler.cores, self.scheduler.ring, 0, self.journal, sync_ns)
        self.log._wake = lambda: None

    def offer(self, numbers):
        for start in range(0, len(numbers), 2_000):
            data = np.frombuffer(
                bytearray(b"".join(map(packet, numbers[start:][:2_000]))), np.uint8
            )
            records = decode(data, 9)[0]
            admission = self.scheduler.admit(0, records["size"], self.now_ns)
            self.log.append(Packets(records, data), 0, admission.kept, self.now_ns)

    def play(self, slots, capacity=0):
        for _ in range(slots):
            self.now_ns += 10 * MS
            self.log.tend(self.now_ns)
            self.scheduler.start_slot(self.now_ns, capacity)
            (quota,) = self.scheduler.plan()
            for run in self.log.next(quota):
                self.sent += [encode(run.after(k).first(1)) for k in range(len(run.records))]
            self.scheduler.commit([quota], self.now_ns)
            self.journal.step()
        return self

    def drain(self):
        while self.report.queued:
            self.play(1, 10**6)
        numbers = [int(each[4:12]) for each in self.sent]
        assert self.sent == list(map(packet, numbers))
        return numbers

    @property
    def report(self):
        (report,) = self.scheduler.report()
        assert report.received == report.sent + report.dropped + report.queued
        return report


@pytest.fixture
def small_files(monkeypatch):
    monkeypatch.setattr(journal_module, "FILE_BYTES", 2_000)


def test_a_packet_is_written_only_once_it_has_waited():
    run = Run(disk := Disk())
    for start in range(0, 1_000, 10):
        run.offer(range(start, start + 10))
        run.play(1, 100 if start % 80 == 0 else 0)
    assert (run.play(1, 100).journal.written_bytes, disk.names()) == (0, [])
    run.offer([1_000])
    assert run.play(9).log.safe < run.log.tail == run.play(1).log.safe
    assert len(disk.names()) == 1
    run.play(2, 100)
    assert disk.names() == []


def test_a_power_cut_at_any_step_loses_nothing_that_was_safe(small_files):
    def work(disk, seed):
        rng, run, offered, safe = random.Random(seed), Run(disk), 0, 0
        try:
            for slot in range(150):
                run.offer(range(offered, offered := offered + rng.randrange(4)))
                safe = run.play(1, rng.choice([0, 0, 1]) if slot % 75 < 60 else 20).log.safe - 1
            run.log.close()
            safe = offered
        except PowerCut:
            pass
        return len(run.sent), safe

    cuts = 0
    for seed in range(3):
        work(whole := Disk(), seed)
        for steps in range(10**9 - whole.steps + 1):
            sent, safe = work(disk := Disk(steps=steps), seed)
            disk = disk.after_power_cut(rng := random.Random(steps))
            disk.steps = rng.randrange(4)
            try:  # and again, while it mends what it finds
                Run(disk)
            except PowerCut:
                disk = disk.after_power_cut(rng)
            disk.steps = 10**9
            after = Run(disk, boot=b"the second boot.")
            numbers, cuts = after.drain(), cuts + 1
            assert numbers == sorted(set(numbers))
            assert set(range(sent, safe)) <= set(numbers)
    assert cuts > 100


def test_a_long_queue_keeps_only_its_front_in_memory_and_comes_back_whole():
    run = Run(disk := Disk(), deadline_ms=1_000)
    for start in range(0, 150_000, 10_000):
        run.offer(range(start, start + 10_000))
        run.play(1)
    assert run.play(50).report.missed == 0
    assert run.play(60).report.missed == run.report.queued == 150_000
    assert run.scheduler.backlogs[0] < FRONT_PACKETS + 2_000
    assert run.journal.unwritten_bytes == 0
    run.play(7, 10_000)
    assert run.log.close()
    after = Run(disk)
    after.offer([150_000])
    assert after.drain() == list(range(70_000, 150_001))
    assert after.play(2).log.close() and disk.names() == []


def test_drop_oldest_keeps_the_newest_of_a_queue_on_disk():
    run = Run(Disk(), when_full="drop_oldest", buffer_packets=60_000)
    for start in range(0, 150_000, 5_000):
        run.offer(range(start, start + 5_000))
        run.play(2)
    assert run.drain() == list(range(90_000, 150_000))


@pytest.mark.parametrize("store", ["disk", "memory"])
def test_a_stop_saves_everything_even_for_a_smaller_buffer(store):
    run = Run(disk := Disk(), store=store, buffer_packets=1_000)
    run.offer(range(500))
    assert run.log.close()
    after = Run(disk, store=store, buffer_packets=10, when_full="drop_oldest").play(3)
    assert after.drain() == list(range(500))


@pytest.mark.parametrize("place", [5, 700, -3])
def test_damage_costs_only_its_own_packets_which_are_counted(small_files, place):
    run = Run(disk := Disk())
    for start in range(0, 300, 10):
        run.offer(range(start, start + 10))
        run.play(11)
    run.log.close()
    disk.files[disk.names()[2]][0][place] ^= 1
    after = Run(disk)
    assert len(after.drain()) == 290
    assert after.report.drops["damaged"] == 10


def test_a_full_disk_makes_no_false_promise_and_is_tried_again():
    run = Run(disk := Disk())
    disk.error = errno.ENOSPC
    run.offer(range(40_000))
    assert run.play(30).log.safe == run.log.tail - 40_000
    assert "No space" in run.journal.problem
    assert run.play(4, 9_000).play(1).log.safe == run.log.tail - 4_000
    disk.error = None
    assert run.play(120).log.safe == run.log.tail
    assert run.journal.problem is None
    numbers = Run(disk.after_power_cut(random.Random(0))).drain()
    assert numbers[-4_000:] == list(range(36_000, 40_000))
    assert run.drain() == list(range(40_000))


def test_a_mended_disk_is_noticed_with_nothing_to_write():
    run = Run(disk := Disk())
    disk.error = errno.EIO
    run.offer(range(5))
    assert run.play(20).play(200, 10).journal.problem
    disk.error = None
    assert (run.play(120).journal.problem, disk.names()) == (None, [])


def test_a_stop_saves_everything_if_the_disk_has_just_been_mended():
    run = Run(disk := Disk(), store="memory", buffer_packets=200_000)
    run.offer(range(200_000))
    run.journal.problem = "it was full"
    assert run.log.close()
    assert Run(disk).journal.restored_packets == 200_000


def test_a_file_that_cannot_be_read_at_the_start_is_not_deleted():
    class Unreadable(Disk):
        def read(self, *_):
            raise OSError(errno.EIO, "Input/output error")

    run = Run(disk := Disk())
    run.offer(range(5))
    run.play(20)
    after = Run(disk := Unreadable({name: file[0] for name, file in disk.files.items()})).play(5)
    assert after.journal.restored.set_aside == len(disk.names()) == 1


@pytest.mark.parametrize(
    ("boot", "now_s", "calendar_s", "age_s"),
    [
        (b"first boot here.", 100, -(10**6), 99),
        (b"the second boot.", 30, 3_600, 3_600),
        (b"the second boot.", 30, -TODAY // SECOND, 35),
        (b"the second boot.", 30, -500, 35),
    ],
)
def test_packets_keep_their_ages(boot, now_s, calendar_s, age_s):
    run = Run(disk := Disk())
    run.offer([0])
    run.play(500).offer([1])
    run.log.close()
    after = Run(disk, boot, now_s * SECOND, TODAY + calendar_s * SECOND).play(2)
    assert after.report.oldest_wait_ms == pytest.approx(1_000 * age_s, abs=25)


def test_a_calendar_that_was_set_after_the_reboot_ages_nothing():
    then, now = Clock(b"a", 50 * SECOND, 50 * SECOND), Clock(b"b", SECOND, TODAY)
    assert shift_ns(then, now, then) == -50 * SECOND


def test_a_later_format_is_refused_and_left_alone():
    with pytest.raises(GatewayError, match="queue format 2"):
        Run(Disk({"0000000001.q2": b"whatever"}))
