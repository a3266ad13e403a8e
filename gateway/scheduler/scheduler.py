"""The scheduler for programs that have their own packet loop. The daemon is one of them."""

import functools
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gateway.config import Config
from gateway.config.changes import fixed_changes
from gateway.core import build, calls
from gateway.core.records import CORE, INPUT, Drop, Flags, Ints, Records, Rule
from gateway.errors import PolicyError
from gateway.policy.actor import Actor
from gateway.policy.loading import Policy, load_policy, resolve_policy
from gateway.scheduler.report import ClassReport, summarise

log = logging.getLogger(__name__)

_MAX_CAPACITY = 1e15
# A third overrun is one too many, unless some thousands of good slots came between.
_TOLERATED_OVERRUNS = 2.1
_OVERRUN_DECAY = 0.999


class Admission(NamedTuple):
    """What became of the arrivals that were not sent early.

    To keep a FIFO of payloads in step, append those that `kept` marks, then pop `evicted`.
    """

    received: int  # fewer than offered only under `block`: offer the others again later
    dropped: int
    evicted: int
    kept: Flags  # one for each received, valid until the next `admit`


_NONE = Admission(0, 0, 0, np.zeros(0, bool))


class Scheduler:
    """Decides how many packets each class sends. It sees sizes and times, never payloads.

    Classes go by their position in the configuration. Times are nanoseconds on any monotonic
    clock. Each slot, call `start_slot`, then `plan`, send, and `commit`; call `admit` whenever
    packets arrive. One thread drives it, and any thread may take a `snapshot` or a `report`.
    """

    def __init__(
        self,
        config: Config,
        policy: Policy | str | None = None,
        splits: bool = False,
        confirms: bool | Sequence[bool] = False,
        logged: bool = False,
    ) -> None:
        """With `splits`, plans may end in mid-packet: see `planned_part`. With `confirms`, packets
        are kept and judged until they are acknowledged. A `Log` needs it to be `logged`.
        """
        self.config, self._slot_ns = config, config.slot_ns
        self.cores, rings = build.allocate(config, 1, splits, confirms, logged)
        self.ring = rings[0]
        load_kernels(self.ring.dtype)
        queues = self.cores["queues"][0, : len(config.classes)]
        self._refused = queues["slot"]["refused"]
        self._packets, self._behind = queues["packets"], queues["behind"]
        self._planned_offset = queues["plan"]["offset"]
        self._left, self._withheld = self.cores["left"], self.cores["withheld"]
        self.slot_number, self.slot_end_ns = -1, 0  # counting those that were skipped
        self.has_backlog = False  # as the slot started
        self._counts = np.zeros(len(config.classes), np.int64)
        self._kept = np.zeros(0, bool)
        self.inference_ns: int | None = None  # processor time, if the actor ran in this slot
        self.fallbacks = 0
        self.deciding = False  # the actor is running
        self.use(load_policy(config) if policy is None else policy)

    @property
    def in_service(self) -> Policy:
        """`policy`, or the fallback rule if that has failed."""
        return Rule[self.config.fallback.upper()] if self.failure else self.policy

    def use(self, policy: Policy | str) -> None:
        """Change the policy, keeping queues and history. Call it just before `start_slot`.

        One that will not load or does not fit the site raises `PolicyError`, and changes nothing.
        """
        self.policy = resolve_policy(self.config, policy)
        self.failure: str | None = None
        self._overruns = 0.0
        self._engage()

    def fall_back(self, reason: str) -> None:
        """Put the `fallback` rule in the policy's place, until `use` is next called."""
        self.failure = reason
        self.fallbacks += 1
        self._engage()
        log.error("the fallback rule %s has taken over: %s", self.config.fallback, reason)

    def configure(self, config: Config) -> None:
        """Change deadlines, budgets, weights and the like, keeping queues and history."""
        if fixed := fixed_changes(self.config, config, scheduler_only=True):
            raise ValueError(f"a scheduler cannot change {', '.join(fixed)}")
        self.config = config
        build.configure(self.cores, config)
        if self.failure:
            self._engage()

    def start_slot(self, now_ns: int, capacity: float, allowance: float | None = None) -> list[int]:
        """End the current slot, and start one in which the link carries `capacity` units.

        The policy sees `capacity`, but may spend only the `allowance`, if one is given.
        Returns how many packets have expired from the head of each queue.
        """
        if not 0 <= capacity <= _MAX_CAPACITY:
            raise ValueError(f"capacity should be from 0 to {_MAX_CAPACITY:g}, not {capacity}")
        extra = 0 if allowance is None else round(allowance - capacity)
        self.has_backlog, self.slot_number, self.slot_end_ns = calls.start_slot(
            self.cores, self.ring, now_ns, float(capacity), extra, self._counts
        )
        self.inference_ns = None
        if self.has_backlog and self._actor:
            self.deciding = True
            try:
                self._decide(self._actor)
            except PolicyError as error:
                self.fall_back(f"policy {self._actor.name}: {error}")
            self.deciding = False
        expired: list[int] = self._counts.tolist()
        return expired

    def plan(self) -> list[int]:
        """How many packets each class should send now, from the head of its queue."""
        calls.make_plan(self.cores, self.ring, self._counts)
        quotas: list[int] = self._counts.tolist()
        return quotas

    def commit(self, sent: Sequence[int], now_ns: int) -> bool:
        """Record how much of the plan was sent.

        A class that sent less than its quota gets no more in this slot. If one did, this returns
        True: plan again, and its share goes to the others.
        """
        if len(sent) != len(self._counts):
            raise ValueError(f"expected a count for each of {len(self._counts)} classes")
        self._counts[:] = sent
        return calls.commit(self.cores, self.ring, self._counts, now_ns)

    def hold(self, index: int, held: bool = True) -> None:
        """Leave a class out of this slot's plans, or let one that was refused take part again."""
        if index < 0:
            raise IndexError("there is no class with that number")
        self._refused[index] = held

    def planned_part(self, index: int) -> int:
        """The bytes of the packet after a class's quota that should be gone once it is sent."""
        offset: int = self._planned_offset.item(index)
        return offset

    def slot_at(self, now_ns: int) -> int:
        """The number that the next slot will have, if it starts at `now_ns`."""
        return calls.slot_at(self.cores, now_ns)

    def passable(self, index: int, sizes: Sequence[int] | Ints, now_ns: int) -> int:
        """How many of these arrivals, from the first, `send_early` lets go at once."""
        return calls.passable(self.cores, index, np.ascontiguousarray(sizes, np.int64), now_ns)

    def admit(
        self,
        index: int,
        sizes: Sequence[int] | Ints,
        now_ns: int,
        passed: int = 0,
        more: bool = False,
    ) -> Admission:
        """Take in a class's arrivals, the first `passed` of which have been sent early.

        `more` says that others wait behind them, so a class that was blocking has not caught up.
        """
        sizes = np.ascontiguousarray(sizes, np.int64)
        if len(sizes) > len(self._kept):
            self._kept = np.zeros(2 * len(sizes), bool)
        received, dropped, evicted = calls.admit(
            self.cores, self.ring, index, sizes, now_ns, passed, more, self._kept
        )
        return Admission(received, dropped, evicted, self._kept[:received]) if received else _NONE

    def reject(self, index: int, reason: Drop, packets: int, size: int) -> None:
        """Count packets, of `size` bytes in all, that were dropped before they could be offered."""
        calls.reject(self.cores, index, reason.value, packets, size)

    def room(self, index: int) -> tuple[int, int]:
        """The packets and the bytes that a class's buffer can still take."""
        return calls.room(self.cores, index)

    def spend(self, units: int) -> None:
        """Take from the slot something that was sent outside any plan."""
        self._left -= units

    @property
    def left(self) -> int:
        """The units that may still be sent."""
        return int(self._left.item())

    @property
    def has_capacity(self) -> bool:
        """Whether any of the slot is left."""
        return bool(self._left.item() > 0)

    @property
    def is_spent(self) -> bool:
        """Whether none of the slot is left, whatever the link may yet allow."""
        return bool(self._left.item() + self._withheld.item() <= 0)

    @property
    def can_send_early(self) -> bool:
        """Whether `send_early` is on and the slot has capacity left."""
        return self.config.send_early and self.has_capacity

    @property
    def backlogs(self) -> list[int]:
        packets: list[int] = self._packets.tolist()
        return packets

    @property
    def is_empty(self) -> bool:
        return not any(self._packets.tolist()) and not any(self._behind.tolist())

    def end_slot(self) -> None:
        """End the current slot without starting another, so that a last report includes it."""
        calls.end_slot(self.cores, self.ring)

    def snapshot(self) -> Records:
        """A copy of the core's record, as it stood between two calls."""
        return np.frombuffer(self.cores.tobytes(), CORE)  # unlike `copy`, this holds the GIL

    def report(self) -> list[ClassReport]:
        """Each class's results so far."""
        return summarise(self.config, self.snapshot())

    def _engage(self) -> None:
        policy = self.in_service
        rule, self._actor = policy if isinstance(policy, Rule) else policy.rule, None
        build.set_rule(self.cores, rule)
        if isinstance(policy, Actor) and rule == Rule.ACTOR:
            self._actor = policy
            self._state = np.zeros((1, len(policy.inputs)), np.float32)

    def _decide(self, actor: Actor) -> None:
        # Processor time, so that a busy or suspended machine is not blamed on the policy.
        started_ns = time.thread_time_ns()
        calls.observe(self.cores, actor.inputs, self._state)
        action, metadata = actor.act(self._state), actor.metadata
        if not calls.weigh(self.cores, action, metadata.beta, metadata.by_claim):
            raise PolicyError("it answered with NaN or infinity")
        self.inference_ns = time.thread_time_ns() - started_ns
        if self.inference_ns <= self._slot_ns:
            self._overruns *= _OVERRUN_DECAY
        elif (overruns := self._overruns + 1) > _TOLERATED_OVERRUNS:
            raise PolicyError("it keeps taking longer than a slot to answer")
        else:
            self._overruns = overruns


@functools.cache
def load_kernels(packet: np.dtype[np.void]) -> None:
    """A kernel's first call loads or compiles it. Make those calls before any slot has to wait."""
    core, ring = np.zeros(1, CORE), np.zeros(1, packet)
    core["classes"] = core["slot_ns"] = 1
    counts, floats = np.zeros(1, np.int64), np.zeros((1, 1), np.float32)
    calls.start_slot(core, ring, 0, 0.0, 0, counts)
    calls.slot_at(core, 0)
    calls.room(core, 0)
    calls.observe(core, np.zeros(0, INPUT), floats)
    calls.weigh(core, floats, 1.0, False)
    calls.make_plan(core, ring, counts)
    calls.commit(core, ring, counts, 0)
    calls.passable(core, 0, counts, 0)
    calls.admit(core, ring, 0, counts, 0, 0, False, np.zeros(1, bool))
    calls.reject(core, 0, 0, 0, 0)
    calls.end_slot(core, ring)
