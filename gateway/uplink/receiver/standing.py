"""What a site has said of itself. It may be false, so it is bounded, and only ever shown.

Counts are kept as the gateway gave them, for its present run. So they go back to zero when it
restarts, just as its own metrics do, and are whole again soon after the receiver does.
"""

from typing import NamedTuple

from gateway.uplink.protocol import Counts, Figures, Setup

_SECOND = 1_000_000_000
# Each name is a new series at Prometheus, so a site gets only so many a day.
MOST_POLICIES, _DAY_NS = 32, 86_400 * _SECOND


class ClassStanding(NamedTuple):
    name: str
    counts: Counts
    allowed_missed: float | None
    budget: float | None


class Standing(NamedTuple):
    """Replaced whole, as other threads read it."""

    setup: Setup
    figures: Figures
    classes: list[ClassStanding]
    policy: str
    told_ns: int
    missed_ns: int | None  # when a class with a budget last missed a packet, in any run

    def uptime_seconds(self, now_ns: int) -> float:
        return self.figures.uptime_s + (now_ns - self.told_ns) / 1e9


class Noticeboard:
    """One site's."""

    def __init__(self) -> None:
        self.standing: Standing | None = None
        self._policies, self._day = set[str](), 0

    def post(self, names: list[str], setup: Setup, figures: Figures, now_ns: int) -> None:
        parts = zip(names, figures.classes, setup.limits, strict=True)
        classes = [ClassStanding(name, counts, *limits) for name, counts, limits in parts]
        missed_ns = self.standing.missed_ns if self.standing else None
        if any(each.counts.missed and each.allowed_missed is not None for each in classes):
            missed_ns = now_ns - figures.since_missed_s * _SECOND
        policy = self._label(setup.policy, now_ns)
        self.standing = Standing(setup, figures, classes, policy, now_ns, missed_ns)

    def _label(self, policy: str, now_ns: int) -> str:
        if (day := now_ns // _DAY_NS) != self._day:
            self._policies, self._day = set(), day
        if len(self._policies) < MOST_POLICIES:
            self._policies.add(policy)
        return policy if policy in self._policies else "(another)"
