"""One class's packets, from arrival to acknowledgement.

      acknowledged         sent                         tail
           |   in flight    |           queued            |

The cursors, and each packet's size, arrival time and place, are in the core's ring and nowhere
else. The bytes are here, in segments.

- A packet lies within one segment, and is never moved.
- Only the last segment is written to.
- A segment is freed whole, once no packet in flight or queued lies in it. So dropping a packet, for
  whatever reason, is the core's business alone.
"""

import contextlib
import ctypes
import mmap
import time
from bisect import bisect_right
from collections.abc import Iterator

import numpy as np

from gateway.core import flight
from gateway.core.queues import place
from gateway.core.records import MOST_FLYING, NEVER, PACKET, Flags, Queue, Records, Ring
from gateway.store.packets import (
    SEGMENT_BYTES,
    SPARE_SEGMENTS,
    Bytes,
    Packets,
    copy,
    extent,
    reserve,
)
from gateway.system.jit import kernel

_RING_SEGMENT = SEGMENT_BYTES // PACKET.itemsize  # records
_ALL = np.zeros(0, bool)
_madvise = ctypes.CDLL(None).madvise


class Log:
    def __init__(self, cores: Records, ring: Ring, index: int) -> None:
        self._at, self._ring = (cores, ring, index), ring
        queue = cores["queues"][:, index]
        self._flying, self._offset = queue["flying"], queue["offset"]
        self._confirms, self._first_place = bool(queue["confirms"].item()), queue["base"].item()
        self._ring_end = self._first_place + queue["mask"].item() + 1
        self._segments, self._bases, self._used = [reserve(SEGMENT_BYTES)], [0], 0
        self._spare: list[Bytes] = []
        self._touched: set[int] = set()  # stretches of the ring, past its first, that are resident
        self._load_kernels()

    @property
    def flying(self) -> int:
        return int(self._flying.item())

    @property
    def room_in_flight(self) -> int:
        return MOST_FLYING - self.flying if self._confirms else NEVER

    def append(self, arrivals: Packets, passed: int, kept: Flags) -> None:
        """Store what the core has just admitted: `passed` early, and of the rest, the `kept`."""
        count = len(self._segments)
        if passed and self._confirms:
            self._store(arrivals.first(passed), _ALL)
        if len(kept):
            self._store(arrivals.after(passed), kept)
        if len(self._segments) > count:
            self._free()

    def next(self, count: int, part: int = 0) -> Iterator[Packets]:
        """The first `count` queued packets, and the one after as far as `part`, in runs."""
        done, total, begun = 0, count + (part > 0), self._offset.item()
        while done < total:
            first, start = _find(*self._at, done)
            number = bisect_right(self._bases, start) - 1
            base, data = self._bases[number], self._segments[number]
            length = _run_length(*self._at, done, total, base + len(data))
            done += length
            records = self._ring[first : first + length]
            yield Packets(records, data, base, begun, part if done == total else 0)
            begun = 0

    def acknowledge(self, count: int, delivered_ns: int) -> None:
        """The oldest packets in flight have been delivered. Raises `ValueError` if too many."""
        _acknowledge(*self._at, count, delivered_ns)

    def rewind(self, offset: int = 0) -> None:
        """Queue again what is in flight, less `offset` of the first. Raises `ValueError`."""
        _rewind(*self._at, offset)

    def tidy(self, until_ns: int) -> None:
        """Give memory back. That takes the system a while, so it stops when time is up."""
        if len(self._segments) > 1 or self._spare[SPARE_SEGMENTS:] or self._touched:
            self._free()
            while self._spare[SPARE_SEGMENTS:] and time.monotonic_ns() < until_ns:
                self._spare.pop()
            self._free_ring(until_ns)

    def _store(self, arrivals: Packets, kept: Flags) -> None:
        left = NEVER
        while left:
            tail = self._segments[-1], self._bases[-1], self._used
            left, self._used, needed, last = _store(*self._at, *arrivals[:3], kept, left, *tail)
            if left:
                self._open_segment(needed)
        if stretch := (last - self._first_place) // _RING_SEGMENT:
            self._touched.add(stretch)

    def _open_segment(self, needed: int) -> None:
        reusable = self._spare and needed <= SEGMENT_BYTES
        self._bases.append(self._bases[-1] + len(self._segments[-1]) + 1)
        self._segments.append(
            self._spare.pop() if reusable else reserve(max(needed, SEGMENT_BYTES))
        )
        self._used = 0

    def _free(self) -> None:
        number, queued_from = 0, _queued_from(*self._at)
        while number < len(self._bases) - 1 and self._bases[number + 1] <= queued_from:
            if _holds(*self._at, self._bases[number], self._bases[number + 1]):
                number += 1
                continue
            del self._bases[number]
            if len(segment := self._segments.pop(number)) == SEGMENT_BYTES:
                self._spare.append(segment)

    def _free_ring(self, until_ns: int) -> None:
        oldest, length = _live_places(*self._at)
        size = self._ring_end - self._first_place
        for stretch in list(self._touched):
            start, stop = stretch * _RING_SEGMENT, min(size, (stretch + 1) * _RING_SEGMENT)
            is_live = (start - oldest) % size < length or start <= oldest < stop
            if not is_live and time.monotonic_ns() < until_ns:
                self._touched.remove(stretch)
                _release(self._ring[self._first_place + start : self._first_place + stop])

    def _load_kernels(self) -> None:
        """Now, and not in mid-slot."""
        self._store(Packets(self._ring[:0], self._segments[0]), _ALL)
        _run_length(*self._at, 0, 0, 0)
        _holds(*self._at, _queued_from(*self._at), _live_places(*self._at)[0])
        self.acknowledge(0, 0)
        self.rewind()
        with contextlib.suppress(IndexError):
            _find(*self._at, 0)


