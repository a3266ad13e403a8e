"""The budget guard: what each class gets whatever the policy says.

A class has an account for each figure that it is promised, and both start empty. While either is
*low*, down to a tenth of its cap, the packets that cannot wait are reserved for it. If that is not
enough and one runs *out*, the whole class is served first.

- *Violations.* It earns 90% of `budget` in each active slot, pays one for each violation, and is
  out below one. So a violation in a slot where the class was not served first is always paid from
  credit, and over any interval those number at most `0.9 * budget * active slots + credit_cap`.
- *Missed packets.* It earns 80% of `max_missed` for each packet received, and pays one for each
  missed. A slot can cost many, so it is judged as if it had already paid for all that are at risk.
"""

import math
from typing import NamedTuple

from gateway.core.picking import take_all, take_packets, take_within, wanted
from gateway.core.positions import arrived_before, place
from gateway.core.queues import charge, free_packets
from gateway.core.records import Core, Queue, Ring
from gateway.system.jit import inlined_kernel, kernel

# The rest of a limit is for credit that is carried in, and debt that is forgiven. A burst can also
# overdraw the account of missed packets, so that keeps more back.
_BUDGET_SHARE, _MISSED_SHARE = 0.9, 0.8
_SAVED_SLOTS = 1_000
_LEAST_CAP, _DEBT_CAPS = 2.0, 5
_LOW_SHARE = 0.1  # of the cap
_RISK_SAMPLES = 8


class Terms(NamedTuple):
    credit_gain: float
    credit_cap: float  # the allowance in the guard's promise
    debt_cap: float  # so that an outage is not held against the policy for long


def terms(budget: float) -> Terms:
    """The terms of a class's account."""
    cap = max(_LEAST_CAP, budget * _SAVED_SLOTS)
    return Terms(_BUDGET_SHARE * budget, cap, _DEBT_CAPS * cap)


@kernel
def settle(queue: Queue, active_slots: int, violations: int) -> None:
    """Update the account for slots that have ended."""
    settings = queue.settings
    if settings.budgeted:
        credit = queue.credit + active_slots * settings.credit_gain - violations
        queue.credit = min(max(credit, -settings.debt_cap), settings.credit_cap)


@inlined_kernel
def review(core: Core, ring: Ring, queue: Queue) -> None:
    """As a slot opens, pay for missed packets, and decide what help the class gets."""
    settings, totals = queue.settings, queue.totals
    earned = _MISSED_SHARE * settings.max_missed * (totals.received - queue.settled_received)
    credit = queue.missed_credit + earned - (totals.missed - queue.settled_missed)
    queue.settled_received, queue.settled_missed = totals.received, totals.missed
    if not settings.guarded:
        queue.first, queue.low, queue.due = False, False, 0
        return
    queue.due = arrived_before(ring, queue, _due_before_ns(core, queue))
    cap = max(_LEAST_CAP, settings.max_missed * _SAVED_SLOTS * queue.mean_arrivals)
    if queue.first:  # an outage's debt is capped, but what the policy ran up is repaid in full
        credit = max(credit, min(queue.missed_credit, -_DEBT_CAPS * cap))
    queue.missed_credit = credit = min(credit, cap)
    if credit < _low_mark(cap) + queue.packets + queue.behind + queue.mean_arrivals:
        credit -= _at_risk(core, ring, queue)
    queue.first = credit < 1 or (settings.budgeted and queue.credit < 1)
    queue.low = credit < _low_mark(cap) or (
        settings.budgeted and queue.credit < _low_mark(settings.credit_cap)
    )


@inlined_kernel
def _low_mark(cap: float) -> float:
    return 1 + _LOW_SHARE * cap


@inlined_kernel
def _at_risk(core: Core, ring: Ring, queue: Queue) -> float:
    """The packets that would overflow or be late, were the class served first only from the next
    slot. The queue is judged in a few stretches, each by its oldest packet and its last to leave.
    """
    risk = max(0.0, queue.mean_arrivals - free_packets(queue)) + queue.behind
    waiting = max(0, queue.packets - queue.overdue)
    for sample in range(_RISK_SAMPLES):
        start = queue.overdue + waiting * sample // _RISK_SAMPLES
        stop = queue.overdue + waiting * (sample + 1) // _RISK_SAMPLES
        if start < stop and stop > _in_time(core, ring, queue, start):
            risk += stop - start
    return float(risk)


@inlined_kernel
def _cannot_wait(core: Core, ring: Ring, queue: Queue) -> int:
    """How many packets must leave now, for the rest to be on time and a burst to fit."""
    due = arrived_before(ring, queue, _due_before_ns(core, queue))
    most = max(due, queue.peak_arrivals - free_packets(queue))
    for sample in range(_RISK_SAMPLES):
        start = due + (queue.packets - due) * sample // _RISK_SAMPLES
        stop = due + (queue.packets - due) * (sample + 1) // _RISK_SAMPLES
        if start < stop:
            most = max(most, stop - _in_time(core, ring, queue, start))
    return int(min(math.ceil(most), queue.packets))


@inlined_kernel
def _in_time(core: Core, ring: Ring, queue: Queue, position: int) -> float:
    """The packets that later slots could send, before the one at `position` would be missed."""
    slots = (ring[place(queue, position)].arrived_ns - _due_before_ns(core, queue)) // core.slot_ns
    packets_a_slot = max(1, core.capacity) * queue.packets / max(1, charge(queue, queue.units))
    return float(math.ceil((slots + 1) * packets_a_slot))


@inlined_kernel
def _due_before_ns(core: Core, queue: Queue) -> int:
    """A packet that arrived before this would be late, or have expired, in the next slot."""
    settings = queue.settings
    return int(core.slot_end_ns - min(settings.deadline_ns - core.path_ns, settings.expire_ns - 1))


@kernel
def accrue_share(core: Core, queue: Queue) -> None:
    """Add a slot's `min_share`. It builds up only while the class is waiting for it."""
    share = queue.settings.min_share * core.capacity
    queue.owed = min(queue.owed + share, charge(queue, queue.units)) if core.guard else 0.0


@kernel
def reserve(core: Core, ring: Ring, overruling: bool) -> None:
    """Plan each `min_share`, then what each guarded class is owed, in class order.

    When `overruling`, those above the last that is helped keep what the policy chose for them, so
    that the guard never puts one behind a lower one.
    """
    last = -1
    for index in range(core.classes):
        queue = core.queues[index]
        if queue.low and wanted(queue):
            last = index
        take_within(core, ring, queue, queue.owed + 1e-9)
    for index in range(last + 1):
        queue = core.queues[index]
        if queue.first:
            take_all(core, ring, queue)
        elif queue.low and wanted(queue):
            take_packets(core, ring, queue, _cannot_wait(core, ring, queue))
        if overruling and queue.settings.guarded and index < last:
            take_within(core, ring, queue, float(queue.plan.chosen - queue.plan.units))
