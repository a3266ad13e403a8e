"""Keeps a class's log on disk: the slot loop's side of its journal, and the thread that works that.

A packet is given to the journal once it has waited `sync_ms`, or at a stop. One that arrives behind
a long queue goes straight there, and the log holds only the queue's front. The core counts the rest
as `behind`.
"""

import logging
import threading
import time
from collections import deque

import numpy as np

from gateway.core import paging
from gateway.core.positions import place
from gateway.core.records import CORE, NEVER, PACKET, Disk, Flags, Records, Ring
from gateway.store.journal import Journal, Lost
from gateway.store.log import Log, first_numbered
from gateway.store.packets import Packets, gather
from gateway.system.jit import kernel

log = logging.getLogger(__name__)

MOST_UNWRITTEN_BYTES = 16 << 20  # while the disk works. Beyond it, producers wait for the disk
MOST_STRANDED_BYTES = 64 << 20  # while it does not. Beyond it, the class is full

_SAVE_BYTES = 4 << 20  # copied in a slot
_MARKS_A_DEADLINE = 256


class KeptLog(Log):
    """With no `sync_ns`, packets are written only at a stop, or behind those that one saved."""

    def __init__(
        self, cores: Records, ring: Ring, index: int, journal: Journal, sync_ns: int | None
    ) -> None:
        super().__init__(cores, ring, index, journal.first_number)
        self.journal, self.sync_ns, queue = journal, sync_ns, cores["queues"][:, index]
        self._paged, self._spills, self._behind = queue["paged"], queue["spills"], queue["behind"]
        self._settings, self._disk = queue["settings"], queue["disk"]
        self._paged[0] = sync_ns is not None  # for good, since it decides the ring's length
        self._saved = self.tail  # the journal has been given every live packet below this
        self._recalled = journal.released  # and has given back those below this
        self._returned: Packets | None = None  # given back, and waiting for room
        # When packets went behind, and how many had by then, while their deadline is yet to pass.
        self._marks: deque[tuple[int, int]] = deque()
        self._went_behind = 0
        if journal.restored_packets:
            self._mark(journal.last_written_ns, journal.restored_packets)
        self._work = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_closing = False
        _restore(*self._at, journal.restored_packets, journal.restored_bytes)

    @property
    def safe(self) -> int:
        return max(self.released, self.journal.safe)

    def append(self, arrivals: Packets, passed: int, kept: Flags, now_ns: int) -> None:
        if not self._spills.item():
            super().append(arrivals, passed, kept, now_ns)
            return
        super().append(arrivals, passed, kept[:0], now_ns)
        packets = gather(arrivals.after(passed), kept)
        packets = packets._replace(origin=self.origin, number=self.tail)
        if len(packets.records):
            self._save(NEVER)  # the journal takes them in order
            packets.records["arrived_ns"] = now_ns
            if self._behind.item() == len(packets.records):
                self._recalled = packets.number
            self._saved = self.tail = packets.end
            self._give(packets, now_ns + (self.sync_ns or 0), True)
            self._mark(now_ns, len(packets.records))

    def tend(self, now_ns: int) -> None:
        """Once a slot: take back what there is room for, and save what has waited."""
        journal = self.journal
        if journal.is_idle and not self._behind.item():
            if self.sync_ns is None or self._saved == self.tail:
                return
        else:
            self._take_back(now_ns)
        overdue = self._count_overdue(now_ns)
        unsaved_ns = _tend(*self._at, self._saved, overdue)
        is_due = self.sync_ns is not None and unsaved_ns <= now_ns - self.sync_ns
        if is_due and journal.unwritten_bytes < MOST_UNWRITTEN_BYTES:
            self._save(_SAVE_BYTES)
        journal.released = self.released
        self._note_room()
        if not journal.is_idle:
            self._wake()

    @property
    def released(self) -> int:
        return min(self.oldest, self._recalled if self._behind.item() else self.tail)

    def open_wide(self) -> None:
        """At a stop: save the log, and let in behind it whatever producers have sent."""
        journal = self.journal
        while self._save(_SAVE_BYTES):
            self._wake()
            while journal.unwritten_bytes > _SAVE_BYTES and not journal.problem:
                time.sleep(0.001)
            if journal.problem:
                return
        self._settings["buffer_packets"] = self._settings["buffer_bytes"] = NEVER
        self._paged[0] = True

    def close(self) -> bool:
        """Save every packet that is left. Returns whether that could be done."""
        journal, self._is_closing = self.journal, True
        journal.released = self.released
        if self._thread:
            self._work.set()
            self._thread.join()
        has_more = True
        while has_more:
            has_more = self._save(_SAVE_BYTES)
            journal.step(is_last=True)
            if journal.unwritten_bytes:
                return False
        return True

    def _save(self, most_bytes: int) -> bool:
        """Give the journal what is in the log and not yet there. Returns whether there is more."""
        for packets in self.since(self._saved):
            self._give(own := gather(packets), 0, False)
            self._saved, most_bytes = own.end, most_bytes - own.footprint
            if most_bytes <= 0:
                return True
        self._saved = self.tail
        return False

    def _give(self, packets: Packets, due_ns: int, is_wanted_back: bool) -> None:
        self.journal.give(packets, due_ns, is_wanted_back)
        self._note_room()

    def _note_room(self) -> None:
        journal = self.journal
        most = MOST_STRANDED_BYTES if journal.problem else MOST_UNWRITTEN_BYTES
        state = Disk.FAILED if journal.problem else Disk.BUSY
        self._disk[0] = state if journal.unwritten_bytes > most else Disk.READY

    def _take_back(self, now_ns: int) -> None:
        journal = self.journal
        while self._returned or journal.ready:
            if not self._returned:
                if isinstance(found := journal.ready.popleft(), Lost):
                    _lose(*self._at, *found)
                    continue
                self._returned = found
                journal.taken_bytes += found.footprint
            count = _recall(*self._at, self._returned.records, now_ns)
            if count:
                self.store_recalled(self._returned.first(count))
                self._recalled = self._returned.number + count
            if count < len(self._returned.records):
                self._returned = self._returned.after(count)
                return
            self._returned = None

    def _mark(self, now_ns: int, count: int) -> None:
        self._went_behind += count
        deadline_ns = self._settings["deadline_ns"].item()
        if deadline_ns < NEVER:
            step_ns = max(1, deadline_ns // _MARKS_A_DEADLINE)
            if self._marks and self._marks[-1][0] >= now_ns:
                self._marks[-1] = self._marks[-1][0], self._went_behind
            else:
                self._marks.append((now_ns + step_ns, self._went_behind))

    def _count_overdue(self, now_ns: int) -> int:
        """Of the packets that are behind, from the first."""
        if not (behind := self._behind.item()):
            self._marks.clear()
            return 0
        passed, before_ns = 0, now_ns - self._settings["deadline_ns"].item()
        while self._marks and self._marks[0][0] < before_ns:
            passed = self._marks.popleft()[1]
        return int(max(0, passed - (self._went_behind - behind)))

    def _wake(self) -> None:
        if not self._thread:
            self._thread = threading.Thread(target=self._run, daemon=True)
            self._thread.start()
        self._work.set()

    def _run(self) -> None:
        while self._work.wait() and not self._is_closing:
            self._work.clear()
            try:
                self.journal.step()
            except Exception as error:
                log.exception("a journal failed")
                self.journal.problem = f"its journal failed: {error!r}"


def load_kernels() -> None:
    at = np.zeros(1, CORE), np.zeros(1, PACKET), 0
    _restore(*at, 0, 0)
    _tend(*at, NEVER, 0)
    _recall(*at, np.zeros(0, PACKET), 0)
    _lose(*at, 0, 0)


@kernel
def _restore(cores: Records, ring: Ring, index: int, packets: int, size: int) -> None:
    paging.restore(cores[0].queues[index], packets, size)


@kernel
def _recall(cores: Records, ring: Ring, index: int, packets: Records, now_ns: int) -> int:
    return paging.recall(cores[0], ring, cores[0].queues[index], packets, now_ns)


@kernel
def _lose(cores: Records, ring: Ring, index: int, packets: int, size: int) -> None:
    paging.lose(cores[0].queues[index], packets, size)


@kernel
def _tend(cores: Records, ring: Ring, index: int, saved: int, overdue: int) -> int:
    """Count what is overdue behind. Returns when the oldest packet that is not saved arrived."""
    queue = cores[0].queues[index]
    paging.note_overdue(queue, overdue)
    position = first_numbered(ring, queue, saved)
    return int(ring[place(queue, position)].arrived_ns) if position < queue.packets else NEVER
