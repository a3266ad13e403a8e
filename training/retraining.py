"""Decides whether a policy learned from a recording should replace the one that was in service.

Nothing here needs torch, so a recording that leaves nothing to gain is dealt with in seconds.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from gateway.config import Config
from gateway.errors import GatewayError
from gateway.policy.loading import Policy, prepare
from gateway.system.terminal import percent
from gateway.traces.recording import read_recording
from training.evaluation.acceptance import (
    AS_GOOD,
    Baselines,
    clearly_over_budget,
    clearly_over_max_missed,
)
from training.evaluation.confidence import least_mean
from training.evaluation.scoring import Score, score
from training.recipe import make_recipe
from training.simulation.inputs import replaying

_LEAST_SLOTS = 1_000


@dataclass(frozen=True)
class Decision:
    accepted: bool
    reason: str


class Retraining:
    """The policy in service, and its record on the blocks that training will not see."""

    def __init__(self, config: Config, file: Path, seed: int) -> None:
        self._served = replaying(config, file)
        self.recording = read_recording(file)
        if (slots := len(self.recording.capacity)) < _LEAST_SLOTS:
            raise GatewayError(
                f"the recording has {slots:,} slots, too few to learn from and to judge on; "
                f"it needs {_LEAST_SLOTS:,}, and minutes of traffic are better"
            )
        self.recipe = make_recipe(self._served, seed)
        self.baselines = Baselines(self.recipe.task.config, self.recipe.test)
        self._policy = prepare(config, self.recording.policy)
        self.incumbent = replace(self.baselines.score(self._policy), name=self.incumbent_name)
        self._before = self._as_served(self._policy, self.incumbent)

    @property
    def incumbent_name(self) -> str:
        return f"{self.recording.policy.name} (in service)"

    def foregone(self) -> Decision | None:
        """The decision, if no candidate could change it."""
        if self._before.loss or self._broken_budget():
            return None
        if any(each.loss for each in self.baselines.rules.values()):
            return Decision(False, "the policy in service loses nothing, and keeps its budgets")
        return Decision(
            False, "the held-out blocks have no congestion, so they cannot tell policies apart"
        )

    def decide(self, candidate: Policy, unguarded: Score) -> Decision:
        """The candidate has to pass with no guard, and then win as both would really be served."""
        if faults := self.baselines.faults(unguarded):
            return Decision(False, f"the candidate does not pass: {faults[0].reason}")
        before, after = self._before, self._as_served(candidate, unguarded)
        change = f"loss goes from {before.loss:.3f} to {after.loss:.3f}"
        change += ", with the guard on" if self._served.guard else ""
        if broken := self._broken_budget():
            return Decision(True, f"the candidate keeps every budget, where {broken}; {change}")
        if least_mean(before.losses - AS_GOOD * after.losses) > 0:
            return Decision(True, f"{change}, which is a gain of over 5% with 95% confidence")
        return Decision(False, f"{change}, which is not a gain of over 5% with 95% confidence")

    def _as_served(self, policy: Policy, unguarded: Score) -> Score:
        return score(self._served, policy, self.recipe.test) if self._served.guard else unguarded

    def _broken_budget(self) -> str | None:
        """A promise that the policy in service breaks beyond doubt, guard and all."""
        for index, each in enumerate(self._before.classes):
            if clearly_over_budget(self._before, index):
                rate = percent(each.violation_rate)
                return f"the policy in service leaves {each.name} a violation rate of {rate}"
            if clearly_over_max_missed(self._before, index):
                share = percent(each.missed_fraction)
                return f"the policy in service has {share} of {each.name}'s packets late or dropped"
        return None
