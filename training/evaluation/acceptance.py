"""What a policy has to show before it is trusted, and whether any policy could."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.config import ClassConfig, Config
from gateway.core.records import Rule
from gateway.errors import GatewayError
from gateway.policy.loading import Policy
from gateway.system.terminal import percent
from training.evaluation.confidence import least_mean, packets_needed, slots_needed
from training.evaluation.scoring import EVERY_RULE, Score, score
from training.evaluation.trial import Trial

AS_GOOD = 1.02  # losses within this ratio are called equal
_LEAST_GROWTH = 0.001


@dataclass(frozen=True)
class Fault:
    reason: str
    excess: float  # in rate, beyond what was allowed


class Baselines:
    """The rules' scores on a trial, and the bar that a policy has to clear there."""

    def __init__(self, config: Config, trial: Trial) -> None:
        self.config, self.trial = config, trial
        self.rules = {rule: self.score(rule) for rule in EVERY_RULE}
        passing = [rule for rule, each in self.rules.items() if not self.faults(each)]
        self.best_rule = min(passing, key=self._rank, default=None)

    def score(self, policy: Policy) -> Score:
        return score(self.config, policy, self.trial)

    def faults(self, result: Score) -> list[Fault]:
        return faults(result, self.trial)

    def is_beaten_by(self, result: Score) -> bool:
        """Whether a score passes, and clearly loses less than any rule that does."""
        if self.faults(result) or self.best_rule is None:
            return not self.faults(result)
        best = self.rules[self.best_rule]
        is_less = best.loss > AS_GOOD * result.loss and least_mean(best.losses - result.losses) > 0
        return is_less and set(_unproven(result)) <= set(_unproven(best))

    def _rank(self, rule: Rule) -> tuple[int, float]:
        """Budgets that are shown to hold, then loss. `strict` is safest, so it wins a tie."""
        result, allowance = self.rules[rule], AS_GOOD if rule == Rule.STRICT else 1
        return len(_unproven(result)), (result.loss + 1e-12) / allowance


def faults(result: Score, trial: Trial, share: float = 1.0) -> list[Fault]:
    """Why a score does not pass, if it is held to `share` of each budget."""
    found = []
    for index, each in enumerate(result.classes):
        rate, upper = each.violation_rate, result.bounds[index].upper
        # Where there is no more evidence to be had, only the rate itself can be held against it.
        figure = rate if result.is_of_trace or _is_rare(result, index) or not rate else upper
        if each.budget is not None and figure > share * each.budget:
            reason = (
                f"{each.name}'s violation rate is {percent(rate)}, and may be {percent(upper)}, "
                f"against a budget of {percent(each.budget)}"
            )
            found.append(Fault(reason, figure - share * each.budget))
        if each.max_missed is None:
            continue
        allowed, growth = share * each.max_missed, result.growth[index] / max(1, each.received)
        if each.missed_fraction > allowed:
            reason = (
                f"{percent(each.missed_fraction)} of {each.name}'s packets are late or dropped, "
                f"where {percent(allowed)} is allowed"
            )
            found.append(Fault(reason, each.missed_fraction - allowed))
        elif trial.shortfall and growth > max(allowed, _LEAST_GROWTH):
            reason = f"{percent(growth)} of {each.name}'s packets only add to its backlog"
            found.append(Fault(reason, growth - allowed))
    return found


def doubts(result: Score, trial: Trial) -> Iterator[str]:
    """What a trial was too short to show. Nothing can show a limit of zero."""
    if trial.shortfall:
        yield f"{trial.shortfall}, so losses and delays may yet be worse"
    for index, each in enumerate(result.classes):
        upper, packets = result.bounds[index].upper, each.received / result.playings
        is_unproven = index in _unproven(result) and each.violation_rate <= (each.budget or 0)
        if is_unproven and not result.is_of_trace:
            yield (
                f"{each.name} is too rare to judge: in {each.active_slots / result.playings:,.0f} "
                f"active slots, its violation rate could be anything up to {percent(upper)}"
            )
        elif is_unproven:
            yield (
                f"the trace is too short to judge {each.name}: its violation rate is "
                f"{percent(each.violation_rate)} here, and may be {percent(upper)} elsewhere"
            )
        elif each.max_missed and packets < packets_needed(each.max_missed):
            yield (
                f"{each.name} is too rare to judge: it had {packets:,.0f} packets, where its "
                f"max_missed takes {packets_needed(each.max_missed):,.0f}"
            )


def _unproven(result: Score) -> list[int]:
    """The classes whose violation rate may be over their `budget`."""
    pairs = enumerate(zip(result.classes, result.bounds, strict=True))
    return [index for index, (each, bounds) in pairs if each.budget and bounds.upper > each.budget]


def _is_rare(result: Score, index: int) -> bool:
    each = result.classes[index]
    return each.active_slots / result.playings < slots_needed(each.budget)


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
    """Refuse a budget that its class cannot keep even when it is served first."""
    hopeless = [
        line
        for each in config.classes
        if each.allowed_missed is not None
        for line in _obstacles(score(_with_first(config, each), Rule.STRICT, trial))
    ]
    if hopeless:
        advice = "Raise that limit or deadline_ms, or give the link more capacity"
        if any(each.min_share for each in config.classes):
            advice += ", or lower another class's min_share"
        raise GatewayError("\n".join([*hopeless, advice]))


def _with_first(config: Config, first: ClassConfig) -> Config:
    """The others lose their budgets, but keep their `min_share` and their part of any trace."""
    unpromised = {"budget": None, "max_missed": None}
    others = [each.model_copy(update=unpromised) for each in config.classes if each is not first]
    return config.model_copy(update={"classes": [first, *others]})


def _obstacles(best: Score) -> Iterator[str]:
    each = best.classes[0]
    if clearly_over_budget(best, 0):
        yield (
            f"{each.name} cannot keep its budget of {percent(each.budget)}: even served "
            f"first, its violation rate is {percent(each.violation_rate)}"
        )
    if clearly_over_max_missed(best, 0):
        overflow = each.drops["full"] + each.drops["evicted"]
        cause = ", most of them because its buffer is full" if 2 * overflow > each.missed else ""
        yield (
            f"{each.name} cannot keep its max_missed of {percent(each.max_missed)}: even served "
            f"first, {percent(each.missed_fraction)} of its packets are late or dropped{cause}"
        )
