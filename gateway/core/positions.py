"""Finds packets in a queue's part of the ring.

A *position* counts from the head. Packets in flight lie before it, at negative positions.
"""

from gateway.core.records import DELAY_EDGES_NS, Ints, Queue, Ring
from gateway.system.jit import inlined_kernel, kernel

_SUMMED_AT_ONCE = 256  # delays, in an integer that a year of each cannot overflow


@kernel
def place(queue: Queue, position: int) -> int:
    """Where in the ring the packet `position` behind the head is."""
    index: int = queue.base + ((queue.head + position) & queue.mask)
    return index


@inlined_kernel
def stretch(queue: Queue, position: int, most: int) -> slice:
    """Up to `most` places from `position` that lie side by side, so that a loop can be quick."""
    start = place(queue, position)
    return slice(start, min(start + most, queue.base + queue.mask + 1))


@inlined_kernel
def search(field: Ints, queue: Queue, low: int, high: int, least: int) -> int:
    """The first position from `low` where a rising field of the ring reaches `least`, or `high`."""
    if low == high or field[place(queue, low)] >= least:
        return low
    while low < high:
        middle = (low + high) >> 1
        if field[place(queue, middle)] < least:
            low = middle + 1
        else:
            high = middle
    return low


@inlined_kernel
def arrived_before(ring: Ring, queue: Queue, time_ns: int) -> int:
    """How many of the queued packets arrived before `time_ns`."""
    return search(ring.arrived_ns, queue, 0, queue.packets, time_ns)


@kernel
def size_of(ring: Ring, queue: Queue, start: int, stop: int) -> int:
    size = 0
    for position in range(start, stop):
        size += ring[place(queue, position)].size
    return size


@inlined_kernel
def note_delays(
    ring: Ring, queue: Queue, counts: Ints, start: int, stop: int, now_ns: int
) -> float:
    """Count the delays of a run of packets, and return their sum."""
    if start == stop:
        return 0.0
    bucket, newer = 0, stop  # delays only grow towards the head, so each bucket is one stretch
    while newer > start:
        while now_ns - ring[place(queue, newer - 1)].arrived_ns > DELAY_EDGES_NS[bucket]:
            bucket += 1
        older = search(ring.arrived_ns, queue, start, newer, now_ns - DELAY_EDGES_NS[bucket])
        counts[bucket] += newer - older
        newer = older
    total_ns = 0.0
    while start < stop:
        run, part_ns = ring[stretch(queue, start, min(stop - start, _SUMMED_AT_ONCE))], 0
        for index in range(len(run)):
            part_ns += now_ns - run[index].arrived_ns
        total_ns, start = total_ns + part_ns, start + len(run)
    return total_ns


@kernel
def close_gap(ring: Ring, queue: Queue) -> None:
    """Bring the records of the packets in flight up to the head, over those that were dropped."""
    for position in range(-1, -1 - queue.flying if queue.gap else -1, -1):
        ring[place(queue, position)] = ring[place(queue, position - queue.gap)]
    queue.gap = 0
