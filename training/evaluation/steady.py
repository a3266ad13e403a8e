"""Sizes a trial so that it shows a site's steady state, with enough events to judge each budget."""

import math
from typing import NamedTuple

import numpy as np

from gateway.config import Config
from gateway.core.records import Rule
from gateway.traces.arrivals import profiles
from training.evaluation.confidence import Rates, packets_needed, slots_needed
from training.evaluation.trial import STRETCH_SLOTS, Trial, trace_slots
from training.simulation.conditions import Conditions, Part
from training.simulation.inputs import has_traced_traffic
from training.simulation.simulator import Simulator, runs_that_fit

_LEAST_SETTLE, _MOST_SETTLE = 800, 102_400
_LEAST_RUNS = 8
# From one stretch to the next, twice as long. A backlog that only wanders grows 1.4 times.
_SETTLED_GROWTH = 1.25
_MOST_STRETCHING = 4  # of a trial, for a rare class's sake
_LIGHT_SHARE = 0.02  # of all packets


class Horizon(NamedTuple):
    """How long a site takes to forget that its queues started empty."""

    settle: int
    shortfall: str = ""


def find_horizon(config: Config) -> Horizon:
    """Play `headroom`, which fills every buffer, until every class's backlog stops growing."""
    most = _MOST_SETTLE
    while most > _LEAST_SETTLE and runs_that_fit(config, 2 * most) < _LEAST_RUNS:
        most //= 2
    runs = min(2 * _LEAST_RUNS, runs_that_fit(config, most))
    conditions = Conditions(config, runs, 0, part="odd")
    conditions.scatter()
    simulator, played = Simulator(config, conditions), _LEAST_SETTLE // 2
    before, slack = _mean_backlogs(simulator, played), [1 + each.mean for each in profiles(config)]
    span = f"{most * config.slot_ms / 1000:,.0f} s, which is the longest that a run can settle"
    while ((now := _mean_backlogs(simulator, played)) > _SETTLED_GROWTH * before + slack).any():
        before, played = now, 2 * played
        if played >= most:
            return Horizon(most, f"the backlog was still growing after {span}")
    guarded = [each for each in config.classes if each.allowed_missed is not None]
    deadline = math.ceil(max((c.deadline_ms or 0 for c in guarded), default=0) / config.slot_ms)
    shortfall = f"a deadline is longer than {span}" if deadline > most else ""
    return Horizon(min(max(played, _LEAST_SETTLE, 2 * deadline), most), shortfall)


def steady_trial(
    config: Config, horizon: Horizon, runs: int, slots: int, seed: int, part: Part = "whole"
) -> Trial:
    """About `runs` x `slots` slots, or more for a rare class. Recorded traffic is played once."""
    total, slots = runs * slots, max(slots, horizon.settle // 2)
    if length := trace_slots(config, part):
        stretches = math.ceil(length / slots)
        playings = total // (length + stretches * horizon.settle)
        playings = 1 if has_traced_traffic(config) else max(1, playings)
        return Trial(stretches * playings, length // stretches, seed, part, *horizon)
    wanted = max((each for each in _slots_wanted(config) if each < math.inf), default=0)
    total = min(max(total, round(1.5 * wanted)), _MOST_STRETCHING * total)
    runs = max(_LEAST_RUNS, total // max(slots, horizon.settle))
    return Trial(runs, slots, seed, part, *horizon)


def asked_for(config: Config, episodes: int | None, slots: int | None, seed: int) -> Trial:
    """Episodes from empty queues; or else recorded traffic once through, or the steady state."""
    if episodes or slots:
        return Trial(episodes or 1_000, slots or 200, seed)
    if length := Conditions(config, 1, 0).traffic_slots:
        return Trial(1, length, seed)
    return steady_trial(config, find_horizon(config), 32, 5_000, seed)


def rare_classes(config: Config, trial: Trial) -> list[int]:
    """The budgeted classes that a trial cannot judge, and that cost the others next to nothing."""
    means, slots = [each.mean for each in profiles(config)], trial.sampling(config).period
    return [
        index
        for index, wanted in enumerate(_slots_wanted(config))
        if wanted > slots and means[index] <= _LIGHT_SHARE * sum(means)
    ]


def _slots_wanted(config: Config) -> list[float]:
    """For each class, about how many slots it takes to show that it keeps its budget."""
    return [
        max(
            slots_needed(each.budget) / -math.expm1(-mean),
            packets_needed(each.allowed_missed) / mean,
        )
        for each, profile in zip(config.classes, profiles(config), strict=True)
        for mean in [max(profile.mean, 1e-12)]
    ]


def _mean_backlogs(simulator: Simulator, slots: int) -> Rates:
    stretches = (simulator.run(Rule.HEADROOM, STRETCH_SLOTS) for _ in range(slots // STRETCH_SLOTS))
    return np.asarray(np.mean([each["backlog"].mean((0, 1)) for each in stretches], 0))
