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
from collections.abc import Iterator
from itertools import compress

import numpy as np

from gateway.core import flight
from gateway.core.queues import place
from gateway.core.records import NEVER, PACKET, Flags, Ints, Queue, Records, Ring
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
        self.confirms, self._first_place = bool(queue["confirms"].item()), queue["base"].item()
        self._ring_end = self._first_place + queue["mask"].item() + 1
        self._segments, self._bases, self._used = [reserve(SEGMENT_BYTES)], np.zeros(1, np.int64), 0
        self._spare: list[Bytes] = []
        self._touched: set[int] = set()  # stretches of the ring, past its first, that are resident
        self._load_kernels()

    @property
    def flying(self) -> int:
        return int(self._flying.item())

    @property
    def offset(self) -> int:
        """How much of the first queued packet has been sent."""
        return int(self._offset.item())

    def append(self, arrivals: Packets, passed: int, kept: Flags) -> None:
        """Store what the core has just admitted: `passed` early, and of the rest, the `kept`."""
        count = len(self._segments)
        if passed and self.confirms:
            self._store(arrivals.first(passed), _ALL)
        if len(kept):
            self._store(arrivals.after(passed) if passed else arrivals, kept)
        if len(self._segments) > count:
            self._free()

    def next(self, count: int, part: int = 0) -> Iterator[Packets]:
        """The first `count` queued packets, and the one after as far as `part`, in runs."""
        done, total, begun = 0, count + (part > 0), self.offset
        while done < total:
            first, length, number, base = _run(*self._at, done, total, self._bases)
            data, done = self._segments[number], done + length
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
        if len(self._segments[-1]) > SEGMENT_BYTES:  # a large packet's own
            self._open_segment(0)
        if len(self._segments) > 1 or len(self._spare) > SPARE_SEGMENTS or self._touched:
            self._free()
            while self._spare[SPARE_SEGMENTS:] and time.monotonic_ns() < until_ns:
                self._spare.pop()
            self._free_ring(until_ns)

    def _store(self, arrivals: Packets, kept: Flags) -> None:
        left = NEVER
        while left:
            tail = self._segments[-1], self._bases.item(-1), self._used
            left, self._used, needed, last = _store(*self._at, *arrivals[:3], kept, left, *tail)
            if left:
                self._open_segment(needed)
        if stretch := (last - self._first_place) // _RING_SEGMENT:
            self._touched.add(stretch)

    def _open_segment(self, needed: int) -> None:
        reusable = self._spare and needed <= SEGMENT_BYTES
        self._bases = np.append(self._bases, self._bases[-1] + len(self._segments[-1]) + 1)
        self._segments.append(
            self._spare.pop() if reusable else reserve(max(needed, SEGMENT_BYTES))
        )
        self._used = 0

    def _free(self) -> None:
        live = np.ones(len(self._bases), bool)
        if _mark_dead(*self._at, self._bases, live):
            dead = compress(self._segments, ~live)
            self._spare += [each for each in dead if len(each) == SEGMENT_BYTES]
            self._segments, self._bases = list(compress(self._segments, live)), self._bases[live]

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
        self._free()
        _live_places(*self._at)
        with contextlib.suppress(IndexError):
            _run(*self._at, 0, 0, self._bases)
        if self.confirms:
            self.acknowledge(0, 0)
            self.rewind()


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
def _run(
    cores: Records, ring: Ring, index: int, first: int, stop: int, bases: Ints
) -> tuple[int, int, int, int]:
    """The queued packets from `first` that lie side by side in the ring, and in one segment.

    Returns their place and number, and that segment's number and base.
    """
    queue = cores[0].queues[index]
    if not 0 <= first < stop <= queue.packets:
        raise IndexError("there are not that many packets")
    start, number = place(queue, first), 0
    while number + 1 < len(bases) and bases[number + 1] <= ring[start].start:
        number += 1
    stop = min(stop, first + queue.base + queue.mask + 1 - start)
    if number + 1 < len(bases):
        stop = _first_from(ring, queue, first, stop, bases[number + 1])
    return start, stop - first, number, bases[number]


@kernel
def _mark_dead(cores: Records, ring: Ring, index: int, bases: Ints, live: Flags) -> bool:
    """Find the segments that no packet lies in, which can only be before the queued ones."""
    queue, found = cores[0].queues[index], False
    first = int(queue.offset > 0)
    queued_from = ring[place(queue, first)].start if first < queue.packets else NEVER
    for number in range(len(bases) - 1):
        if bases[number + 1] > queued_from:
            break
        live[number] = _holds(ring, queue, bases[number], bases[number + 1])
        found |= not live[number]
    return found


@kernel
def _holds(ring: Ring, queue: Queue, start: int, end: int) -> bool:
    """Whether any packet, in flight or queued, starts between these."""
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
