"""A model of QUIC and the receiver: datagrams, copies, resends, reports and delivery in order.

Both ways take a fixed time and keep their order. So the receiver needs no events of its own: what
it reported is worked out at the moment that the sender hears it.
"""

from gateway.core import flight
from gateway.core.records import NEVER, Core, Records, Ring
from gateway.system.jit import kernel
from gateway.uplink.pacing import gate, reports
from gateway.uplink.pacing.guard import RESEND_TRIPS
from gateway.uplink.pacing.records import DATAGRAM, MOST_COPIES, MS, REPORT_NS, Path
from training.simulation import bottleneck
from training.simulation.wire_records import Wire

_DATAGRAM_HEADERS = 56  # IP, UDP, QUIC's header and tag, and its acknowledgements on average
_FRAME_HEADER, _LEAST_FRAME = 8, 32
_REORDERED_MARKS, _PROBE_NS = 3, 30 * MS  # RFC 9002, sections 6.1.1 and 6.2.1


@kernel
def has_room(wire: Wire, index: int) -> bool:
    """Half of each ring is kept for what may be written before this is next asked."""
    stream = wire.streams[index]
    oldest = min(stream.delivered, stream.copied[MOST_COPIES - 1])
    used = max(stream.head - oldest, wire.head - min(wire.settled, wire.emptied))
    return bool(used <= wire.mask // 2)


@kernel
def write(
    path: Path,
    wire: Wire,
    frames: Records,
    pieces: Records,
    index: int,
    now_ns: int,
    packets: int,
    whole: int,
    size: int,
) -> None:
    """Send `size` bytes of a class's stream, in the first `whole` of which `packets` end."""
    stream, done, ended = wire.streams[index], 0, 0
    wire.written += size
    # What is too large for the rings goes in fewer, larger datagrams.
    least = size // (wire.mask // 4 // len(pieces)) + 1
    while done < size:
        if wire.open_bytes > DATAGRAM - _LEAST_FRAME:
            seal(path, wire, frames, now_ns)
        room = DATAGRAM - max(wire.open_bytes, _DATAGRAM_HEADERS) - _FRAME_HEADER
        piece = pieces[index, stream.head & wire.mask]
        piece.written_ns, piece.arrived_ns = now_ns, NEVER
        piece.size = min(size - done, max(room, least))
        done += piece.size
        piece.packets = packets * min(done, whole) // max(1, whole) - ended
        ended += piece.packets
        _add_frame(path, wire, frames, now_ns, index, stream.head, piece.size, False)
        stream.head += 1
    for copy in range(path.terms.classes[index].copies, MOST_COPIES):
        stream.copied[copy] = stream.head


@kernel
def _add_frame(
    path: Path,
    wire: Wire,
    frames: Records,
    now_ns: int,
    index: int,
    piece: int,
    content: int,
    is_copy: bool,
) -> None:
    if wire.open_bytes + _FRAME_HEADER + content > DATAGRAM:
        seal(path, wire, frames, now_ns)
    frame = frames[wire.head & wire.mask]
    frame.mark, frame.index, frame.piece, frame.is_copy = wire.marks + 1, index, piece, is_copy
    frame.content = content
    frame.size = content + _FRAME_HEADER + (0 if wire.open_bytes else _DATAGRAM_HEADERS)
    wire.open_bytes += frame.size
    wire.head += 1


@kernel
def seal(path: Path, wire: Wire, frames: Records, now_ns: int) -> None:
    """Send the datagram that is being filled, if there is one."""
    if wire.open_bytes:
        bottleneck.enter(wire, frames, now_ns)
        wire.marks += 1
        wire.sent_bytes += wire.open_bytes
        wire.open_bytes, wire.sent_ns, wire.asked_ns = 0, now_ns, min(wire.asked_ns, now_ns)
        gate.note_sent(path, now_ns, wire.marks, wire.sent_bytes)


@kernel
def send_copies(path: Path, wire: Wire, frames: Records, pieces: Records, now_ns: int) -> int:
    """Those that are due. Returns when the next is."""
    next_ns = NEVER
    for index in range(len(pieces)):
        own, stream = path.terms.classes[index], wire.streams[index]
        for copy in range(own.copies):
            while stream.copied[copy] < stream.head:
                number = stream.copied[copy]
                piece = pieces[index, number & wire.mask]
                due_ns = piece.written_ns + (copy + 1) * own.spacing_ns
                if due_ns > now_ns:
                    next_ns = min(next_ns, due_ns)
                    break
                if has_room(wire, index):
                    _add_frame(path, wire, frames, now_ns, index, number, piece.size, True)
                stream.copied[copy] += 1
        for copy in range(own.copies, MOST_COPIES):
            stream.copied[copy] = stream.head
    return next_ns


@kernel
def resend(path: Path, wire: Wire, frames: Records, now_ns: int) -> int:
    """Send again what is known to be lost. Returns when more will be, if no report comes."""
    _skip_lost(wire, frames)
    # With nothing on its way that could show a gap, only a timer can.
    stop = wire.sealed if wire.awaited == wire.sealed else wire.heard
    probe_ns = wire.sent_ns + int(path.delays.trip_ns) + _PROBE_NS
    while wire.settled < stop:
        frame = frames[wire.settled & wire.mask]
        if frame.is_lost and not frame.is_copy:
            due_ns = frame.sent_ns + int(RESEND_TRIPS * path.delays.trip_ns)
            if frame.mark > wire.highest_mark:
                due_ns = probe_ns
            if due_ns > now_ns and frame.mark + _REORDERED_MARKS > wire.highest_mark:
                return int(due_ns)
            if wire.head - min(wire.settled, wire.emptied) > wire.mask:
                return int(wire.until_ns)
            _add_frame(path, wire, frames, now_ns, frame.index, frame.piece, frame.content, False)
        wire.settled += 1
        wire.heard = max(wire.heard, wire.settled)
    return NEVER


@kernel
def _skip_lost(wire: Wire, frames: Records) -> None:
    wire.awaited = max(wire.awaited, wire.heard)
    while wire.awaited < wire.sealed and frames[wire.awaited & wire.mask].is_lost:
        wire.awaited += 1


@kernel
def report_due_ns(wire: Wire, frames: Records) -> int:
    """When the next report will be heard, if that is known yet."""
    _skip_lost(wire, frames)
    last = _last_of_datagram(wire, frames, wire.awaited)
    if last >= wire.timed:
        return NEVER
    arrived_ns = frames[last & wire.mask].left_ns + wire.one_way_ns
    return int(max(arrived_ns, wire.reported_ns + REPORT_NS) + wire.one_way_ns)


@kernel
def _last_of_datagram(wire: Wire, frames: Records, first: int) -> int:
    last, mark = first, frames[first & wire.mask].mark
    while last + 1 < wire.sealed and frames[(last + 1) & wire.mask].mark == mark:
        last += 1
    return last


@kernel
def hear(
    core: Core, ring: Ring, path: Path, wire: Wire, frames: Records, pieces: Records, now_ns: int
) -> None:
    """Take in the report that is due at `now_ns`.

    If it is lost, rate control goes without it. News of deliveries is sent reliably, and carries
    their times, so it is let through.
    """
    wire.reported_ns, latest_ns = now_ns - wire.one_way_ns, 0
    while True:
        _skip_lost(wire, frames)
        last = _last_of_datagram(wire, frames, wire.awaited)
        arrived_ns = frames[last & wire.mask].left_ns + wire.one_way_ns
        if last >= wire.timed or arrived_ns > wire.reported_ns:
            break
        for number in range(wire.awaited, last + 1):
            frame = frames[number & wire.mask]
            wire.highest_mark = frame.mark
            wire.bytes_received += frame.size
            if frame.piece >= wire.streams[frame.index].delivered:
                piece = pieces[frame.index, frame.piece & wire.mask]
                piece.arrived_ns = min(piece.arrived_ns, arrived_ns)
        wire.heard, latest_ns = last + 1, arrived_ns
        wire.marks_received += 1
    for index in range(core.classes):
        _deliver(core, ring, wire, pieces, index)
    wire.asked_ns = now_ns if wire.heard < wire.sealed else NEVER
    if not bottleneck.loses(wire):
        totals = wire.marks_received, wire.bytes_received
        reports.note(path, now_ns, wire.highest_mark, latest_ns, wire.reported_ns, *totals)


@kernel
def _deliver(core: Core, ring: Ring, wire: Wire, pieces: Records, index: int) -> None:
    stream = wire.streams[index]
    while stream.delivered < stream.head:
        piece = pieces[index, stream.delivered & wire.mask]
        if piece.arrived_ns == NEVER:
            return
        stream.delivered_ns = max(stream.delivered_ns, piece.arrived_ns)
        flight.acknowledge(ring, core.queues[index], int(piece.packets), stream.delivered_ns)
        stream.delivered += 1
