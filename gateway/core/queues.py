"""Bounded FIFOs of arrival times and sizes, and the count of what enters and leaves them."""

from gateway.core.positions import close_gap, note_delays, place, search, size_of, stretch
from gateway.core.records import (
    FRONT_BYTES,
    FRONT_PACKETS,
    MOST_FLYING,
    NEVER,
    Core,
    Disk,
    Drop,
    Flags,
    Ints,
    Queue,
    Ring,
    WhenFull,
)
from gateway.system.jit import inlined_kernel, kernel


@kernel
def cost(core: Core, size: int) -> int:
    """The units that a packet takes from the link: never less than one."""
    return _cost(core.counts_bytes, core.overhead_bytes, size)


@inlined_kernel
def charge(queue: Queue, units: int) -> int:
    """What so many of a class's units take from the link, once they are compressed."""
    return units - int(units * queue.saved) if queue.saved else units


@inlined_kernel
def spend(core: Core, queue: Queue, units: int) -> int:
    """Take that from the slot, and return it."""
    charged = charge(queue, units)
    core.left -= charged
    queue.totals.spent_units += charged
    return charged


@inlined_kernel
def admit(
    core: Core, ring: Ring, queue: Queue, sizes: Ints, first_ns: int, gap_ns: int, kept: Flags
) -> tuple[int, int]:
    """Eq. 2: queue packets that arrive `gap_ns` apart, as far as the buffer allows.

    Returns how many were received, which is fewer than offered only under `block`, and how many
    were then evicted from the head. `kept` marks those received that joined the queue.
    """
    settings = queue.settings
    is_past_ring = queue.packets + len(sizes) > queue.ring_packets < settings.buffer_packets
    queue.spills = queue.behind > 0 or (queue.paged and (is_past_ring or not has_window(queue)))
    if _all_fit(queue, sizes):
        _join(core, ring, queue, sizes, first_ns, gap_ns)
        kept[: len(sizes)] = True
        return len(sizes), 0
    evicted, disk = 0, queue.disk if queue.spills else Disk.READY.value
    for index in range(len(sizes)):
        size = sizes[index]
        kept[index] = False
        if size > settings.max_packet_bytes:
            reject(queue, Drop.OVERSIZE.value, 1, size)
            continue
        while (
            disk == Disk.READY and not _has_room(queue, size) and _can_evict_for(ring, queue, size)
        ):
            discard(core, ring, queue, 1, Drop.EVICTED.value)
            evicted += 1
        if disk == Disk.READY and _has_room(queue, size):
            _join(core, ring, queue, sizes[index : index + 1], first_ns + index * gap_ns, 0)
            kept[index] = True
        elif settings.when_full == WhenFull.BLOCK or disk == Disk.BUSY:
            return index, evicted
        elif settings.when_full == WhenFull.DROP_OLDEST and queue.behind and disk == Disk.READY:
            return index, evicted  # the oldest have yet to be read back
        else:
            reject(queue, Drop.FULL.value, 1, size)
    return len(sizes), evicted


@kernel
def has_window(queue: Queue) -> bool:
    """Whether the front of a queue that is on disk has room."""
    return bool(queue.packets < FRONT_PACKETS and queue.bytes < FRONT_BYTES)


@kernel
def held(queue: Queue) -> tuple[int, int]:
    """The packets and bytes that count against the buffer."""
    return (
        queue.packets + queue.behind - min(queue.excess, queue.behind),
        queue.bytes + queue.behind_bytes - min(queue.excess_bytes, queue.behind_bytes),
    )


@kernel
def hold_back(queue: Queue, holding: bool, now_ns: int) -> None:
    """Note whether `block` is keeping packets waiting outside the queue."""
    queue.held_ns = min(queue.held_ns, now_ns) if holding else NEVER


@inlined_kernel
def note_overdue(ring: Ring, queue: Queue, now_ns: int) -> None:
    """Count as missed the packets whose deadline has passed while they wait.

    Nothing says how long a packet waited outside. So once producers have been held back for longer
    than the deadline, whatever they get in is taken to be late.
    """
    head_ns = ring[place(queue, 0)].arrived_ns if queue.packets else now_ns
    queue.waited_ns = now_ns - min(head_ns, queue.held_ns)
    late_before_ns = now_ns - queue.settings.deadline_ns
    queue.slot.overheld = queue.held_ns < late_before_ns
    late = search(
        ring.arrived_ns, queue, min(queue.overdue, queue.packets), queue.packets, late_before_ns
    )
    miss(queue, queue.packets + queue.behind if queue.slot.overheld else late)


