"""The core's steps as `gateway.Scheduler` calls them: by class number, with arguments checked.

Each takes the core in an array, since passing numba a bare record costs twenty times as much.
"""

from gateway.core import picking, plan, queues, slot, state, waiting
from gateway.core.positions import place
from gateway.core.records import (
    MOST_FLYING,
    NEVER,
    Core,
    Flags,
    Floats,
    Ints,
    Queue,
    Records,
    Ring,
)
from gateway.system.jit import kernel


@kernel
def start_slot(
    cores: Records, ring: Ring, now_ns: int, capacity: float, extra: int, expired: Ints
) -> tuple[bool, int, int]:
    """Close one slot, and open the next with `extra` units more to spend than its capacity.

    Returns whether there is anything to decide, the slot's number, and when it ends.
    """
    core = cores[0]
    slot.close_slot(core, ring)
    slot.open_slot(core, ring, now_ns, capacity, expired)
    core.left += extra
    waiting = 0
    for index in range(core.classes):
        waiting += core.queues[index].packets
    return waiting > 0, core.slots + core.skipped_slots - 1, core.slot_end_ns


@kernel
def observe(cores: Records, inputs: Records, states: Floats) -> None:
    for run in range(len(cores)):
        state.observe(cores[run], inputs, states[run])


@kernel
def describe(cores: Records, demands: Floats) -> None:
    for run in range(len(cores)):
        waiting.describe(cores[run], demands[run])


@kernel
def weigh(cores: Records, actions: Floats, beta: float, by_claim: bool) -> bool:
    """Returns whether every action was finite."""
    finite = True
    for run in range(len(cores)):
        finite &= plan.weigh(cores[run], actions[run], beta, by_claim)
    return finite


@kernel
def make_plan(cores: Records, ring: Ring, quotas: Ints) -> None:
    plan.plan(cores[0], ring, quotas)


@kernel
def end_slot(cores: Records, ring: Ring) -> None:
    slot.close_slot(cores[0], ring)


@kernel
def passable(cores: Records, index: int, sizes: Ints, now_ns: int) -> int:
    """How many of these arrivals, from the first, `send_early` lets go at once."""
    core = cores[0]
    queue = _queue(core, index)
    left = core.left if now_ns < core.slot_end_ns else 0
    for other in range(core.classes):
        left -= core.queues[other].plan.units  # promised to a plan that is not yet committed
    most: int = min(len(sizes), MOST_FLYING - queue.flying) if queue.confirms else len(sizes)
    for count in range(most):
        if not queues.may_pass(core, queue, sizes[count], left):
            return count
        left -= queues.charge(queue, queues.cost(core, sizes[count]))
    return most


@kernel
def admit(
    cores: Records,
    ring: Ring,
    index: int,
    sizes: Ints,
    now_ns: int,
    passed: int,
    more: bool,
    kept: Flags,
) -> tuple[int, int, int]:
    """Count the first `passed` arrivals as sent, and offer the rest to the queue.

    Returns how many of the rest were received, how many of those were dropped on arrival, and how
    many packets were evicted.
    """
    core = cores[0]
    queue = _queue(core, index)
    least = 0
    for position in range(len(sizes)):
        least = min(least, sizes[position])
    if least < 0:
        raise ValueError("a packet's size cannot be negative")
    if passed and not 0 < passed <= passable(cores, index, sizes[:passed], now_ns):
        raise ValueError("more packets were sent early than `passable` allowed")
    if queue.packets and now_ns < ring[place(queue, queue.packets - 1)].arrived_ns:
        raise ValueError("time went backwards; use a monotonic clock")
    if queue.confirms:
        queues.send_through(core, ring, queue, sizes[:passed], now_ns)
    else:
        for position in range(passed):
            queues.pass_on(core, queue, 1, sizes[position])
    before = queue.packets + queue.behind
    received, evicted = queues.admit(core, ring, queue, sizes[passed:], now_ns, 0, kept)
    still_held = more and queue.held_ns != NEVER
    queues.hold_back(queue, passed + received < len(sizes) or still_held, now_ns)
    if evicted:  # the packets that were planned may be gone
        picking.withdraw(queue)
    return received, received - (queue.packets + queue.behind - before + evicted), evicted


@kernel
def reject(cores: Records, index: int, reason: int, packets: int, size: int) -> None:
    if packets < 0 or size < 0:
        raise ValueError("a count of packets or bytes cannot be negative")
    queues.reject(_queue(cores[0], index), reason, packets, size)


@kernel
def commit(cores: Records, ring: Ring, sent: Ints, now_ns: int) -> bool:
    core = cores[0]
    for index in range(core.classes):
        queue = core.queues[index]
        if not 0 <= sent[index] <= queue.plan.packets:
            raise ValueError("more packets were sent than the current plan allows")
        if sent[index] and now_ns < ring[place(queue, sent[index] - 1)].arrived_ns:
            raise ValueError("a packet cannot be sent before it arrived; use a monotonic clock")
    return slot.commit(core, ring, sent, now_ns)


@kernel
def allow(cores: Records, classes: int, units: int, within_slot: bool) -> None:
    core = cores[0]
    rest = core.left + core.withheld if within_slot else units
    core.left = min(rest, units)
    core.withheld = rest - core.left
    for index in range(core.classes):
        core.queues[index].paced = not classes >> index & 1


@kernel
def room(cores: Records, index: int) -> tuple[int, int]:
    queue = _queue(cores[0], index)
    packets, size = queues.held(queue)
    return queue.settings.buffer_packets - packets, queue.settings.buffer_bytes - size


@kernel
def slot_at(cores: Records, now_ns: int) -> int:
    core = cores[0]
    return int(core.slots + core.skipped_slots + slot.skipped_by(core, now_ns))


@kernel
def _queue(core: Core, index: int) -> Queue:
    if not 0 <= index < core.classes:
        raise IndexError("there is no class with that number")
    return core.queues[index]
