"""A batch of schedulers, stepped together so that one call of an actor serves them all."""

import math
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from gateway.config import Config
from gateway.config.schema import MOST_IN_MEMORY
from gateway.core import build, calls
from gateway.core.records import ARRIVAL, CORE, PACKET, Floats, Ints, Records, Rule
from gateway.errors import ConfigError, PolicyError
from gateway.policy.actor import Actor
from gateway.policy.loading import Policy, admission_of
from gateway.traces.arrivals import profiles
from gateway.uplink.pacing import pacer
from training.simulation import kernels, uplink_kernels
from training.simulation.conditions import Block
from training.simulation.paths import path_of
from training.simulation.ways import WayPlan

_BLOCK_SLOTS = 200
_BATCH_BYTES, _PATH_BATCH_BYTES = 256 << 20, 512 << 20
_FIRST_RING = 4_096  # packets


class Supply(Protocol):
    runs: int

    def draw(self, slots: int) -> Block: ...


def runs_that_fit(config: Config, slots: int) -> int:
    """How many runs of `slots` to simulate at once, so that long queues do not exhaust memory."""
    plan = _plan_ways(config)
    offered = [math.ceil(each.most * (slots + _BLOCK_SLOTS)) for each in profiles(config)]
    ring = 2 * int(np.minimum(_most_held(config, plan), offered).sum())  # rounded up to powers of 2
    size = ring * PACKET.itemsize + plan.bytes_a_run if plan else ring * ARRIVAL.itemsize
    return max(1, (_PATH_BATCH_BYTES if plan else _BATCH_BYTES) // (CORE.itemsize + size))


def _plan_ways(config: Config) -> WayPlan | None:
    path = path_of(config)
    return WayPlan(config, path) if path else None


def _most_held(config: Config, plan: WayPlan | None) -> Ints:
    """The packets of each class that a ring may have to hold: queued, and in flight."""
    buffers = np.array([each.buffer_packets for each in config.classes])
    return buffers + plan.most_flying if plan else buffers


class Simulator:
    """Runs that start from empty queues. Between calls, each has a slot open, awaiting a decision.

    Outcomes are `kernels.OUTCOME` records. A ring grows with its queue, so a buffer that only a
    disk could hold costs no more than the backlog that a run reaches.

    With an uplink whose path is known, packets are judged as they reach the receiver.
    """

    def __init__(self, config: Config, conditions: Supply) -> None:
        self.config = config
        plan = _plan_ways(config)
        self._buffers, self.ways = _most_held(config, plan), plan and plan.allocate(conditions.runs)
        self.cores, self._rings = self._allocate(
            conditions.runs, np.minimum(self._buffers, _FIRST_RING)
        )
        build.configure(self.cores, config)
        self._conditions = conditions
        self._rule = Rule.STRICT
        self._policy: Policy | None = None
        self._counts = np.zeros(len(config.classes), np.int64)
        self._block, self._row = conditions.draw(1), 0
        first = self._block.capacity[0], self._counts
        if self.ways:
            uplink_kernels.start(self.cores, self._rings, self.ways, *first)
        else:
            kernels.start(self.cores, self._rings, *first)

    def observe(self, inputs: Records) -> Floats:
        """Each run's state, laid out as `inputs` says."""
        states = np.empty((len(self.cores), len(inputs)), np.float32)
        calls.observe(self.cores, inputs, states)
        return states

    def give_credit(self, amount: float) -> None:
        """Put so much in each of the guard's accounts that could ever earn it, up to their caps."""
        queues = self.cores["queues"]
        queues["credit"] = amount * (queues["settings"]["credit_gain"] > 0)
        queues["missed_credit"] = amount * (queues["settings"]["max_missed"] > 0)

    def step(self, actions: Floats, beta: float, by_claim: bool = False) -> Records:
        """Play one slot with an action for each run. Returns outcomes by run and class."""
        if actions.shape not in [(len(self.cores), k * len(self._counts)) for k in (1, 2)]:
            raise ValueError(f"expected an action for each run and class, not {actions.shape}")
        self._use(Rule.ACTOR)
        actions = np.ascontiguousarray(actions, np.float32)
        if not calls.weigh(self.cores, actions, float(beta), by_claim):
            raise PolicyError("the policy answered with NaN or infinity")
        return self._advance(1)[0]

    def run(self, policy: Policy, slots: int) -> Records:
        """Play `slots` slots under a policy. Returns outcomes by slot, run and class."""
        if self.ways and policy is not self._policy:
            self._policy = policy
            self.admit(admission_of(policy))
        if (rule := policy if isinstance(policy, Rule) else policy.rule) != Rule.ACTOR:
            self._use(rule)
            return self._advance(slots)
        assert isinstance(policy, Actor)
        outcomes = self._blank(slots)
        for row in range(slots):
            actions = policy.act(self.observe(policy.inputs))
            outcomes[row] = self.step(actions, policy.metadata.beta, policy.metadata.by_claim)
        return outcomes

    def admit(self, weights: ArrayLike | None) -> None:
        """Set admission's weights, for all runs or for each, until `run` has another policy."""
        if self.ways and not self.ways.wires["is_stated"][0]:
            pacer.admit(self.ways.paths, weights)

    def _use(self, rule: Rule) -> None:
        if rule != self._rule:
            build.set_rule(self.cores, rule)
            self._rule = rule

    def _blank(self, slots: int) -> Records:
        return np.zeros((slots, len(self.cores), len(self._counts)), kernels.OUTCOME)

    def _advance(self, slots: int) -> Records:
        outcomes, done = self._blank(slots), 0
        while done < slots:
            if self._row == len(self._block.capacity) - 1:
                self._refill()
            count = min(slots - done, len(self._block.capacity) - 1 - self._row)
            rows = slice(self._row, self._row + count)
            stretch = (
                self._block.packets[rows],
                self._block.bytes[rows],
                self._block.capacity[1:][rows],
                outcomes[done : done + count],
                self._scratch,
            )
            if self.ways:
                uplink_kernels.advance(self.cores, self._rings, self.ways, *stretch)
            else:
                kernels.advance(self.cores, self._rings, *stretch)
            self._row += count
            done += count
        return outcomes

    def _refill(self) -> None:
        """Draw more conditions, keeping the open slot's as the first row."""
        pairs = zip(self._block, self._conditions.draw(_BLOCK_SLOTS), strict=True)
        self._block = Block._make(np.concatenate([old[-1:], new]) for old, new in pairs)
        self._row = 0
        self._make_room()
        most = self._block.packets.max()
        self._scratch = kernels.Scratch(
            self._counts, np.empty(most, np.int64), np.empty(most, bool)
        )

    def _allocate(self, runs: int, packets: Ints) -> tuple[Records, Records]:
        """Cores, and rings that hold so many packets of each class."""
        classes = [
            each.model_copy(update={"buffer_packets": count})
            for each, count in zip(self.config.classes, packets.tolist(), strict=True)
        ]
        config = self.config.model_copy(update={"classes": classes})
        cores, rings = build.allocate(config, runs, bool(config.uplink))
        if not self.ways:
            return cores, rings
        # Not by `build`, which would leave room for all that a daemon may have in flight.
        cores["queues"]["confirms"][:, : len(classes)] = True
        return cores, np.zeros(rings.shape, PACKET)

    def _make_room(self) -> None:
        """Lengthen any ring that the block's arrivals could overrun, were nothing sent."""
        queues = self.cores["queues"][:, : len(self._buffers)]
        bases, lengths = queues["base"][0], queues["mask"][0] + 1
        if (lengths >= self._buffers).all():
            return
        held = queues["packets"] + queues["flying"] + queues["gap"]
        needed = np.minimum(self._buffers, (held + self._block.packets.sum(0)).max(0))
        if (needed <= lengths).all():
            return
        if needed.max() > MOST_IN_MEMORY:
            raise ConfigError(
                f"class {self.config.names[needed.argmax()]!r}: its simulated queue grows past "
                f"{MOST_IN_MEMORY:,} packets, which only a gateway's disk holds; simulate fewer "
                "slots, or lower buffer_packets"
            )
        # A length is rounded up to a power of two, and so may be over the limit itself.
        wanted = np.minimum(np.maximum(needed, lengths), MOST_IN_MEMORY)
        cores, rings = self._allocate(len(self.cores), wanted)
        grown = cores["queues"][:, : len(lengths)]
        for old, length, new, mask in zip(
            bases, lengths, grown["base"][0], grown["mask"][0], strict=True
        ):
            # With the old ring repeated along the new, every packet is where its cursor says.
            for start in range(new, new + mask + 1, length):
                rings[:, start : start + length] = self._rings[:, old : old + length]
        for key in "base", "mask", "ring_packets":
            queues[key] = grown[key]
        self._rings = rings
