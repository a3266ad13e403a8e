"""One class's packets on disk. `step` does the waiting; the slot loop only hands things over.

- Packets are numbered, and are written in that order. `safe` moves only after a sync.
- A file is only added to, and is deleted whole, once all of its packets have been released.
- A write that fails is tried again in a new file. Until then its packets stay in memory.
- Packets that the log had no room for are read back, in order, a few megabytes ahead of it.

Each field is written by one thread, and the deques are the only thing that both change.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from gateway.store import blocks
from gateway.store.ages import shift_ns
from gateway.store.blocks import Block, Clock
from gateway.store.folder import Folder
from gateway.store.packets import Packets, blank, join
from gateway.store.segments import Extent, Segment, survey

log = logging.getLogger(__name__)

FILE_BYTES = READ_AHEAD_BYTES = 4 << 20

_MOST_UNSYNCED_BYTES = 8 << 20
NOTE_NS = 1_000_000_000  # between empty blocks, which say what has been released
_RETRY_NS = 1_000_000_000


class Lost(NamedTuple):
    """Packets that could not be read back."""

    packets: int
    size: int


@dataclass(slots=True)
class _Unwritten:
    packets: Packets
    due_ns: int
    is_wanted_back: bool


class Journal:
    def __init__(self, folder: Folder, clock: Callable[[], Clock]) -> None:
        """Raises `GatewayError` if what is there cannot be made sense of."""
        self.restored = survey(folder)
        self.restored_packets, self.restored_bytes = self.restored.packets, self.restored.size
        self._folder, self._clock, self._started = folder, clock, clock()
        self._segments, self._extents = deque(self.restored.segments), deque(self.restored.extents)
        self.first_number = 1 + max(
            [self.restored.released, *(each.end for each in self._segments)]
        )
        last = self.restored.last_seen or self._started
        self.last_written_ns = min(
            last.now_ns + shift_ns(last, self._started, last), self._started.now_ns
        )
        self._serial = max((each.serial for each in self._segments), default=0)
        self._open: Segment | None = None
        self._given: deque[_Unwritten] = deque()
        self._unwritten: deque[_Unwritten] = deque()
        self._noted = self._read_to = self.restored.released
        self._noted_ns = self._retry_ns = 0
        # The slot loop's. Below `released`, every packet has been delivered or dropped.
        self.released = self.restored.released
        self.given_bytes = self.taken_bytes = 0
        # `step`'s. Below `safe`, every packet that it was given is on stable storage, or released.
        self.safe = 0
        self.ready: deque[Packets | Lost] = deque()
        self.problem: str | None = None
        self.cleared_bytes = self.read_bytes = self.written_bytes = self.errors = 0

    def give(self, packets: Packets, due_ns: int, is_wanted_back: bool) -> None:
        """Have packets, which are now the journal's own, synced from `due_ns`."""
        self.given_bytes += packets.footprint
        self._given.append(_Unwritten(packets, due_ns, is_wanted_back))

    @property
    def unwritten_bytes(self) -> int:
        return self.given_bytes - self.cleared_bytes

    @property
    def is_idle(self) -> bool:
        return not (self._given or self._unwritten or self._segments or self.problem)

    def step(self, is_last: bool = False) -> None:
        """Do whatever is due, or at the last, all that is left."""
        clock, released = self._clock(), self.released
        while self._given:
            self._unwritten.append(self._given.popleft())
        while self._unwritten and self._unwritten[0].packets.end <= released:
            self._clear(1)
        if not is_last:
            self._read_ahead()
        if clock.now_ns < self._retry_ns and not is_last:
            return
        try:
            self._delete(released)
            self._write_due(clock, released, is_last)
        except OSError as error:
            self._fail(error, clock)
        if is_last:
            self._seal()

    def _write_due(self, clock: Clock, released: int, is_last: bool) -> None:
        is_stale = clock.now_ns > self._noted_ns + NOTE_NS
        is_due = is_last or self.unwritten_bytes > _MOST_UNSYNCED_BYTES
        if self._unwritten and (
            is_due or any(each.due_ns <= clock.now_ns for each in self._unwritten)
        ):
            while self._unwritten:
                self._write(self._next_run(), clock, released)
        elif self._segments and released > self._noted and (is_last or is_stale):
            self._write([], clock, released)  # so that a crash repeats little
        elif self.problem and not (self._unwritten or is_last):
            self._write([], clock, released)  # to find out whether it has been mended

    def _next_run(self) -> list[_Unwritten]:
        """Those that can share one sync and one extent, up to a file's worth."""
        run, size = [], 0
        for each in self._unwritten:
            if size >= FILE_BYTES or each.is_wanted_back != self._unwritten[0].is_wanted_back:
                break
            run.append(each)
            size += each.packets.footprint
        return run

    def _write(self, run: list[_Unwritten], clock: Clock, released: int) -> None:
        if not (segment := self._open):
            self._serial += 1
            segment = self._open = Segment.new(self._serial)
            self._segments.append(segment)
        count, size, end, parts = 0, 0, segment.end, []
        for packets in join([each.packets for each in run]) or [blank(0, 0)]:
            block = Block(packets, segment.packets + count, segment.size + size, released, clock)
            parts += blocks.encode(block)
            count, size = count + len(packets.records), size + int(packets.records["size"].sum())
            end = max(end, packets.end)
        self._folder.append(segment.name, parts)
        if not segment.length:
            self._folder.sync()
        start, length = segment.length, sum(map(len, parts))
        segment.packets, segment.size = segment.packets + count, segment.size + size
        segment.end, segment.length = end, start + length
        if run and run[0].is_wanted_back:
            self._note_extent(Extent(segment, count, size, end, start, segment.length))
        self._clear(len(run))
        self.written_bytes += length
        self._noted, self._noted_ns = released, clock.now_ns
        if self.problem and not self._unwritten:
            self.problem = None
            log.info("%s can be written again", self._folder.path)
        if segment.length >= FILE_BYTES:
            self._seal()

    def _note_extent(self, new: Extent) -> None:
        if self._extents and (last := self._extents[-1]).segment is new.segment:
            last.packets, last.size = last.packets + new.packets, last.size + new.size
            last.end, last.stop = new.end, new.stop
        else:
            self._extents.append(new)

    def _clear(self, count: int) -> None:
        for _ in range(count):
            packets = self._unwritten.popleft().packets
            self.safe = packets.end
            self.cleared_bytes += packets.footprint

    def _seal(self) -> None:
        segment, self._open = self._open, None
        if segment and segment.length:
            segment.seal(self._folder)
        elif segment:
            self._segments.pop()
            with contextlib.suppress(OSError):
                self._folder.remove(segment.name)

    def _delete(self, released: int) -> None:
        count = len(self._segments)
        while self._segments and self._segments[0].end <= released:
            self._folder.remove(self._segments[0].name)
            if self._segments.popleft() is self._open:
                self._open = None
        if len(self._segments) < count:
            self._folder.sync()

    def _fail(self, error: OSError, clock: Clock) -> None:
        problem = f"cannot write {self._folder.path}: {error.strerror}"
        if problem != self.problem:
            log.error("%s; the class is kept in memory until it can", problem)
        self.problem, self.errors = problem, self.errors + 1
        self._retry_ns = clock.now_ns + _RETRY_NS
        self._seal()  # after a failed sync, nothing says what the rest of this file holds

    def _read_ahead(self) -> None:
        while self._extents and self.read_bytes - self.taken_bytes < READ_AHEAD_BYTES:
            self._read(self._extents.popleft())
        for each in self._unwritten:
            if self._extents or self.read_bytes - self.taken_bytes >= READ_AHEAD_BYTES:
                return
            if each.is_wanted_back:
                each.is_wanted_back = False
                self._hand_back(each.packets)

    def _read(self, extent: Extent) -> None:
        name, count, size = extent.segment.name, extent.packets, extent.size
        try:
            content, cause = self._folder.read(name, extent.start, extent.stop), "it is damaged"
        except OSError as error:
            content, cause = bytearray(), str(error.strerror)
        for block, _ in blocks.decode(content):
            packets = block.packets.after(max(0, self._read_to - block.packets.number))
            packets = packets.first(max(0, min(count, extent.end - packets.number)))
            if len(records := packets.records):
                last_seen = self.restored.last_seen or block.clock
                records["arrived_ns"] += shift_ns(block.clock, self._started, last_seen)
                count, size = count - len(records), size - int(records["size"].sum())
                self._hand_back(packets)
        if count:
            log.error("%s: %d packets are lost, as %s", self._folder.path / name, count, cause)
            self.ready.append(Lost(count, size))

    def _hand_back(self, packets: Packets) -> None:
        self._read_to = packets.end
        self.read_bytes += packets.footprint
        self.ready.append(packets)
