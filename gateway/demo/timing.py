"""What the uplink's demo plays, and what its alarms' times add up to. Seconds count from 0."""

import math
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from gateway.demo.path import Link

SIDES, CLASSES = ("gateway", "proxy"), ("alarm", "bulk")
ALARM_BYTES, BULK_BYTES, ALARMS_A_SECOND, DEADLINE_MS = 200, 1_200, 20, 300

_DEADLINE = DEADLINE_MS / 1_000


@dataclass(frozen=True)
class Plan:
    """Alarms alone, then beside an upload that would fill any link. Half way, the link goes."""

    seconds: float

    @property
    def upload_start(self) -> float:
        return min(5, self.seconds / 6)

    @property
    def link(self) -> Link:
        return Link(self.seconds / 2, self.seconds / 2 + self.upload_start)


class Arrival(NamedTuple):
    side: str
    name: str
    number: int
    time: float


@dataclass(frozen=True)
class Figures:
    """One side's. An alarm that never came is late, and makes a delay that counts it None."""

    link_used: float  # by payload, from the upload's start, while the link was up
    alarms: int
    delivered: int
    once_and_in_order: bool
    late: int  # of those that could have been on time
    late_catching_up: int  # the part of `late` from the outage until they were on time again
    lost_to_outage: int  # late, as the link was not back in time for them
    median_delay_ms: float | None  # of those that could have been on time
    worst_delay_ms: float | None
    recovery_seconds: float | None  # from the link's return; None if alarms stayed late


@dataclass
class Run:
    plan: Plan
    now: float = 0.0
    raised: list[float] = field(default_factory=list)  # each alarm goes to both sides at once
    _alarms: dict[str, list[Arrival]] = field(default_factory=lambda: defaultdict(list))
    _payload: dict[str, int] = field(default_factory=lambda: defaultdict(int))

    def note(self, now: float, raised: list[float], arrivals: list[Arrival]) -> None:
        self.now = now
        self.raised += raised
        for each in arrivals:
            if each.name == "alarm":
                self._alarms[each.side].append(each)
            if self.plan.upload_start <= each.time - self.plan.link.delay < self.plan.seconds:
                self._payload[each.side] += ALARM_BYTES if each.name == "alarm" else BULK_BYTES

    def delays(self, side: str) -> list[float]:
        """Of each alarm, from producer to consumer. Infinite for one that has not come."""
        delays = [math.inf] * len(self.raised)
        for each in reversed(self._alarms[side]):
            delays[each.number] = each.time - self.raised[each.number]
        return delays

    def is_doomed(self, raised: float) -> bool:
        """Whether the outage would make an alarm late, even if it left as the link came back."""
        link = self.plan.link
        return link.is_down(raised) and is_late(link.outage_end + link.delay - raised)

    def figures(self, side: str) -> Figures:
        plan, link = self.plan, self.plan.link
        alarms = list(zip(self.raised, self.delays(side), strict=True))
        doomed = [delay for raised, delay in alarms if self.is_doomed(raised)]
        others = sorted(delay for raised, delay in alarms if not self.is_doomed(raised))
        recovery = _recovery(alarms, link.outage_end)
        caught_up = link.outage_end + (math.inf if recovery is None else recovery)
        behind = [
            delay
            for raised, delay in alarms
            if link.outage_start <= raised < caught_up and not self.is_doomed(raised)
        ]
        numbers = [each.number for each in self._alarms[side]]
        up_seconds = plan.seconds - plan.upload_start - (link.outage_end - link.outage_start)
        return Figures(
            link_used=self._payload[side] / (up_seconds * link.bytes_a_second),
            alarms=len(alarms),
            delivered=len(set(numbers)),
            once_and_in_order=numbers == list(range(len(alarms))),
            late=sum(map(is_late, others)),
            late_catching_up=sum(map(is_late, behind)),
            lost_to_outage=sum(map(is_late, doomed)),
            median_delay_ms=_milliseconds(others[len(others) // 2] if others else math.inf),
            worst_delay_ms=_milliseconds(max(others, default=math.inf)),
            recovery_seconds=recovery,
        )

    def summary(self) -> dict[str, Any]:
        return {
            "seconds": self.plan.seconds,
            "deadline_ms": DEADLINE_MS,
            "upload_start": self.plan.upload_start,
            "link": asdict(self.plan.link),
            "gateway": asdict(self.figures("gateway")) | {"loss": self.plan.link.loss},
            "proxy": asdict(self.figures("proxy")) | {"loss": 0.0},
        }


def is_late(delay: float) -> bool:
    return delay > _DEADLINE


def _milliseconds(delay: float) -> float | None:
    return 1_000 * delay if delay < math.inf else None


def _recovery(alarms: list[tuple[float, float]], back: float) -> float | None:
    """Until the first alarm of a second's worth that are all on time, or of all that are left."""
    since = None
    for raised, delay in alarms:
        if since is not None and raised > since + 1:
            break
        if is_late(delay):
            since = None
        elif since is None and raised >= back:
            since = raised
    return None if since is None else since - back
