"""What a site has said of itself. It may be false, so it is bounded, and only ever shown.

Counts are kept as the gateway gave them, for its present run. So they go back to zero when it
restarts, just as its own metrics do, and are whole again soon after the receiver does.
"""

from typing import NamedTuple

from gateway.uplink.protocol import Counts, Figures, Hello, Setup

_SECOND = 1_000_000_000
_RECENT_MINUTES, _MINUTE_NS = 5, 60 * _SECOND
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
    # The last counts from each of the run's latest few minutes that had any, oldest first.
    earlier: dict[int, dict[str, Counts]]
    first: dict[str, Counts]  # that this receiver heard of the run

    def uptime_seconds(self, now_ns: int) -> float:
        return self.figures.uptime_s + (now_ns - self.told_ns) / 1e9

    def is_missing(self, now_ns: int) -> bool:
        """Whether a class is over `max_missed` in what has been told in the last few minutes."""
        since = now_ns // _MINUTE_NS - _RECENT_MINUTES
        before = next((each for at, each in reversed(self.earlier.items()) if at < since), {})
        if not before and (self.missed_ns is None or self.missed_ns // _MINUTE_NS < since):
            return False
        # With nothing that old, the run may have begun in those minutes, or long before.
        return any(map(self._is_over_since, [before] if before else [{}, self.first]))

    def _is_over_since(self, before: dict[str, Counts]) -> bool:
        for name, counts, allowed, _ in self.classes:
            received, missed = before[name][:2] if name in before else (0, 0)
            received, missed = counts.received - received, counts.missed - missed
            if allowed is not None and missed > allowed * received:
                return True
        return False


class Noticeboard:
    """One site's."""

    def __init__(self) -> None:
        self.standing: Standing | None = None
        self._policies, self._day, self._session = set[str](), 0, ""

    def post(self, hello: Hello, setup: Setup, figures: Figures, now_ns: int) -> None:
        parts = zip(hello.classes, figures.classes, setup.limits, strict=True)
        classes = [ClassStanding(name, counts, *limits) for name, counts, limits in parts]
        last = self.standing
        latest = {each.name: each.counts for each in classes}
        missed_ns, earlier, first = last.missed_ns if last else None, {}, latest
        if last and hello.session == self._session:
            earlier = dict(list(last.earlier.items())[-_RECENT_MINUTES - 2 :])
            first = last.first
        earlier[now_ns // _MINUTE_NS] = latest
        if any(each.counts.missed and each.allowed_missed is not None for each in classes):
            missed_ns = now_ns - figures.since_missed_s * _SECOND
        policy, self._session = self._label(setup.policy, now_ns), hello.session
        self.standing = Standing(setup, figures, classes, policy, now_ns, missed_ns, earlier, first)

    def _label(self, policy: str, now_ns: int) -> str:
        if (day := now_ns // _DAY_NS) != self._day:
            self._policies, self._day = set(), day
        if len(self._policies) < MOST_POLICIES:
            self._policies.add(policy)
        return policy if policy in self._policies else "(another)"
