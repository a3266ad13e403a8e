"""The budget guard: what each class gets whatever the policy says.

A class has an account for each figure that it is promised. Both start empty, and the class is
served first while either is short.

- *Violations.* It earns 80% of `budget` in each active slot, pays one for each violation, and is
  short below one. So a violation in a slot where the class was not served first is always paid from
  credit, and over any interval those number at most `0.8 * budget * active slots + credit_cap`.
- *Missed packets.* It earns 80% of `max_missed` for each packet received, and pays one for each
  missed. A slot can cost many, so it is short unless it could pay for all that are at risk.
"""

from typing import NamedTuple

from gateway.core.picking import take_all, take_within, wanted
from gateway.core.queues import charge, free_packets, place
from gateway.core.records import Core, Queue, Ring
from gateway.system.jit import inlined_kernel, kernel

# The rest of the budget is for violations that serving first cannot prevent.
_EARNED_SHARE = 0.8
_SAVED_SLOTS = 1_000
_LEAST_CAP, _DEBT_CAPS = 2.0, 5
_RISK_SAMPLES = 8


class Terms(NamedTuple):
    credit_gain: float
    credit_cap: float  # the allowance in the guard's promise
    debt_cap: float  # so that an outage is not held against the policy for long


def terms(budget: float) -> Terms:
    """The terms of a class's account."""
    cap = max(_LEAST_CAP, budget * _SAVED_SLOTS)
    return Terms(_EARNED_SHARE * budget, cap, _DEBT_CAPS * cap)


@kernel
def settle(queue: Queue, active_slots: int, violations: int) -> None:
    """Update the account for slots that have ended."""
    settings = queue.settings
    if settings.budgeted:
        credit = queue.credit + active_slots * settings.credit_gain - violations
        queue.credit = min(max(credit, -settings.debt_cap), settings.credit_cap)


@inlined_kernel
def review(core: Core, ring: Ring, queue: Queue) -> None:
    """As a slot opens, pay for missed packets, and decide whether the class is served first."""
    settings, totals = queue.settings, queue.totals
    earned = _EARNED_SHARE * settings.max_missed * (totals.received - queue.settled_received)
    credit = queue.missed_credit + earned - (totals.missed - queue.settled_missed)
    queue.settled_received, queue.settled_missed = totals.received, totals.missed
    if not settings.guarded:
        queue.first = False
        return
    cap = max(_LEAST_CAP, settings.max_missed * _SAVED_SLOTS * queue.mean_arrivals)
    if queue.first:  # an outage's debt is capped, but what the policy ran up is repaid in full
        credit = max(credit, min(queue.missed_credit, -_DEBT_CAPS * cap))
    queue.missed_credit = credit = min(credit, cap)
    queue.first = (settings.budgeted and queue.credit < 1) or (
        credit < 1 + queue.packets + queue.behind + queue.mean_arrivals
        and credit < 1 + _at_risk(core, ring, queue)
    )


@inlined_kernel
def _at_risk(core: Core, ring: Ring, queue: Queue) -> float:
    """The packets that would overflow or be late, were the class served first only from the next
    slot. The queue is judged in a few stretches, each by its oldest packet and its last to leave.
    """
    risk = max(0.0, queue.mean_arrivals - free_packets(queue)) + queue.behind
    waiting = max(0, queue.packets - queue.overdue)
    slots_a_packet = charge(queue, queue.units) / max(1, queue.packets) / max(1, core.capacity)
    for sample in range(_RISK_SAMPLES):
        start = queue.overdue + waiting * sample // _RISK_SAMPLES
        stop = queue.overdue + waiting * (sample + 1) // _RISK_SAMPLES
        if start < stop:
            leaves_ns = core.slot_end_ns + int((stop - 1) * slots_a_packet) * float(core.slot_ns)
            if (
                leaves_ns + core.path_ns - ring[place(queue, start)].arrived_ns
                > queue.settings.deadline_ns
            ):
                risk += stop - start
    return float(risk)


@kernel
def accrue_share(core: Core, queue: Queue) -> None:
    """Add a slot's `min_share`. It builds up only while the class is waiting for it."""
    share = queue.settings.min_share * core.capacity
    queue.owed = min(queue.owed + share, charge(queue, queue.units)) if core.guard else 0.0


@kernel
def reserve(core: Core, ring: Ring) -> None:
    """Plan each `min_share`, then each guarded class down to the last that is short of credit.

    Taking the guarded classes above it too means that the guard never puts one behind a lower one.
    """
    last = -1
    for index in range(core.classes):
        queue = core.queues[index]
        if queue.first and wanted(queue):
            last = index
        take_within(core, ring, queue, queue.owed + 1e-9)
    for index in range(last + 1):
        if core.queues[index].settings.guarded:
            take_all(core, ring, core.queues[index])
