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
import secrets
import time
from collections.abc import Iterator
from itertools import compress

import numpy as np

from gateway.core import flight
from gateway.core.positions import place, search
from gateway.core.records import CORE, NEVER, PACKET, Flags, Ints, Queue, Records, Ring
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
    def __init__(self, cores: Records, ring: Ring, index: int, first_number: int = 0) -> None:
        self.origin = secrets.randbits(64)  # with a number, it names a packet for good
        self.tail = first_number  # the next packet's
        self._origins = [self.origin]  # by segment
        self._at, self._ring = (cores, ring, index), ring
        queue = cores["queues"][:, index]
        self._flying, self._offset = queue["flying"], queue["offset"]
        self.confirms, self._first_place = bool(queue["confirms"].item()), queue["base"].item()
        self._ring_end = self._first_place + queue["mask"].item() + 1
        self._segments, self._bases, self._used = [reserve(SEGMENT_BYTES)], np.zeros(1, np.int64), 0
        self._spare: list[Bytes] = []
        self._touched: set[int] = set()  # stretches of the ring, past its first, that are resident

    @property
    def flying(self) -> int:
        return int(self._flying.item())

    @property
    def offset(self) -> int:
        """How much of the first queued packet has been sent."""
        return int(self._offset.item())

    @property
    def oldest(self) -> int:
        """The number of the oldest packet in flight or in the ring, if there is one."""
        return _number_from(*self._at, 0)[1]

    @property
    def safe(self) -> int:
        """Below this number, every packet has been delivered or dropped, or is on disk."""
        return min(self.oldest, self.tail)

    def tend(self, now_ns: int) -> None:
        """Once a slot."""

    def append(self, arrivals: Packets, passed: int, kept: Flags, now_ns: int) -> None:
        """Store what the core has just admitted: `passed` early, and of the rest, the `kept`."""
        count = len(self._segments)
        if passed and self.confirms:
            self.tail += self._store(arrivals.first(passed), _ALL, self.origin, self.tail)
        if len(kept):
            rest = arrivals.after(passed) if passed else arrivals
            self.tail += self._store(rest, kept, self.origin, self.tail)
        if len(self._segments) > count:
            self._free()

    def store_recalled(self, packets: Packets) -> None:
        """Store what the core has just brought into its ring from behind."""
        self._store(packets, np.ones(len(packets.records), bool), packets.origin, packets.number)

    def next(self, count: int, part: int = 0) -> Iterator[Packets]:
        """The first `count` queued packets, and the one after as far as `part`, in runs."""
        return self._runs(0, count + (part > 0), self.offset, part)

    def since(self, number: int) -> Iterator[Packets]:
        """The packets in flight or queued, from that number on, in runs."""
        start, _, flight_end, end = _number_from(*self._at, number)
        yield from self._runs(start, flight_end, 0, 0)
        yield from self._runs(max(start, 0), end, 0, 0)

    def acknowledge(self, count: int, delivered_ns: int) -> None:
        """The oldest packets in flight have been delivered. Raises `ValueError` if too many."""
        _acknowledge(*self._at, count, delivered_ns)

    def rewind(self, offset: int = 0) -> None:
        """Queue again what is in flight, less `offset` of the first. Raises `ValueError`."""
        _rewind(*self._at, offset)

    def tidy(self, until_ns: int) -> None:
        """Give memory back. That takes the system a while, so it stops when time is up."""
        if len(self._segments[-1]) > SEGMENT_BYTES:  # a large packet's own
            self._open_segment(0, self._origins[-1])
        if len(self._segments) > 1 or len(self._spare) > SPARE_SEGMENTS or self._touched:
            self._free()
            while self._spare[SPARE_SEGMENTS:] and time.monotonic_ns() < until_ns:
                self._spare.pop()
            self._free_ring(until_ns)

    def _runs(self, position: int, stop: int, begun: int, part: int) -> Iterator[Packets]:
        while position < stop:
            first, length, segment, base, number = _run(*self._at, position, stop, self._bases)
            position += length
            records, data = self._ring[first : first + length], self._segments[segment]
            unfinished = part if position == stop else 0
            yield Packets(records, data, base, begun, unfinished, self._origins[segment], number)
            begun = 0

    def _store(self, arrivals: Packets, kept: Flags, origin: int, number: int) -> int:
        """Returns how many there were."""
        if origin != self._origins[-1]:
            self._open_segment(0, origin)
        left = NEVER
        while left:
            tail = self._segments[-1], self._bases.item(-1), self._used
            count, left, self._used, needed, last = _store(
                *self._at, *arrivals[:3], kept, number, left, *tail
            )
            if left:
                self._open_segment(needed, origin)
        if stretch := (last - self._first_place) // _RING_SEGMENT:
            self._touched.add(stretch)
        return count

    def _open_segment(self, needed: int, origin: int) -> None:
        reusable = self._spare and needed <= SEGMENT_BYTES
        self._bases = np.append(self._bases, self._bases[-1] + len(self._segments[-1]) + 1)
        self._segments.append(
            self._spare.pop() if reusable else reserve(max(needed, SEGMENT_BYTES))
        )
        self._origins.append(origin)
        self._used = 0

    def _free(self) -> None:
        live = np.ones(len(self._bases), bool)
        if _mark_dead(*self._at, self._bases, live):
            dead = compress(self._segments, ~live)
            self._spare += [each for each in dead if len(each) == SEGMENT_BYTES]
            self._segments, self._bases = list(compress(self._segments, live)), self._bases[live]
            self._origins = list(compress(self._origins, live))

    def _free_ring(self, until_ns: int) -> None:
        oldest, length = _live_places(*self._at)
        size = self._ring_end - self._first_place
        for stretch in list(self._touched):
            start, stop = stretch * _RING_SEGMENT, min(size, (stretch + 1) * _RING_SEGMENT)
            is_live = (start - oldest) % size < length or start <= oldest < stop
            if not is_live and time.monotonic_ns() < until_ns:
                self._touched.remove(stretch)
                _release(self._ring[self._first_place + start : self._first_place + stop])


