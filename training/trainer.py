"""From a site's configuration to a judged policy: learn, choose a checkpoint, trim it, test it."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import torch

from gateway.policy.actor import Actor
from gateway.scheduler.report import ClassReport
from training.admission.stage import WORTHWHILE, add_admission
from training.csac.agent import Estimates
from training.csac.loop import learn
from training.csac.networks import GaussianActor
from training.evaluation.acceptance import Baselines, doubts, faults
from training.evaluation.scoring import Score, score
from training.export import Trim, export, export_rule, relabel
from training.recipe import Recipe
from training.trimming import trims

# A checkpoint that only just passes on validation traffic may well fail on any other.
_SAFE_BUDGET_SHARE = 0.95
# Spending a whole budget has to save this share of the loss to be worth it.
_WORTH_A_BUDGET = 0.02


class Progress(NamedTuple):
    """The learner, as it was after a step."""

    step: int
    temperature: float
    multipliers: list[float]
    estimates: Estimates


@dataclass(frozen=True)
class Checkpoint:
    """A deterministic actor, and how it did on validation traffic."""

    network: GaussianActor
    progress: Progress
    is_trimmed: bool
    actor: Actor
    validation: Score
    rank: tuple[float, float]  # lower is better: budgets first, then loss


@dataclass(frozen=True)
class Trained:
    """A policy, and how it and the rules did on a trial that played no part in training."""

    actor: Actor
    method: str  # "csac", or the rule that it names
    score: Score
    learned: Score | None  # the best checkpoint's, unless a rule left nothing to learn
    admission_gain: float  # in bytes carried, as a share; 0 if it has no admission
    baselines: Baselines
    curve: list[Checkpoint]

    @property
    def only_names_a_rule(self) -> bool:
        return self.method != "csac" and not self.admission_gain


OnStep = Callable[[Checkpoint | None], object]


def train(recipe: Recipe, name: str = "learned", on_step: OnStep = lambda best: None) -> Trained:
    """The best policy to be had for a site: a learned one, or else a file that names a rule.

    `on_step` is given the best checkpoint so far, after every step and round of trimming.
    """
    test, curve, learned = recipe.baselines, [], None
    rule = test.best_rule if recipe.task.settings.rules_compete else None
    if rule is None or test.rules[rule].loss:
        with _one_thread():
            curve = _checkpoints(recipe, name, on_step)
        actor, step = _best(curve).actor, _best(curve).progress.step
        result = learned = test.score(actor)
    if rule is not None and not (learned and test.is_beaten_by(learned)):
        actor, step = Actor(export_rule(test.config, rule), name), 0
        result = replace(test.rules[rule], name=name)
    actor, result, gain = _with_admission(recipe, actor, result)
    method = actor.metadata.rule or "csac"
    scores = {"seed": recipe.seed, "method": method, "step": step} | _record(test, result)
    content = relabel(actor.content, actor.metadata.model_copy(update={"scores": scores}))
    return Trained(Actor(content, name), method, result, learned, gain, test, curve)


def _with_admission(recipe: Recipe, actor: Actor, plain: Score) -> tuple[Actor, Score, float]:
    """Admission is kept only if it also pays on the blocks that it was not learned from."""
    test = recipe.baselines
    if (admitting := add_admission(test.config, recipe.learning_seed, actor)) is not actor:
        result = test.score(admitting)
        if not test.faults(result) and result.carried >= WORTHWHILE * plain.carried:
            return admitting, result, result.carried / plain.carried - 1
    return actor, plain, 0.0


def _checkpoints(recipe: Recipe, name: str, on_step: OnStep) -> list[Checkpoint]:
    """Quality wanders as training goes on, so the best actor is trimmed, and not the last."""
    task, seed, settings = recipe.task, recipe.learning_seed, recipe.task.settings
    steps, count = settings.steps, settings.checkpoints
    due = {max(1, steps * (index + 1) // count) for index in range(count)}
    curve: list[Checkpoint] = []
    for step, agent, multipliers, replay in learn(task, seed):
        if step in due:
            estimates = agent.estimate(replay.spread())
            state = Progress(step, float(agent.temperature), multipliers.values.tolist(), estimates)
            curve.append(_judge(recipe, name, copy.deepcopy(agent.actor), state))
        on_step(_best(curve) if curve else None)
    best = _best(curve)
    for round_, trim in enumerate(trims(best.network, task, seed), 1):
        if round_ == task.trim_rounds:
            curve.append(_judge(recipe, name, best.network, best.progress, trim))
        on_step(_best(curve))
    return curve


def _best(curve: list[Checkpoint]) -> Checkpoint:
    return min(reversed(curve), key=lambda each: each.rank)


def _judge(
    recipe: Recipe, name: str, network: GaussianActor, progress: Progress, trim: Trim | None = None
) -> Checkpoint:
    """What is judged is the exported graph, run as the daemon will run it."""
    actor = Actor(export(network, recipe.task, trim), name)
    result = score(recipe.baselines.config, actor, recipe.validation)
    excess = sum(each.excess for each in faults(result, recipe.validation, _SAFE_BUDGET_SHARE))
    rank = excess, (result.loss + 1e-9) * (1 + _WORTH_A_BUDGET * max(map(_spent, result.classes)))
    return Checkpoint(network, progress, trim is not None, actor, result, rank)


def _spent(each: ClassReport) -> float:
    """The share of its budget that a class has used, by whichever figure is nearer its limit."""
    figures = (each.violation_rate, each.budget), (each.missed_fraction, each.max_missed)
    return max((figure / limit for figure, limit in figures if limit), default=0)


def _record(test: Baselines, result: Score) -> dict[str, object]:
    return {
        "trial": asdict(test.trial),
        "passed": not test.faults(result),
        "doubts": list(doubts(result, test.trial)),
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
