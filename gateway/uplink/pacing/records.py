"""The records that the pacing kernels work on. One `PATH` holds all that is known of a path."""

from enum import IntEnum
from typing import Any, NamedTuple

from gateway.core.records import MAX_CLASSES, record
from gateway.policy.metadata import ADMISSION_INPUTS

MS, SECOND = 1_000_000, 1_000_000_000
DATAGRAM = 1_228  # bytes, when full
REPORT_NS = 4 * MS  # the least time between reports
MARGIN_HELD = 0.1  # holding back this share leaves no standing queue
MOST_COPIES = 3
MOST_MARKS = 1 << 17  # in flight: 200 Mbit/s for 6 s

type Path = Any
type Mark = Any
type Account = Any


class Cause(IntEnum):
    """Why a budget cannot be kept."""

    NONE = 0
    LENGTH = 1
    LOSS = 2
    SWINGS = 3
    OTHERS = 4


class Report(NamedTuple):
    mark: int
    arrived_ns: int  # by the receiver's clock, like the next
    reported_ns: int
    marks_received: int
    bytes_received: int


MARK = record(
    number="i8",
    total="i8",  # bytes sent, up to and including it
    sent_ns="i8",
    limited="?",  # the sender had more than it was allowed to send
    draining="?",  # sent during a drain
    gentle="?",  # sent too slowly to overflow anything
)

# Marks are counted from the start of the connection, and mark `n` is at `n & mask`.
LEDGER = record(
    mask="i8",  # the marks in use, a power of two, less one
    head="i8",  # the next to be sent
    tail="i8",  # the last reported, which is kept
    free_ns="i8",  # when the link should have carried all that was sent
    marks=(MARK, MOST_MARKS),
)

HEARD = record(
    any="?",
    at_ns="i8",
    arrived_ns="i8",
    marks="i8",
    bytes="i8",
    refused="i8",  # reports in a row that did not fit the ones before
)

# One-way delays include the difference between the two clocks.
DELAYS = record(
    least_out_ns="i8",  # with no queue at all
    base_ns="i8",  # with no queue of ours
    base_bytes="i8",  # the size of the mark that showed it
    queue_ns="i8",  # above the base
    jitter_ns="f8",  # above the base, on average, with no queue of ours
    least_trip_ns="i8",
    trip_ns="f8",
    age_ns="f8",  # the longest round trip lately, leaving out any queue on the way out
    alone_ns="i8",  # when a mark last met next to no queue
    calm_ns="i8",  # when the queue was last about as short as intended
)

DRAIN = record(
    due_ns="i8",
    sending="?",
    waiting="?",  # for its reports
    empty_ns="i8",  # from when its marks should meet no queue of ours
    length_ns="i8",  # how long it goes on after that
    last="i8",  # its last mark
    found_ns="i8",  # its least delay on the way out
    found_bytes="i8",
    found_trip_ns="i8",
    before_ns="i8",  # what the one before found
    agreed="i8",  # drains in a row that found the same
)

CAPACITY = record(
    rate="f8",
    known="?",  # the link has been filled at least once
    served="f8",  # these four are sums that fade
    busy_ns="f8",
    carried="f8",
    elapsed_ns="f8",
    usual="f8",  # the rate over a few seconds
    swing="f8",  # its mean deviation from that, as a share
    recent="f8",  # the rate over a few tenths of a second
    roughness="f8",  # its mean deviation from that, as a logarithm. A lone step adds little
    low="f8",  # follows the rate down at once, and up slowly
    whole="f8",  # the link's rate, with others' part of it
    train_bytes="f8",  # sums that fade, over marks that were sent back to back
    train_ns="f8",
)

LOSSES = record(
    lost="f8",  # these six are sums that fade
    sent="f8",
    gentle_lost="f8",
    gentle_sent="f8",
    received="f8",
    elapsed_ns="f8",
    excess="f8",  # marks lost beyond what the path loses anyway
    ceiling="f8",  # what got through when that last grew too large, or 0
    backed_off_ns="i8",
    resumed_ns="i8",  # when the last silence was heard to have ended
    recovery_ns="f8",  # how long it takes to return to the ceiling
)

GATE = record(
    paced_ns="i8",  # when what was sent has been paid for, at the pace
    floor_ns="i8",  # and at the floor
    limited="?",
    offered="i8",  # the ledger's head at the last allowance
)

ACCOUNT = record(
    deadline_ns="i8",
    max_missed="f8",
    received="i8",  # the running totals at the last review
    missed="i8",
    received_bytes="i8",
    span_ns="f8",  # these seven are sums that fade
    packets="f8",
    bytes="f8",
    misses="f8",
    queued_ns="f8",  # time in which a packet would have been late, for the queue on the way out
    stalled_ns="f8",  # the part of that in which the link carried nothing
    cured="f8",  # misses put down to our own queue
    worst_queue_ns="f8",  # a peak that fades
    debt="f8",  # those beyond its aim, as a share of what holds back the most
    held_back="f8",
    copies="i8",
    spacing_ns="i8",
    cause="i8",
    possible_ns="i8",
)

GUARD = record(
    reviewed_ns="i8",
    held_back="f8",  # the share of the link given up for misses
    safe_bytes="f8",  # the most to have in flight on a rough link, or 0 for no limit
    slack_ns="i8",  # of the tightest class that it is for, or 0 if the link needs none
    forgone="f8",  # the share of the link that this gives up
    classes="i8",
    accounts=(ACCOUNT, MAX_CLASSES),
)

CLASS_TERMS = record(
    ratio="f8",  # bytes on the link, for each that is received
    received_bytes="i8",  # the running total at the last review
    cost="i8",  # what those come to on the link
    rate="f8",  # of that, lately
    account="i8",  # its place among the guard's, or -1
    copies="i8",
    spacing_ns="i8",
)

TERMS = record(
    reviewed_ns="i8",
    light="i8",  # a bit for each guarded class that takes little of the link
    light_bytes="f8",  # that those may still send in this slot, between allowances
    paced="?",  # the last allowance was nothing
    was_full="?",  # some class has had to wait for one
    classes=(CLASS_TERMS, MAX_CLASSES),
)

# The link could have carried `bytes` between these two times, and nothing just before them.
SURVEY = record(bytes="f8", from_ns="i8", until_ns="i8")

ADMISSION = record(
    is_learned="?",
    weights=("f8", (2, ADMISSION_INPUTS)),
    inputs=("f8", ADMISSION_INPUTS),
    total="i8",  # bytes reported, as of the last slot
    quick="f8",  # the rate at which they were, over two spans
    slow="f8",
    brief="f8",  # the worst wait, as peaks that fade
    lasting="f8",
    window="f8",  # the most to have in flight, or 0 if it makes no choice
    extra_standing="f8",  # as a share of the usual standing queue
)

PATH = record(
    max_rate="f8",
    sees_loss="?",
    heard=HEARD,
    delays=DELAYS,
    drain=DRAIN,
    capacity=CAPACITY,
    losses=LOSSES,
    gate=GATE,
    guard=GUARD,
    admission=ADMISSION,
    terms=TERMS,
    survey=SURVEY,
    ledger=LEDGER,
)