def _release(records: Records) -> None:
    start = -(-records.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    stop = (records.ctypes.data + records.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    _madvise(ctypes.c_void_p(start), ctypes.c_size_t(max(0, stop - start)), mmap.MADV_DONTNEED)


@kernel
def _store(
    cores: Records,
    ring: Ring,
    index: int,
    arrivals: Records,
    source: Bytes,
    source_base: int,
    kept: Flags,
    left: int,
    segment: Bytes,
    base: int,
    used: int,
) -> tuple[int, int, int, int]:
    """Copy the last `left` of the kept arrivals; with no flags, they are the last in flight.

    Returns how many would not fit, the segment's bytes in use, what the next needs, and the place
    in the ring of the last one stored.
    """
    queue, count, total = cores[0].queues[index], len(arrivals), len(arrivals)
    end = -queue.gap
    if len(kept):
        count, end, total = len(kept), queue.packets, 0
        for number in range(count):
            total += kept[number]
        left = min(left, queue.packets - (queue.offset > 0))  # some may have been evicted already
    left = min(left, total)
    if left == queue.flying + (queue.packets if len(kept) else 0):
        used = 0  # nothing older is left, and starting over keeps the segment in the cache
    needed = start = length = 0  # the last two are of neighbours, which are copied together
    for number in range(count):
        if len(kept) and not kept[number]:
            continue
        total -= 1
        if total >= left:
            continue
        arrival, size = arrivals[number], extent(arrivals[number])
        if used + size > len(segment):
            needed = size
            break
        if arrival.start - source_base != start + length:
            copy(segment, used - length, source, start, length)
            start, length = arrival.start - source_base, 0
        packet = ring[place(queue, end - left)]
        packet.start, packet.frames = base + used, arrival.frames
        used, length, left = used + size, length + size, left - 1
    copy(segment, used - length, source, start, length)
    return left, used, needed, place(queue, end - 1) if queue.packets + queue.flying else queue.base


@kernel
def _find(cores: Records, ring: Ring, index: int, position: int) -> tuple[int, int]:
    """A queued packet's place in the ring, and in the log."""
    queue = cores[0].queues[index]
    if not 0 <= position < queue.packets:
        raise IndexError("there are not that many packets")
    return place(queue, position), ring[place(queue, position)].start


@kernel
def _run_length(cores: Records, ring: Ring, index: int, first: int, stop: int, end: int) -> int:
    """How many queued packets from `first` lie side by side in the ring, and start by `end`."""
    queue = cores[0].queues[index]
    stop = min(stop, queue.packets, first + queue.base + queue.mask + 1 - place(queue, first))
    return _first_from(ring, queue, first, stop, end + 1) - first


@kernel
def _queued_from(cores: Records, ring: Ring, index: int) -> int:
    """Where the queued packets start, but for one that has begun to leave."""
    queue = cores[0].queues[index]
    first = int(queue.offset > 0)
    return int(ring[place(queue, first)].start) if first < queue.packets else NEVER


@kernel
def _holds(cores: Records, ring: Ring, index: int, start: int, end: int) -> bool:
    """Whether any packet, in flight or queued, starts between these."""
    queue = cores[0].queues[index]
    for low, high in (-queue.gap - queue.flying, -queue.gap), (0, queue.packets):
        found = _first_from(ring, queue, low, high, start)
        if found < high and ring[place(queue, found)].start < end:
            return True
    return False


@kernel
def _live_places(cores: Records, ring: Ring, index: int) -> tuple[int, int]:
    queue = cores[0].queues[index]
    behind = queue.gap + queue.flying
    return place(queue, -behind) - queue.base, behind + queue.packets


@kernel
def _first_from(ring: Ring, queue: Queue, low: int, high: int, start: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        if ring[place(queue, middle)].start < start:
            low = middle + 1
        else:
            high = middle
    return low


@kernel
def _acknowledge(cores: Records, ring: Ring, index: int, count: int, delivered_ns: int) -> None:
    flight.acknowledge(ring, cores[0].queues[index], count, delivered_ns)


@kernel
def _rewind(cores: Records, ring: Ring, index: int, offset: int) -> None:
    flight.rewind(cores[0], ring, cores[0].queues[index], offset)
