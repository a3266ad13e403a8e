"""What a training run will do, worked out without torch, so that a hopeless one ends at once."""

from dataclasses import dataclass

from numpy.random import SeedSequence

from gateway.config import Config
from training.environment.task import Task
from training.evaluation.acceptance import require_feasible
from training.evaluation.trial import Trial
from training.settings import read_settings


@dataclass(frozen=True)
class Recipe:
    """Learning, validation and the final test each have traffic of their own."""

    task: Task
    seed: int
    learning_seed: int
    validation: Trial
    test: Trial


def make_recipe(config: Config, seed: int) -> Recipe:
    """Raises `GatewayError` if a budget cannot be kept by any policy."""
    settings = read_settings(config)
    task = Task(config, settings)
    learning, validating, testing = map(int, SeedSequence(seed).generate_state(3))
    validation = Trial(2 * settings.trial_runs, settings.trial_slots // 4, validating, "odd")
    test = Trial.held_out(task.config, settings.trial_runs, settings.trial_slots, testing)
    # Many runs over one stretch of recorded traffic would overstate the evidence.
    require_feasible(task.config, test if test.end_to_end else validation)
    return Recipe(task, seed, learning, validation, test)
