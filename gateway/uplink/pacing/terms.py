"""Joins rate control to the core: which classes may send now, how much, and with how many copies.

Rate control lets a slot's capacity out in several small allowances, each of which the core divides.
Between them, a *light* class, which is guarded and takes little of the link, may still send:
waiting here could only make it later. Sets of classes are a bit for each.
"""

from gateway.core import calls as core_calls
from gateway.core.records import NEVER, Core, Records
from gateway.system.jit import kernel
from gateway.uplink.pacing import admission, delays, gate, guard, losses
from gateway.uplink.pacing.records import MS, SECOND, Path

PAYLOAD_SHARE = 0.945  # of the bytes on the link
REVIEW_NS = 100 * MS
EVERY_CLASS = -1

_LIGHT_SHARE = 0.25  # of the link
_MEMORY_NS = 2 * SECOND
_NEWS_NS, _NEWS_TRIPS = 500 * MS, 3  # enough for an acknowledgement to be lost twice


@kernel
def open_slot(path: Path, now_ns: int, slot_ns: int) -> float:
    """Returns the payload that the link should carry in the slot."""
    admission.decide(path, now_ns, slot_ns)
    measured = losses.usable_rate(path) * PAYLOAD_SHARE * slot_ns / SECOND
    path.terms.light_bytes = min(path.terms.light_bytes + measured, measured)
    path.terms.was_full = False
    return measured


@kernel
def allow(
    cores: Records, path: Path, now_ns: int, packet_bytes: float, within_slot: bool
) -> tuple[int, int]:
    """Tell the first core what it may send now. Returns the gate's allowance, and the classes.

    `packet_bytes` is the mean size, for a link that counts packets. `within_slot` is for one whose
    capacity is stated, and is a further limit.
    """
    terms, allowance = path.terms, gate.allowance(path, now_ns)
    terms.paced = allowance <= 0
    classes, units = EVERY_CLASS, allowance * PAYLOAD_SHARE
    if terms.paced:
        classes, units = terms.light if terms.light_bytes > 0 else 0, terms.light_bytes
    if not cores[0].counts_bytes:
        units /= packet_bytes
    core_calls.allow(cores, classes, max(1, int(units)), within_slot)
    return allowance, classes


@kernel
def note_written(path: Path, now_ns: int, written: int, waiting: int, has_more: bool) -> int:
    """After sending, with some classes still `waiting`. Returns when to ask again for more."""
    terms = path.terms
    if terms.paced:
        terms.light_bytes -= written
    if not has_more:
        return NEVER
    due_ns = gate.due_ns(path)
    if due_ns > now_ns:
        gate.note_limited(path)
        terms.was_full = True
    return now_ns if waiting & terms.light and terms.light_bytes > 0 else max(now_ns, due_ns)


@kernel
def review(core: Core, path: Path, now_ns: int) -> None:
    """Every `REVIEW_NS`, tell the link's guard how each class is doing, and the core the path."""
    terms, guarded = path.terms, 0
    elapsed_ns, terms.reviewed_ns = max(1, now_ns - terms.reviewed_ns), now_ns
    for index in range(core.classes):
        own, settings = terms.classes[index], core.queues[index].settings
        totals = core.queues[index].totals
        cost = round((totals.received_bytes - own.received_bytes) * own.ratio)
        own.received_bytes, own.cost, own.account = totals.received_bytes, own.cost + cost, -1
        own.rate += min(1.0, elapsed_ns / _MEMORY_NS) * (cost * 1e9 / elapsed_ns - own.rate)
        if core.guard and settings.guarded and settings.deadline_ns < NEVER:
            own.account, guarded = guarded, guarded + 1
            promise = settings.deadline_ns, settings.max_missed
            guard.review(
                path, now_ns, own.account, *promise, totals.received, totals.missed, own.cost
            )
    guard.conclude(path, now_ns, guarded)

    terms.light = 0
    for index in range(core.classes):
        own = terms.classes[index]
        own.copies = own.spacing_ns = 0
        if own.account >= 0 and own.rate < _LIGHT_SHARE * losses.usable_rate(path):
            account = path.guard.accounts[own.account]
            own.copies, own.spacing_ns = account.copies, account.spacing_ns
            terms.light |= 1 << index
    core.path_ns = path.delays.least_trip_ns // 2 + delays.queue_ns(path)
    core.news_ns = _NEWS_NS + _NEWS_TRIPS * int(path.delays.trip_ns)
