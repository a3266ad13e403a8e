"""Decides how many packets each class sends. Planning dequeues nothing and spends nothing."""

import math

from gateway.core import guard, picking, rules, waiting
from gateway.core.queues import charge
from gateway.core.records import NEVER, Core, Floats, Ints, Ring, Rule
from gateway.system.jit import kernel


@kernel
def weigh(core: Core, action: Floats, beta: float, by_claim: bool) -> bool:
    """Eq. 10-11: set the weights from an actor's answer. False if that is not all numbers.

    These are the softmax's numerators. The mapper masks the empty classes and normalises.
    With `by_claim`, each is multiplied by what its class could use of this slot, so that an action
    means the same to a sparse class as to a heavy one. An action with two numbers for each class
    is `waiting`'s.
    """
    for index in range(len(action)):
        if not math.isfinite(action[index]):
            return False
    core.shares_waiting = len(action) > core.classes
    for index in range(core.classes):
        queue, sharpened = core.queues[index], beta * _clipped(action[index])
        if core.shares_waiting:
            waiting.weigh(core, index, sharpened, _clipped(action[core.classes + index]))
        else:
            claim = max(1, min(charge(queue, queue.units), core.capacity)) if by_claim else 1
            core.shares[index].weight = claim * math.exp(sharpened)
    return True


@kernel
def _clipped(number: float) -> float:
    return min(max(number, -1.0), 1.0)


@kernel
def plan(core: Core, ring: Ring, quotas: Ints) -> None:
    """Fill `quotas` with the packets that each class should send now.

    The policy's plan stands if it gives every class what the guard would. If not, the guard goes
    first and the policy shares out the rest.
    """
    picking.clear(core)
    if core.guard:
        guard.reserve(core, ring, False)
    for index in range(core.classes):
        part = core.queues[index].plan
        part.guaranteed, part.chosen = part.units, NEVER

    picking.clear(core)
    _apply_policy(core, ring)
    overruled = False
    for index in range(core.classes):
        part = core.queues[index].plan
        part.chosen, part.forced = part.units, False
        overruled |= part.chosen < part.guaranteed

    if overruled:
        picking.clear(core)
        guard.reserve(core, ring, True)
        for index in range(core.classes):
            part = core.queues[index].plan
            part.forced = part.chosen < part.units
        _apply_policy(core, ring)
    for index in range(core.classes):
        quotas[index] = core.queues[index].plan.packets


@kernel
def _apply_policy(core: Core, ring: Ring) -> None:
    if core.unplanned <= 0:
        return
    backlog = 0
    for index in range(core.classes):
        backlog += picking.wanted(core.queues[index])
    if backlog <= core.unplanned or core.rule == Rule.STRICT:
        rules.strict(core, ring)
    elif core.rule == Rule.EDF:
        rules.edf(core, ring)
    elif core.rule == Rule.DRR:
        rules.drr(core, ring)
    elif core.rule == Rule.HEADROOM:
        rules.headroom(core, ring)
    elif core.shares_waiting:
        waiting.share_out(core, ring)
    else:
        for index in range(core.classes):
            if core.rule == Rule.STATIC:
                core.shares[index].weight = index + 1
            elif core.rule == Rule.DYNAMIC:
                core.shares[index].weight = picking.wanted(core.queues[index])
        rules.by_weight(core, ring)
