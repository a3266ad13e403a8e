"""What a policy has to show before it is trusted, and whether any policy could."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.config import Config
from gateway.core.records import Rule
from gateway.errors import GatewayError
from gateway.policy.loading import Policy
from gateway.system.terminal import percent
from training.evaluation.confidence import least_mean
from training.evaluation.scoring import EVERY_RULE, Score, score
from training.evaluation.trial import Trial

AS_GOOD = 1.05  # losses within this ratio are called equal


@dataclass(frozen=True)
class Fault:
    reason: str
    excess: float  # in rate, beyond what was allowed


class Baselines:
    """The rules' scores on a trial, and the bar that a policy has to clear there."""

    def __init__(self, config: Config, trial: Trial) -> None:
        self.config, self.trial = config, trial
        self.rules = {rule: self.score(rule) for rule in EVERY_RULE}

    def score(self, policy: Policy) -> Score:
        return score(self.config, policy, self.trial)

    def faults(self, result: Score, share: float = 1.0) -> list[Fault]:
        """Why a score does not pass, if it is held to `share` of each budget."""
        return list(self._faults(result, share))

    @property
    def best_rule(self) -> Rule | None:
        """The one with the least loss, of those that pass. `strict` wins a tie."""
        passing = [rule for rule, result in self.rules.items() if not self.faults(result)]
        return min(
            passing, key=lambda rule: (self.rules[rule].loss, rule != Rule.STRICT), default=None
        )

    def _faults(self, result: Score, share: float) -> Iterator[Fault]:
        for each, bounds in zip(result.classes, result.bounds, strict=True):
            # No trial can bound a rate at zero, so one without a single violation has to do.
            if (
                each.budget is not None
                and each.violation_slots
                and bounds.upper > share * each.budget
            ):
                yield Fault(
                    f"{each.name}'s violation rate is {percent(each.violation_rate)}, and may be "
                    f"{percent(bounds.upper)}, against a budget of {percent(each.budget)}",
                    bounds.upper - share * each.budget,
                )
            if each.max_missed is not None and each.missed_fraction > (
                allowed := share * each.max_missed
            ):
                yield Fault(
                    f"{percent(each.missed_fraction)} of {each.name}'s packets are late or "
                    f"dropped, where {percent(allowed)} is allowed",
                    each.missed_fraction - allowed,
                )


def clearly_over_budget(result: Score, index: int) -> bool:
    """Whether a class's violation rate is above its `budget`, with 95% confidence."""
    each = result.classes[index]
    if each.budget is None or not each.violation_slots:
        return False
    return result.bounds[index].lower > each.budget


def clearly_over_max_missed(result: Score, index: int) -> bool:
    """Whether a class's missed fraction is above its `max_missed`, with 95% confidence."""
    if (allowed := result.classes[index].max_missed) is None:
        return False
    return least_mean(result.misses[:, index] - allowed * result.receipts[:, index]) > 0


def require_feasible(config: Config, trial: Trial) -> None:
    """Refuse a budget that its class cannot keep even when it has the link to itself."""
    hopeless = [
        line
        for each in config.classes
        if each.allowed_missed is not None
        for line in _obstacles(
            score(config.model_copy(update={"classes": [each]}), Rule.STRICT, trial)
        )
    ]
    if hopeless:
        advice = "Raise that limit or deadline_ms, or give the link more capacity"
        raise GatewayError("\n".join([*hopeless, advice]))


def _obstacles(alone: Score) -> Iterator[str]:
    (each,) = alone.classes
    if clearly_over_budget(alone, 0):
        yield (
            f"{each.name} cannot keep its budget of {percent(each.budget)}: even served "
            f"first, its violation rate is {percent(each.violation_rate)}"
        )
    if clearly_over_max_missed(alone, 0):
        overflow = each.drops["full"] + each.drops["evicted"]
        cause = ", most of them because its buffer is full" if 2 * overflow > each.missed else ""
        yield (
            f"{each.name} cannot keep its max_missed of {percent(each.max_missed)}: even served "
            f"first, {percent(each.missed_fraction)} of its packets are late or dropped{cause}"
        )
