"""The budget guard: what each class gets whatever the policy says.

Each budgeted class has an account, counted in violations. It starts empty, earns 80% of the budget
in each active slot, and pays one for each violation. While it holds less than one, the class is
served first.

So a violation in a slot where the class was not served first is always paid from credit, and over
any interval those number at most `0.8 * budget * active slots + credit_cap`.
"""

from typing import NamedTuple

from gateway.core.draft import take_all, take_within, wanted
from gateway.core.records import Core, Queue, Ring
from gateway.jit import kernel

# The rest of the budget is for violations that serving first cannot prevent.
_EARNED_SHARE = 0.8
_SAVED_SLOTS = 1_000


class Terms(NamedTuple):
    credit_gain: float
    credit_cap: float  # the allowance in the guard's promise
    debt_cap: float  # so that an outage is not held against the policy for long


def terms(budget: float) -> Terms:
    """The terms of a class's account."""
    cap = max(2.0, budget * _SAVED_SLOTS)
    return Terms(_EARNED_SHARE * budget, cap, 5 * cap)


@kernel
def settle(queue: Queue, active_slots: int, violations: int) -> None:
    """Update the account for slots that have ended."""
    settings = queue.settings
    if settings.budgeted:
        credit = queue.credit + active_slots * settings.credit_gain - violations
        queue.credit = min(max(credit, -settings.debt_cap), settings.credit_cap)


@kernel
def accrue_share(core: Core, queue: Queue) -> None:
    """Add a slot's `min_share`. It builds up only while the class is waiting for it."""
    share = queue.settings.min_share * core.capacity
    queue.owed = min(queue.owed + share, queue.units) if core.guard else 0.0


@kernel
def reserve(core: Core, ring: Ring) -> None:
    """Plan each `min_share`, then each budgeted class down to the last that is out of credit.

    Taking the budgeted classes above it too means that the guard never puts one behind a lower one.
    """
    last = -1
    for index in range(core.classes):
        queue = core.queues[index]
        if queue.settings.budgeted and queue.credit < 1 and wanted(queue):
            last = index
        take_within(core, ring, queue, queue.owed + 1e-9)
    for index in range(last + 1):
        if core.queues[index].settings.budgeted:
            take_all(core, ring, core.queues[index])
