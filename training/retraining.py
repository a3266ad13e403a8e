"""Decides whether a policy learned from a recording should replace the one that was in service.

Nothing here needs torch, so a recording that leaves nothing to gain is dealt with in seconds.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from gateway.config import Config
from gateway.errors import GatewayError
from gateway.policy.loading import prepare
from gateway.system.terminal import percent
from gateway.traces.recording import read_recording
from training.evaluation.acceptance import clearly_over_budget, clearly_over_max_missed
from training.evaluation.confidence import least_mean
from training.evaluation.scoring import Score
from training.recipe import make_recipe
from training.simulation.inputs import replaying
from training.simulation.outages import find_outages

_LEAST_SLOTS = 1_000
_WORTH_A_SWAP = 1.05


@dataclass(frozen=True)
class Decision:
    accepted: bool
    reason: str


class Retraining:
    """The policy in service, and its record on the blocks that training will not see."""

    def __init__(self, config: Config, file: Path, seed: int) -> None:
        replay = replaying(config, file)
        self.recording = read_recording(file)
        if not self.recording.capacity.any():
            raise GatewayError("the link was down for the whole recording; record once it is back")
        lost = sum(each.stop - each.start for each in find_outages(replay))
        if (slots := len(self.recording.capacity) - lost) < _LEAST_SLOTS:
            raise GatewayError(
                f"the recording has {slots:,} slots{' outside its outages' * bool(lost)}, too few "
                f"to learn from and to judge on; it needs {_LEAST_SLOTS:,}, and minutes of traffic "
                "are better"
            )
        self.recipe = make_recipe(replay, seed)
        self.baselines = self.recipe.baselines
        served = self.baselines.score(prepare(config, self.recording.policy))
        self.incumbent = replace(served, name=f"{self.recording.policy.name} (in service)")

    def foregone(self) -> Decision | None:
        """The decision, if no candidate could change it."""
        if self.incumbent.loss or self._broken_budget():
            return None
        if any(each.loss for each in self.baselines.rules.values()):
            return Decision(False, "the policy in service loses nothing, and keeps its budgets")
        return Decision(
            False, "the held-out blocks have no congestion, so they cannot tell policies apart"
        )

    def decide(self, candidate: Score) -> Decision:
        """The candidate has to pass, and then beat the policy in service."""
        if faults := self.baselines.faults(candidate):
            return Decision(False, f"the candidate does not pass: {faults[0].reason}")
        change = f"loss goes from {self.incumbent.loss:.3f} to {candidate.loss:.3f}"
        if broken := self._broken_budget():
            return Decision(True, f"the candidate keeps every budget, where {broken}; {change}")
        if least_mean(self.incumbent.losses - _WORTH_A_SWAP * candidate.losses) > 0:
            return Decision(True, f"{change}, which is a gain of over 5% with 95% confidence")
        return Decision(False, f"{change}, which is not a gain of over 5% with 95% confidence")

    def _broken_budget(self) -> str | None:
        """A promise that the policy in service breaks beyond doubt, guard and all."""
        for index, each in enumerate(self.incumbent.classes):
            if clearly_over_budget(self.incumbent, index):
                rate = percent(each.violation_rate)
                return f"the policy in service leaves {each.name} a violation rate of {rate}"
            if clearly_over_max_missed(self.incumbent, index):
                share = percent(each.missed_fraction)
                return f"the policy in service has {share} of {each.name}'s packets late or dropped"
        return None
