"""From a site's configuration to a scored policy: learn, choose a checkpoint, test it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass

import torch
from numpy.random import SeedSequence

from gateway.config import Config
from gateway.policy.actor import Actor
from training.csac.loop import learn
from training.environment.task import Task
from training.evaluation.scoring import EVERY_RULE, Score, score
from training.evaluation.trial import Trial
from training.export import export, relabel
from training.settings import read_settings

# A checkpoint that only just keeps a budget on validation traffic may well miss it on any other.
_SAFE_BUDGET_SHARE = 0.8


@dataclass(frozen=True)
class Checkpoint:
    """The deterministic actor after `step` steps, and how it did on validation traffic."""

    step: int
    actor: Actor
    validation: Score

    @property
    def rank(self) -> tuple[float, float]:
        """Lower is better: budgets first, then loss."""
        return self.validation.excess(_SAFE_BUDGET_SHARE), self.validation.loss


@dataclass(frozen=True)
class Trained:
    """A policy file, and how it and the rules did on a trial that played no part in training."""

    content: bytes
    trial: Trial
    policy: Score
    rules: list[Score]


OnStep = Callable[[Checkpoint | None], object]


def train(
    config: Config, seed: int, name: str = "learned", on_step: OnStep = lambda best: None
) -> Trained:
    """Train a policy for a site. `on_step` is given the best so far, after every step."""
    settings = read_settings(config)
    task = Task(config, settings)
    learning_seed, validation_seed, test_seed = map(int, SeedSequence(seed).generate_state(3))
    slots = settings.episode_slots
    validation = Trial(settings.validation_episodes, slots, validation_seed, scattered=True)
    test = Trial(settings.test_episodes, slots, test_seed)
    with _one_thread():
        best = _best_checkpoint(task, learning_seed, validation, name, on_step)
    policy, *rules = (score(task.config, each, test) for each in (best.actor, *EVERY_RULE))
    scores = {
        "seed": seed,
        "step": best.step,
        "trial": asdict(test),
        "loss": policy.loss,
        "violation_rates": {each.name: each.violation_rate for each in policy.classes},
        "missed_fractions": {each.name: each.missed_fraction for each in policy.classes},
        "rules": {rule.name: {"loss": rule.loss, "kept": not rule.excess()} for rule in rules},
    }
    content = relabel(best.actor.content, task.metadata.model_copy(update={"scores": scores}))
    return Trained(content, test, policy, rules)


def _best_checkpoint(
    task: Task, seed: int, validation: Trial, name: str, on_step: OnStep
) -> Checkpoint:
    """Quality wanders as training goes on, so the last actor is seldom the best."""
    steps, count = task.settings.steps, task.settings.checkpoints
    due = {max(1, steps * (index + 1) // count) for index in range(count)}
    best = None
    for learner in learn(task, seed):
        if learner.step in due:
            # What is judged is the exported graph, run as the daemon will run it.
            actor = Actor(export(learner.agent.actor, task.metadata), name)
            latest = Checkpoint(learner.step, actor, score(task.config, actor, validation))
            if best is None or latest.rank <= best.rank:
                best = latest
        on_step(best)
    assert best is not None  # the last step is always due
    return best


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Networks this small gain nothing from more, and sums would depend on how many there were."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
