"""What a policy has to show before it is trusted, and whether any policy could."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.config import Config
from gateway.core.records import Rule
from gateway.errors import GatewayError
from gateway.policy.loading import Policy
from gateway.terminal import percent
from training.evaluation.scoring import EVERY_RULE, Score, score
from training.evaluation.trial import Trial

AS_GOOD = 1.05  # losses within this ratio are called equal


@dataclass(frozen=True)
class Fault:
    reason: str
    excess: float  # in rate, beyond what was allowed


class Standard:
    """The rules' scores on a trial, and the bar that a policy has to clear there."""

    def __init__(self, config: Config, trial: Trial) -> None:
        self.config, self.trial = config, trial
        self.rules = {rule: self.score(rule) for rule in EVERY_RULE}

    def score(self, policy: Policy) -> Score:
        return score(self.config, policy, self.trial)

    def missable(self, index: int, share: float = 1.0) -> float:
        """The missed fraction that a class is allowed: twice its budget, or `strict`'s own."""
        strict = self.rules[Rule.STRICT].classes[index]
        return max(2 * share * (strict.budget or 0), strict.missed_fraction)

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
        for index, (each, bounds) in enumerate(zip(result.classes, result.bounds, strict=True)):
            if each.budget is None:
                continue
            # No trial can bound a rate at zero, so one without a single violation has to do.
            if each.violation_slots and bounds.upper > share * each.budget:
                yield Fault(
                    f"{each.name}'s violation rate is {percent(each.violation_rate)}, and may be "
                    f"{percent(bounds.upper)}, against a budget of {percent(each.budget)}",
                    bounds.upper - share * each.budget,
                )
            if each.missed_fraction > (allowed := self.missable(index, share)):
                yield Fault(
                    f"{percent(each.missed_fraction)} of {each.name}'s packets are late or "
                    f"dropped, where {percent(allowed)} is allowed",
                    each.missed_fraction - allowed,
                )


def require_feasible(config: Config, trial: Trial) -> None:
    """Refuse a budget that its class misses even when it has the link to itself."""
    hopeless = []
    for each in config.classes:
        if each.budget is not None:
            alone = score(config.model_copy(update={"classes": [each]}), Rule.STRICT, trial)
            if alone.bounds[0].lower > each.budget and alone.classes[0].violation_slots:
                hopeless.append(
                    f"{each.name} cannot keep its budget of {percent(each.budget)}: even served "
                    f"first, its violation rate is {percent(alone.classes[0].violation_rate)}"
                )
    if hopeless:
        advice = "Raise budget or deadline_ms, or give the link more capacity"
        raise GatewayError("\n".join([*hopeless, advice]))
