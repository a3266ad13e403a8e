"""What a training run will do, worked out without torch, so that a hopeless one ends at once."""

from dataclasses import dataclass

from numpy.random import SeedSequence

from gateway.config import Config
from gateway.traces.arrivals import require_traffic
from training.environment.task import Task
from training.evaluation.acceptance import Baselines, require_feasible
from training.evaluation.steady import find_horizon, rare_classes, steady_trial
from training.evaluation.trial import Trial
from training.settings import read_settings
from training.simulation.inputs import simulated


@dataclass(frozen=True)
class Recipe:
    """Learning, validation and the final test each have traffic of their own."""

    task: Task
    seed: int
    learning_seed: int
    validation: Trial
    baselines: Baselines  # on the final test, with the site as the daemon would run it


def make_recipe(config: Config, seed: int) -> Recipe:
    """Raises `GatewayError` if a budget cannot be kept by any policy."""
    settings = read_settings(config)
    require_traffic(config, every_class=True)
    served = simulated(config, guard=True)
    learning, validating, testing = map(int, SeedSequence(seed).generate_state(3))
    horizon, runs, slots = find_horizon(served), settings.trial_runs, settings.trial_slots
    validation = steady_trial(served, horizon, runs, slots // 2, validating, "odd")
    test = steady_trial(served, horizon, runs, slots, testing, "even")
    baselines = Baselines(served, test)
    if baselines.best_rule is None:
        require_feasible(served, test)
    settle = horizon.settle if settings.action == "waiting" else 0
    task = Task(config, settings, settle, rare_classes(served, test))
    return Recipe(task, seed, learning, validation, baselines)