def load_kernels() -> None:
    cores = np.zeros(1, CORE)
    cores["queues"]["confirms"] = True
    log = Log(cores, ring := np.zeros(1, PACKET), 0)
    log.store_recalled(Packets(ring[:0], np.zeros(0, np.uint8)))
    log.acknowledge(0, 0)
    log.rewind()
    log._free()
    _number_from(cores, ring, 0, 0)
    _live_places(cores, ring, 0)
    with contextlib.suppress(IndexError):
        _run(cores, ring, 0, 0, 0, np.zeros(1, np.int64))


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
    first_number: int,
    left: int,
    segment: Bytes,
    base: int,
    used: int,
) -> tuple[int, int, int, int, int]:
    """Copy the last `left` of the kept arrivals; with no flags, they are the last in flight.

    Returns how many were kept, how many would not fit, the segment's bytes in use, what the next
    needs, and the place in the ring of the last one stored.
    """
    queue, count, total = cores[0].queues[index], len(arrivals), len(arrivals)
    end = -queue.gap
    if len(kept):
        count, end, total = len(kept), queue.packets, 0
        for number in range(count):
            total += kept[number]
        left = min(left, queue.packets - (queue.offset > 0))  # some may have been evicted already
    left, kept_count = min(left, total), total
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
        packet.number = first_number + kept_count - left
        used, length, left = used + size, length + size, left - 1
    copy(segment, used - length, source, start, length)
    last = place(queue, end - 1) if queue.packets + queue.flying else queue.base
    return kept_count, left, used, needed, last


@kernel
def _run(
    cores: Records, ring: Ring, index: int, first: int, stop: int, bases: Ints
) -> tuple[int, int, int, int, int]:
    """The packets from position `first` that follow on, side by side in the ring and in a segment.

    Returns their place and count, that segment's index and base, and the first one's number.
    """
    queue = cores[0].queues[index]
    in_flight = -queue.gap - queue.flying <= first < stop <= -queue.gap
    if not (in_flight or 0 <= first < stop <= queue.packets):
        raise IndexError("there are not that many packets")
    start, segment = place(queue, first), 0
    while segment + 1 < len(bases) and bases[segment + 1] <= ring[start].start:
        segment += 1
    end = bases[segment + 1] if segment + 1 < len(bases) else NEVER
    low, high = 1, min(stop - first, queue.base + queue.mask + 1 - start)
    while low < high:
        middle = (low + high + 1) >> 1
        last = ring[start + middle - 1]
        if last.start < end and last.number == ring[start].number + middle - 1:
            low = middle
        else:
            high = middle - 1
    return start, low, segment, bases[segment], ring[start].number


@kernel
def first_numbered(ring: Ring, queue: Queue, number: int) -> int:
    """The position of the first packet with at least that number, or else the tail's."""
    for start, stop in (-queue.gap - queue.flying, -queue.gap), (0, queue.packets):
        found = search(ring.number, queue, start, stop, number)
        if found < stop:
            return found
    return int(queue.packets)


@kernel
def _number_from(cores: Records, ring: Ring, index: int, number: int) -> tuple[int, int, int, int]:
    """That position, its packet's number, and the positions where the flight and the queue end."""
    queue = cores[0].queues[index]
    position = first_numbered(ring, queue, number)
    found = ring[place(queue, position)].number if position < queue.packets else NEVER
    return position, found, -queue.gap, queue.packets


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
        found = search(ring.start, queue, low, high, start)
        if found < high and ring[place(queue, found)].start < end:
            return True
    return False


@kernel
def _live_places(cores: Records, ring: Ring, index: int) -> tuple[int, int]:
    queue = cores[0].queues[index]
    behind = queue.gap + queue.flying
    return place(queue, -behind) - queue.base, behind + queue.packets


@kernel
def _acknowledge(cores: Records, ring: Ring, index: int, count: int, delivered_ns: int) -> None:
    flight.acknowledge(ring, cores[0].queues[index], count, delivered_ns)


@kernel
def _rewind(cores: Records, ring: Ring, index: int, offset: int) -> None:
    flight.rewind(cores[0], ring, cores[0].queues[index], offset)
