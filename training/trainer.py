"""From a site's configuration to a judged policy: learn, choose a checkpoint, test it."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field

import torch

from gateway.core.records import Rule
from gateway.policy.actor import Actor
from gateway.policy.loading import policy_name
from gateway.scheduler.report import ClassReport
from training.csac.loop import learn
from training.environment.task import Task
from training.evaluation.acceptance import Baselines
from training.evaluation.scoring import Score
from training.export import export, relabel
from training.imitation import imitate
from training.recipe import Recipe

# A checkpoint that only just passes on validation traffic may well fail on any other.
_SAFE_BUDGET_SHARE = 0.95
# Spending a whole budget has to save this share of the loss to be worth it.
_WORTH_A_BUDGET = 0.03
# So does departing from strict priority, which is the safest on traffic that nobody has seen.
_WORTH_A_RISK = 0.02
_CLOSE = 1.03


@dataclass(frozen=True)
class Checkpoint:
    """A deterministic actor, and how it did on validation traffic."""

    method: str  # "csac", or the rule that it copies
    step: int
    actor: Actor
    validation: Score
    rank: tuple[float, float]  # lower is better: budgets first, then loss
    temperature: float = 0.0
    multipliers: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Trained:
    """A policy, and how it and the rules did on a trial that played no part in training."""

    actor: Actor
    method: str
    score: Score
    baselines: Baselines
    curve: list[Checkpoint]


OnStep = Callable[[Checkpoint | None], object]


def train(recipe: Recipe, name: str = "learned", on_step: OnStep = lambda best: None) -> Trained:
    """Train a policy for a site. `on_step` is given the best so far, after every step."""
    task = recipe.task
    validation = Baselines(task.config, recipe.validation)
    with _one_thread():
        curve = _checkpoints(task, recipe.learning_seed, validation, name, on_step)
        best = min(reversed(curve), key=lambda each: each.rank)
        for rule in _teachers(task, validation, best):
            copy = imitate(task, rule, recipe.learning_seed, name)
            curve.append(_judge(validation, policy_name(rule), task.settings.steps, copy))
            best = min(best, curve[-1], key=lambda each: each.rank)
    test = Baselines(task.config, recipe.test)
    result = test.score(best.actor)
    scores = {"seed": recipe.seed, "method": best.method, "step": best.step} | _record(test, result)
    content = relabel(best.actor.content, best.actor.metadata.model_copy(update={"scores": scores}))
    return Trained(Actor(content, name), best.method, result, test, curve)


def _checkpoints(
    task: Task, seed: int, validation: Baselines, name: str, on_step: OnStep
) -> list[Checkpoint]:
    """Quality wanders as training goes on, so the last actor is not always the best."""
    steps, count = task.settings.steps, task.settings.checkpoints
    due = {max(1, steps * (index + 1) // count) for index in range(count)}
    curve: list[Checkpoint] = []
    for step, agent, multipliers in learn(task, seed):
        if step in due:
            # What is judged is the exported graph, run as the daemon will run it.
            actor = Actor(export(agent.actor, task.metadata), name)
            state = float(agent.temperature), multipliers.values.tolist()
            curve.append(_judge(validation, "csac", step, actor, *state))
        on_step(min(curve, key=lambda each: each.rank, default=None))
    return curve


def _judge(
    validation: Baselines,
    method: str,
    step: int,
    actor: Actor,
    temperature: float = 0.0,
    multipliers: list[float] | None = None,
) -> Checkpoint:
    result = validation.score(actor)
    excess = sum(each.excess for each in validation.faults(result, _SAFE_BUDGET_SHARE))
    spent = max(map(_spent, result.classes))
    risk = 0 if method == "strict" else _WORTH_A_RISK
    rank = excess, (result.loss + 1e-9) * (1 + _WORTH_A_BUDGET * spent + risk)
    return Checkpoint(method, step, actor, result, rank, temperature, multipliers or [])


def _spent(each: ClassReport) -> float:
    """The share of its budget that a class has used, by whichever figure is nearer its limit."""
    figures = (each.violation_rate, each.budget), (each.missed_fraction, each.max_missed)
    return max((figure / limit for figure, limit in figures if limit), default=0)


def _teachers(task: Task, validation: Baselines, best: Checkpoint) -> list[Rule]:
    """The rules worth copying: `strict`, which is free, and the best unless CSAC has matched it."""
    if not task.settings.imitation_steps:
        return []
    rule = validation.best_rule or Rule.STRICT
    matched = not best.rank[0] and best.validation.loss <= _CLOSE * validation.rules[rule].loss
    return [Rule.STRICT] if matched or rule == Rule.STRICT else [Rule.STRICT, rule]


def _record(test: Baselines, result: Score) -> dict[str, object]:
    return {
        "trial": asdict(test.trial),
        "passed": not test.faults(result),
        "loss": result.loss,
        "violation_rates": {each.name: each.violation_rate for each in result.classes},
        "missed_fractions": {each.name: each.missed_fraction for each in result.classes},
        "rules": {
            each.name: {"loss": each.loss, "passed": not test.faults(each)}
            for each in test.rules.values()
        },
    }


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Networks this small gain nothing from more, and sums would depend on how many there were."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
