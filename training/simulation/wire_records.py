"""The records of a simulated path. Each run has a `WIRE`, a ring of frames, and one of pieces
for each class. Cursors count from the run's start, and item `n` is at `n & mask`.
"""

from typing import Any, NamedTuple

from gateway.core.records import MAX_CLASSES, Records, record
from gateway.uplink.pacing.records import MOST_COPIES

# A stretch of one class's stream, which travels in one frame, and again if that is lost or copied.
PIECE = record(
    written_ns="i8",
    arrived_ns="i8",  # at the receiver, or `NEVER` until the sender has heard so
    size="i4",
    packets="i4",  # that end in it
)

# A piece on its way. A datagram is the frames that share a mark.
FRAME = record(
    mark="i8",
    piece="i8",
    sent_ns="i8",
    left_ns="i8",  # the bottleneck
    size="i4",  # with its headers
    content="i4",
    index="i2",  # its class
    is_copy="?",
    is_dropped="?",  # by the buffer, so that it takes none of the link
    is_lost="?",  # there or later
)

STREAM = record(
    head="i8",
    delivered="i8",
    copied=("i8", MOST_COPIES),
    delivered_ns="i8",
    most_flying="i8",  # packets, that the core's ring has room for
    offered="i8",  # of this slot's arrivals
    next_ns="i8",  # when the next of those comes
    is_deferred="?",  # `block` has turned one away in this slot
)

WIRE = record(
    # What is fixed
    mask="i8",
    one_way_ns="i8",
    buffer_bytes="i8",
    loss="f8",
    is_stated="?",  # the link is not measured, so its capacity bounds each slot too
    unit_bytes="f8",  # on the link, for each unit of its capacity
    packet_bytes="f8",
    # Cursors over the frames, none of which passes the one above
    head="i8",
    sealed="i8",  # into datagrams, and sent
    timed="i8",  # their `left_ns` is known
    emptied="i8",  # from the buffer
    heard="i8",  # the receiver has reported them, or a later one
    settled="i8",  # and they have been sent again, if need be
    # The sender
    marks="i8",
    sent_bytes="i8",
    open_bytes="i8",  # of the datagram that is being filled
    written="i8",  # since rate control was last told
    sent_ns="i8",
    asked_ns="i8",  # since when an answer has been awaited
    review_ns="i8",
    is_up="?",
    # The bottleneck
    byte_ns="f8",  # in this slot, which ends at the next
    until_ns="i8",
    clock_ns="f8",  # how far its work has been followed
    paid="f8",  # bytes of the first frame that is not timed
    queued_bytes="i8",
    random="u8",
    # The receiver, as of the last report
    awaited="i8",  # no frame from `heard` to here survives
    reported_ns="i8",
    highest_mark="i8",
    marks_received="i8",
    bytes_received="i8",
    streams=(STREAM, MAX_CLASSES),
)

type Wire = Any


class Ways(NamedTuple):
    """Each is indexed by run. `pieces` is then indexed by class."""

    paths: Records
    wires: Records
    frames: Records
    pieces: Records
