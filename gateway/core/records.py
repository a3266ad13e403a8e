"""The records that kernels work on.

A scheduler is one `CORE` record and one ring of packets, of which each class has a stretch.
"""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_CLASSES = 16
MAX_WINDOW = 32
MOST_FLYING = 1 << 17  # packets of one class
FRONT_PACKETS, FRONT_BYTES = 1 << 15, 4 << 20  # of a queue that is on disk, and kept in memory
NEVER = 1 << 62  # a time that no packet reaches, and that can still be added to

# Upper edges of the delay histogram: 0.1 ms to 70 s, then everything else.
DELAY_EDGES_NS = np.array(
    [step * 10**power for power in range(4, 10) for step in (10, 15, 20, 30, 50, 70)] + [NEVER]
)


class Rule(IntEnum):
    ACTOR = 0
    STATIC = 1
    DYNAMIC = 2
    STRICT = 3
    EDF = 4
    DRR = 5
    HEADROOM = 6


class WhenFull(IntEnum):
    DROP_NEWEST = 0
    DROP_OLDEST = 1
    BLOCK = 2


class Drop(IntEnum):
    """Why a packet was dropped."""

    FULL = 0
    EVICTED = 1
    EXPIRED = 2
    OVERSIZE = 3
    MALFORMED = 4
    DAMAGED = 5  # on disk


class Disk(IntEnum):
    """Whether more packets can go behind a queue."""

    READY = 0
    BUSY = 1  # not for the moment
    FAILED = 2


class Feature(IntEnum):
    """What is recorded of each class at the start of each slot."""

    BACKLOG = 0  # packets waiting, Eq. 4
    VIOLATION = 1  # 1 if the slot before was a violation, Eq. 5
    CAPACITY = 2  # the link's units for this slot, Eq. 8
    UNITS = 3  # what the backlog would cost to send
    AGE = 4  # milliseconds that the oldest packet has waited
    DUE = 5  # packets that will be late unless they leave in this slot
    ARRIVALS = 6  # packets offered in the slot before


def record(**fields: Any) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


# A packet in a log's ring. `missed` is kept only in flight; `frames` and `start` place its bytes.
PACKET = record(arrived_ns="i8", size="i4", missed="?", frames="i2", start="i8", number="i8")
# One in a ring with no log, which is a tenth quicker. None is ever in flight there, so `missed` is
# never written, and needs no room of its own.
ARRIVAL = np.dtype(
    {
        "names": ["arrived_ns", "size", "missed"],
        "formats": ["i8", "i8", "?"],
        "offsets": [0, 8, 15],
    },
    align=True,
)

SETTINGS = record(
    buffer_packets="i8",
    buffer_bytes="i8",
    max_packet_bytes="i8",
    when_full="i8",
    deadline_ns="i8",
    expire_ns="i8",
    weight="f8",
    quantum="f8",  # units for each turn of deficit round robin
    min_share="f8",
    guarded="?",  # it has a `budget`, a `max_missed`, or both
    budgeted="?",
    max_missed="f8",
    credit_gain="f8",  # the guard's account, in violations
    credit_cap="f8",
    debt_cap="f8",
)

# At every moment, received = sent + dropped + the queue's `packets` + `behind` - `repeats`.
# With a sink that confirms, sent = acknowledged + lapsed + its `flying` + its `repeats`.
TOTALS = record(
    received="i8",
    received_bytes="i8",
    sent="i8",
    sent_bytes="i8",
    late="i8",  # when they were delivered
    missed="i8",  # dropped, or past their deadline while they waited: each packet once
    dropped=("i8", len(Drop)),
    dropped_bytes="i8",
    deferred="i8",  # simulated arrivals that `block` held back; never received
    quota_units="i8",
    spent_units="i8",  # with those sent early
    active_slots="i8",
    violation_slots="i8",
    interventions="i8",
    delay_ns="f8",
    delays=("i8", len(DELAY_EDGES_NS)),
    acknowledged="i8",
    resent="i8",
    lapsed="i8",  # sent once, and then expired or evicted while waiting to go again
    delivery_ns="f8",  # like the two above, but until they were delivered
    deliveries=("i8", len(DELAY_EDGES_NS)),
)

