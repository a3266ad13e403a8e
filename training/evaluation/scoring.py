"""Runs a policy through a trial, and adds up what happened."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from gateway.config import Config
from gateway.core.records import CORE, TOTALS, Records, Rule
from gateway.policy.loading import Policy, load_policy, policy_name
from gateway.report import ClassReport, summarise
from training.evaluation.confidence import Bounds, Spread
from training.evaluation.trial import Trial
from training.simulation.simulator import Simulator

EVERY_RULE: list[Rule] = [rule for rule in Rule if rule != Rule.ACTOR]

_STRETCH_SLOTS = 200  # outcomes are held for no longer than this


@dataclass(frozen=True)
class Score:
    """How one policy did. `loss` is weighted packets lost a slot."""

    name: str
    loss: float
    classes: list[ClassReport]
    bounds: list[Bounds]  # on each class's violation rate
    delay_counts: list[list[int]]  # of each class's packets, in the core's histogram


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
    on_outcomes: Callable[[Records], object] = lambda outcomes: None,
) -> Score:
    """Simulate `config` as it is, guard and all. `on_outcomes` is shown each stretch of slots."""
    total, slots = np.zeros(1, CORE), trial.shape(config)[1]
    spread = Spread(len(config.classes))
    for conditions in trial.batches(config):
        simulator = Simulator(config, conditions)
        for done in range(0, slots, _STRETCH_SLOTS):
            on_outcomes(simulator.run(policy, min(_STRETCH_SLOTS, slots - done)))
        _add(total, simulator.cores, slots)
        by_run = simulator.cores["queues"]["totals"][:, : len(config.classes)]
        spread.add(by_run["violation_slots"], by_run["active_slots"])
    classes = summarise(config, total)
    loss = sum(each.loss for each in classes)
    delays = total["queues"]["totals"]["delays"][0, : len(classes)].tolist()
    return Score(policy_name(policy), loss, classes, spread.bounds(), delays)


def as_json(result: Score) -> dict[str, Any]:
    classes = [
        asdict(each) | {"violation_rate_upper": bounds.upper}
        for each, bounds in zip(result.classes, result.bounds, strict=True)
    ]
    return {"name": result.name, "loss": result.loss, "classes": classes}


def _add(total: Records, cores: Records, slots: int) -> None:
    total["slots"] += slots * len(cores)  # their own count includes the one that is still open
    total["queues"]["packets"] += cores["queues"]["packets"].sum(0)
    for key in TOTALS.names or ():
        total["queues"]["totals"][key] += cores["queues"]["totals"][key].sum(0)
