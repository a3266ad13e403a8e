"""The state window that an actor sees (Eq. 3-8)."""

from gateway.core.positions import arrived_before, place
from gateway.core.queues import charge
from gateway.core.records import MAX_WINDOW, Core, Feature, Floats, Queue, Records, Ring
from gateway.system.jit import inlined_kernel, kernel


@inlined_kernel
def record(core: Core, ring: Ring, queue: Queue, now_ns: int) -> None:
    """Note a class's features as a slot opens. They are kept raw, so any policy can take over."""
    age_ns = now_ns - ring[place(queue, 0)].arrived_ns if queue.packets else 0
    due_before_ns = core.slot_end_ns - queue.settings.deadline_ns
    row = queue.history[core.slots % MAX_WINDOW]
    row[Feature.BACKLOG.value] = queue.packets + queue.behind
    row[Feature.VIOLATION.value] = queue.violated
    row[Feature.CAPACITY.value] = core.capacity
    behind = queue.behind_bytes if core.counts_bytes else queue.behind
    row[Feature.UNITS.value] = charge(queue, queue.units + behind)
    row[Feature.AGE.value] = age_ns / 1e6
    row[Feature.DUE.value] = arrived_before(ring, queue, due_before_ns)
    row[Feature.ARRIVALS.value] = queue.slot.offered


@kernel
def observe(core: Core, inputs: Records, state: Floats) -> None:
    """Eq. 3: fill `state` with the history that `inputs` names, scaled and clipped to [0, 1]."""
    for index in range(len(inputs)):
        each = inputs[index]
        row = core.queues[each.queue].history[(core.slots - 1 - each.lag) % MAX_WINDOW]
        state[index] = min(max(row[each.feature] / each.scale, 0.0), 1.0)