@kernel
def free_packets(queue: Queue) -> float:
    """The room that is left, under the tighter of the buffer's two bounds."""
    holds, (packets, size) = float(queue.settings.buffer_packets), held(queue)
    if size * holds > queue.settings.buffer_bytes * float(packets):
        holds = queue.settings.buffer_bytes * float(packets) / size
    return float(holds - packets)


@kernel
def may_pass(core: Core, queue: Queue, size: int, left: int) -> bool:
    """Whether `send_early` lets an arrival go at once, with `left` units of the slot unspent."""
    idle = queue.packets + queue.behind == 0 and not queue.slot.refused and not queue.paced
    fits = left > 0 and charge(queue, cost(core, size)) <= max(left, core.piece)
    return bool(core.send_early and idle and fits and size <= queue.settings.max_packet_bytes)


@kernel
def pass_on(core: Core, queue: Queue, packets: int, size: int) -> None:
    """Count packets, each of `size` bytes, that were sent as they arrived."""
    _receive(queue, packets, packets * size)
    spend(core, queue, packets * cost(core, size))
    queue.totals.sent += packets
    queue.totals.sent_bytes += packets * size
    queue.totals.delays[0] += packets
    queue.totals.missed += packets * queue.slot.overheld
    queue.slot.sent |= packets > 0
    queue.slot.departures += packets * (not queue.slot.waited)


@kernel
def reject(queue: Queue, reason: int, packets: int, size: int) -> None:
    """Count packets, of `size` bytes in all, that were dropped as they arrived."""
    _receive(queue, packets, size)
    queue.totals.dropped[reason] += packets
    queue.totals.missed += packets
    queue.totals.dropped_bytes += size
    if reason != Drop.FULL:  # no policy could have kept them
        queue.slot.offered -= packets
        queue.slot.offered_bytes -= size


@inlined_kernel
def send(core: Core, ring: Ring, queue: Queue, count: int, now_ns: int) -> int:
    """Dequeue packets that were sent, noting their delays (Eq. 1). Returns their cost."""
    if count == 0:
        return 0
    slot, totals, repeats = queue.slot, queue.totals, min(count, queue.repeats)
    judged = 0 if queue.confirms else min(count, slot.waiting) if slot.waited else count
    judged_ns = note_delays(ring, queue, totals.delays, 0, judged, now_ns)
    totals.delay_ns += judged_ns
    if judged < count:
        totals.delay_ns += note_delays(ring, queue, totals.delays, judged + repeats, count, now_ns)
    slot.delay_ns += judged_ns
    slot.departures += judged
    slot.sent = True
    if queue.confirms:
        _take_off(ring, queue, count)
    else:
        late = search(ring.arrived_ns, queue, 0, count, now_ns - queue.settings.deadline_ns)
        totals.late += late
        miss(queue, late)
    totals.sent += count - repeats
    if repeats:
        totals.sent_bytes -= size_of(ring, queue, 0, repeats)
        totals.resent += repeats
    size, units = _remove(core, ring, queue, count)
    totals.sent_bytes += size
    queue.overdue, queue.repeats = max(0, queue.overdue - count), queue.repeats - repeats
    queue.units, units, queue.offset = queue.units + queue.offset, units - queue.offset, 0
    return int(units)


@kernel
def send_through(core: Core, ring: Ring, queue: Queue, sizes: Ints, now_ns: int) -> None:
    """Like `pass_on`, for packets that have to be kept until they are confirmed."""
    _append(core, ring, queue, sizes, now_ns, 0)
    spend(core, queue, send(core, ring, queue, len(sizes), now_ns))


@kernel
def send_piece(queue: Queue, offset: int) -> int:
    """Note that the first packet has left as far as `offset`. Returns what that has just cost."""
    units: int = offset - queue.offset
    queue.units, queue.offset = queue.units - units, offset
    return units


@kernel
def discard(core: Core, ring: Ring, queue: Queue, count: int, reason: int) -> None:
    """Drop the oldest packets, which makes an active slot a violation.

    One that has begun to leave is passed over. If not, an overloaded class would finish none.
    """
    begun, totals = int(queue.offset > 0), queue.totals
    counted = min(count, max(0, queue.overdue - begun))
    lapsed = min(count, max(0, queue.repeats - begun))
    totals.missed += count - counted
    totals.lapsed += lapsed
    totals.dropped[reason] += count - lapsed
    totals.dropped_bytes -= size_of(ring, queue, begun, begun + lapsed)
    queue.overdue, queue.repeats = queue.overdue - counted, queue.repeats - lapsed
    if begun:
        size = ring[place(queue, count)].size
        ring[place(queue, count)] = ring[place(queue, 0)]
        ring[place(queue, 0)].size = size
    totals.dropped_bytes += _remove(core, ring, queue, count)[0]
    queue.gap += count if queue.flying else 0
    queue.slot.lost = True


