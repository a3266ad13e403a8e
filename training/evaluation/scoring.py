"""Runs a policy through a trial, and adds up what happened."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.core.records import CORE, TOTALS, Ints, Records, Rule
from gateway.policy.loading import Policy, load_policy, policy_name, prepare
from gateway.scheduler.report import ClassReport, summarise
from gateway.traces.recording import read_recording
from training.evaluation.confidence import Bounds, Spread
from training.evaluation.trial import Trial
from training.simulation.simulator import Simulator

EVERY_RULE: list[Rule] = [rule for rule in Rule if rule != Rule.ACTOR]

_STRETCH_SLOTS = 200  # outcomes are held for no longer than this
_ENOUGH_SAMPLES = 16
_LEAST_SAMPLE_SLOTS = 200


@dataclass(frozen=True)
class Score:
    """How one policy did. `loss` is weighted packets lost a slot."""

    name: str
    loss: float
    classes: list[ClassReport]
    bounds: list[Bounds]  # on each class's violation rate
    delay_counts: list[list[int]]  # of each class's packets, in the core's histogram
    # By sample, so that two policies can be compared on the same stretches of traffic.
    losses: NDArray[np.float64] = field(compare=False)  # weighted packets
    misses: Ints = field(compare=False)  # each class's missed packets
    receipts: Ints = field(compare=False)  # and its received ones


def contenders(config: Config, names: list[str], recording: Path | None = None) -> list[Policy]:
    """The policies with these names; with none, the site's or recording's, then each other rule."""
    if names:
        return [load_policy(config, name) for name in names]
    own = prepare(config, read_recording(recording).policy) if recording else load_policy(config)
    return [own, *(rule for rule in EVERY_RULE if rule is not own)]


def score(
    config: Config,
    policy: Policy,
    trial: Trial,
    on_outcomes: Callable[[Records], object] = lambda outcomes: None,
) -> Score:
    """Simulate `config` as it is, guard and all. `on_outcomes` is shown each stretch of slots."""
    total, (runs, slots) = np.zeros(1, CORE), trial.shape(config)
    spread, losses, misses, receipts = Spread(len(config.classes)), [], [], []
    weights = [each.weight for each in config.classes]
    for conditions in trial.batches(config):
        simulator = Simulator(config, conditions)
        before = _counts(simulator)
        for length in _sample_lengths(runs, slots):
            for done in range(0, length, _STRETCH_SLOTS):
                on_outcomes(simulator.run(policy, min(_STRETCH_SLOTS, length - done)))
            violations, active, lost, missed, received = (now := _counts(simulator)) - before
            spread.add(violations, active)
            losses.append(lost @ weights)
            misses.append(missed)
            receipts.append(received)
            before = now
        _add(total, simulator.cores, slots)
    classes = summarise(config, total)
    loss = sum(each.loss for each in classes)
    delays = total["queues"]["totals"]["delays"][0, : len(classes)].tolist()
    samples = np.concatenate(losses), np.concatenate(misses), np.concatenate(receipts)
    return Score(policy_name(policy), loss, classes, spread.bounds(), delays, *samples)


def as_json(result: Score) -> dict[str, Any]:
    classes = [
        asdict(each) | {"violation_rate_upper": bounds.upper}
        for each, bounds in zip(result.classes, result.bounds, strict=True)
    ]
    return {"name": result.name, "loss": result.loss, "classes": classes}


def _sample_lengths(runs: int, slots: int) -> list[int]:
    """Each run is a sample. Too few are cut into long stretches, which are nearly independent."""
    count = max(1, min(math.ceil(_ENOUGH_SAMPLES / runs), slots // _LEAST_SAMPLE_SLOTS))
    return [(slots + index) // count for index in range(count)]


def _counts(simulator: Simulator) -> Ints:
    """Violations, active slots, and packets lost, missed and received so far, by run and class."""
    totals = simulator.cores["queues"]["totals"][:, : len(simulator.config.classes)]
    slots = totals["violation_slots"], totals["active_slots"]
    lost = totals["dropped"].sum(-1) + totals["deferred"]
    return np.stack([*slots, lost, totals["missed"], totals["received"]])


def _add(total: Records, cores: Records, slots: int) -> None:
    total["slots"] += slots * len(cores)  # their own count includes the one that is still open
    total["queues"]["packets"] += cores["queues"]["packets"].sum(0)
    waits = total["queues"]["waited_ns"]
    np.maximum(waits, cores["queues"]["waited_ns"].max(0), out=waits)
    for key in TOTALS.names or ():
        total["queues"]["totals"][key] += cores["queues"]["totals"][key].sum(0)
