"""Runs a policy through a trial, and adds up what happened."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gateway.config import Config
from gateway.core.records import CORE, TOTALS, Records, Rule
from gateway.policy.loading import Policy, load_policy, policy_name
from gateway.report import ClassReport, summarise
from training.evaluation.trial import Trial
from training.simulation.simulator import Simulator

EVERY_RULE = [rule for rule in Rule if rule != Rule.ACTOR]

_STRETCH_SLOTS = 200  # outcomes are held for no longer than this


@dataclass(frozen=True)
class Score:
    """How one policy did. `loss` is weighted packets lost a slot."""

    name: str
    loss: float
    classes: list[ClassReport]

    def excess(self, share: float = 1.0) -> float:
        """The violation rates beyond `share` of each budget, summed: 0 if all are kept."""
        return sum(
            max(0.0, each.violation_rate - share * each.budget)
            for each in self.classes
            if each.budget is not None
        )


def contenders(config: Config, names: list[str]) -> list[Policy]:
    """The policies with these names; with none, the site's own and then every other rule."""
    if names:
        return [load_policy(config, name) for name in names]
    own = load_policy(config)
    return [own, *(rule for rule in EVERY_RULE if rule is not own)]


def score(
    config: Config,
    policy: Policy,
    trial: Trial,
    on_slots: Callable[[int], object] = lambda slots: None,
) -> Score:
    """Simulate `config` as it is, guard and all. `on_slots` is told as slots are played."""
    total, slots = np.zeros(1, CORE), trial.shape(config)[1]
    for conditions in trial.batches(config):
        simulator = Simulator(config, conditions)
        for done in range(0, slots, _STRETCH_SLOTS):
            stretch = min(_STRETCH_SLOTS, slots - done)
            simulator.run(policy, stretch)
            on_slots(stretch * conditions.runs)
        _add(total, simulator.cores, slots)
    classes = summarise(config, total)
    return Score(policy_name(policy), sum(each.loss for each in classes), classes)


def _add(total: Records, cores: Records, slots: int) -> None:
    total["slots"] += slots * len(cores)  # their own count includes the one that is still open
    total["queues"]["packets"] += cores["queues"]["packets"].sum(0)
    for key in TOTALS.names or ():
        total["queues"]["totals"][key] += cores["queues"]["totals"][key].sum(0)