@inlined_kernel
def miss(queue: Queue, packets: int) -> None:
    """Count as missed any of the first `packets` that has not been."""
    queue.totals.missed += max(0, packets - queue.overdue)
    queue.overdue = max(queue.overdue, packets)


@kernel
def _take_off(ring: Ring, queue: Queue, count: int) -> None:
    if queue.flying + count > MOST_FLYING:
        raise ValueError("too many packets are in flight")
    close_gap(ring, queue)
    for position in range(count):
        ring[place(queue, position)].missed = position < queue.overdue
    queue.flying += count


@kernel
def _has_room(queue: Queue, size: int) -> bool:
    settings, (packets, total) = queue.settings, held(queue)
    return bool(packets < settings.buffer_packets and total + size <= settings.buffer_bytes)


@kernel
def _can_evict_for(ring: Ring, queue: Queue, size: int) -> bool:
    settings = queue.settings
    if settings.when_full != WhenFull.DROP_OLDEST or not queue.offset:
        return bool(settings.when_full == WhenFull.DROP_OLDEST and queue.packets > 0)
    fits = (
        settings.buffer_packets > 1 and ring[place(queue, 0)].size + size <= settings.buffer_bytes
    )
    return bool(queue.packets > 1 and fits)


@inlined_kernel
def _all_fit(queue: Queue, sizes: Ints) -> bool:
    (packets, total), largest = held(queue), 0
    for index in range(len(sizes)):
        total += sizes[index]
        largest = max(largest, sizes[index])
    settings = queue.settings
    return bool(
        packets + len(sizes) <= settings.buffer_packets
        and total <= settings.buffer_bytes
        and largest <= settings.max_packet_bytes
        and (not queue.spills or queue.disk == Disk.READY)
    )


@kernel
def _join(core: Core, ring: Ring, queue: Queue, sizes: Ints, first_ns: int, gap_ns: int) -> None:
    if not queue.spills:
        _append(core, ring, queue, sizes, first_ns, gap_ns)
        return
    size = 0
    for index in range(len(sizes)):
        size += sizes[index]
    queue.excess = min(queue.excess, queue.behind)
    queue.excess_bytes = min(queue.excess_bytes, queue.behind_bytes)
    queue.behind += len(sizes)
    queue.behind_bytes += size
    _receive(queue, len(sizes), size)


@kernel
def _receive(queue: Queue, packets: int, size: int) -> None:
    queue.totals.received += packets
    queue.totals.received_bytes += size
    queue.slot.offered += packets
    queue.slot.offered_bytes += size


@inlined_kernel
def _append(core: Core, ring: Ring, queue: Queue, sizes: Ints, first_ns: int, gap_ns: int) -> None:
    if queue.flying + queue.gap + queue.packets + len(sizes) > queue.mask:
        close_gap(ring, queue)
    size, units, done = 0, 0, 0
    counts_bytes, overhead = core.counts_bytes, core.overhead_bytes
    while done < len(sizes):
        run = ring[stretch(queue, queue.packets + done, len(sizes) - done)]
        own = sizes[done:]
        for index in range(len(run)):
            run[index].arrived_ns = first_ns + (done + index) * gap_ns
            run[index].size = own[index]
            size += own[index]
            units += _cost(counts_bytes, overhead, own[index])
        done += len(run)
    queue.packets += len(sizes)
    queue.bytes += size
    queue.units += units
    _receive(queue, len(sizes), size)
    if queue.slot.overheld:
        miss(queue, queue.packets)


@inlined_kernel
def _remove(core: Core, ring: Ring, queue: Queue, count: int) -> tuple[int, int]:
    size, units, done = 0, 0, 0
    counts_bytes, overhead = core.counts_bytes, core.overhead_bytes
    while done < count:
        run = ring[stretch(queue, done, count - done)]
        for index in range(len(run)):
            size += run[index].size
            units += _cost(counts_bytes, overhead, run[index].size)
        done += len(run)
    queue.packets -= count
    queue.bytes -= size
    queue.units -= units
    queue.slot.waiting = max(0, queue.slot.waiting - count)
    # Starting over when empty keeps a large, lightly used buffer out of resident memory.
    queue.head = (queue.head + count) & queue.mask if queue.packets + queue.flying else 0
    return size, units


@kernel
def _cost(counts_bytes: bool, overhead: int, size: int) -> int:
    return max(1, size + overhead) if counts_bytes else 1