# What has happened to a class in the current slot.
SLOT = record(
    waiting="i8",  # packets from the slot's start that are still queued
    waited="?",  # there was at least one
    sent="?",
    lost="?",  # a packet expired or was evicted
    refused="?",  # its consumer took less than it was offered
    expiring="?",  # it has more expired packets than one slot drops
    overheld="?",  # its producers have been held back for longer than its deadline
    intervened="?",
    departures="i8",  # the packets that Eq. 7 averages over
    delay_ns="f8",
    offered="i8",  # to the queue, which leaves out what was oversize or malformed
    offered_bytes="i8",
)

# A class's part of the plan. Planning writes nothing else of a queue.
PLAN = record(
    packets="i8",
    plain="i8",  # of the queue's units
    units="i8",  # that those are charged
    offset="i8",
    deficit="f8",
    guaranteed="i8",  # units, by the guard
    chosen="i8",  # units, by the policy when left alone
    forced="?",
)

QUEUE = record(
    settings=SETTINGS,
    base="i8",  # where its stretch of the ring starts
    mask="i8",  # the stretch's length, a power of two, less one
    head="i8",  # the `sent` cursor
    confirms="?",  # its sink says when packets are delivered
    flying="i8",  # packets before the head that it has yet to confirm
    gap="i8",  # places between those and the head, whose packets were dropped
    flying_overdue="i8",
    repeats="i8",  # packets from the head that have been sent once already
    packets="i8",
    bytes="i8",
    units="i8",  # still to send, were they not compressed
    saved="f8",  # the share of those that compression saves, of late
    paged="?",  # only its front is kept in the ring
    spills="?",  # so the latest arrivals went behind that
    disk="i8",
    ring_packets="i8",  # that the ring has room for
    behind="i8",  # packets, which `packets`, `bytes` and `units` leave out
    behind_bytes="i8",
    excess="i8",  # of those, restored beyond the buffer's bound
    excess_bytes="i8",
    offset="i8",  # units of the first packet that have left, as pieces
    deficit="f8",  # units that the policy granted and it has not spent; negative if overspent
    due="i8",  # of a guarded class's packets as the slot opened: missed unless they leave in it
    overdue="i8",  # packets, from the head, that have been counted as missed
    waited_ns="i8",  # by its oldest packet or held-back producer, as the slot opened
    held_ns="i8",  # since when `block` has held its producers back, or `NEVER`
    credit="f8",  # violations that the guard can still allow
    missed_credit="f8",  # likewise, missed packets
    settled_received="i8",  # the totals that `missed_credit` has taken into account
    settled_missed="i8",
    paced="?",  # the link is letting only other classes send for the moment
    low="?",  # the guard reserves the packets that cannot wait
    first="?",  # and all the others too
    owed="f8",  # units of `min_share` not yet served
    mean_arrivals="f8",
    peak_arrivals="f8",  # in one slot; it fades
    violated="?",  # in the last slot that closed
    slot=SLOT,
    plan=PLAN,
    totals=TOTALS,
    history=("f4", (MAX_WINDOW, len(Feature))),
)

# A class's claim on the quota mapper.
SHARE = record(
    weight="f8",
    least="i8",  # packets that it has yet to send before any may wait
    limit="i8",
    quota="i8",
    remainder="f8",
)

CORE = record(
    classes="i8",
    slot_ns="i8",
    counts_bytes="?",
    overhead_bytes="i8",
    splits="?",  # packets may leave in pieces
    piece="i8",  # the most units that a plan takes at a time
    path_ns="i8",  # that a packet takes to be delivered, once sent
    news_ns="i8",  # that news of a delivery may take to come
    send_early="?",
    guard="?",
    rule="i8",
    shares_waiting="?",  # the actor's weights divide what stays, and not what leaves
    is_open="?",
    slots="i8",  # opened so far
    skipped_slots="i8",
    slot_end_ns="i8",
    capacity="i8",  # of this slot
    capacity_total="i8",
    fraction="f8",  # of a unit, carried to the next slot
    left="i8",  # units still to spend; below zero while a large packet is being repaid
    withheld="i8",  # more of the slot, which the link does not allow yet
    unplanned="i8",  # `left`, less the plan so far
    turn="i8",  # of deficit round robin
    planned_turn="i8",
    shares=(SHARE, MAX_CLASSES),
    queues=(QUEUE, MAX_CLASSES),
)

# One input of an actor: a class's feature, `lag` slots ago, over `scale`.
INPUT = record(queue="i8", feature="i8", lag="i8", scale="f8")

# Records have no static types; these say which one a function takes.
type Core = Any
type Queue = Any
type Ring = Any
type Records = Any
type Ints = NDArray[np.int64]
type Floats = NDArray[np.float32]
type Flags = NDArray[np.bool_]
