"""Actors that copy a rule, for sites where CSAC does not find its way to anything as good."""

import numpy as np
import torch
from torch import Tensor

from gateway.core.records import Rule
from gateway.policy.actor import Actor
from training.csac.networks import GaussianActor, Standardiser, allocate
from training.environment.batch import Environments
from training.environment.task import Task
from training.export import export
from training.simulation.simulator import runs_that_fit

_BETA = 8.0  # a rule often gives a class nothing, which a softer softmax cannot do
_STRICT_BETA = 50.0
_ROUNDS = 6
_ROUND_SLOTS = 400
_LEARNING_RATE = 3e-3
_GUIDE_WEIGHT = 0.1


def imitate(task: Task, rule: Rule, seed: int, name: str) -> Actor:
    """An actor that shares out a slot as `rule` would."""
    if rule == Rule.STRICT:
        task = Task(
            task.config, task.settings.model_copy(update={"beta": _STRICT_BETA, "by_claim": False})
        )
        actor = _in_class_order(task)
    else:
        task = Task(task.config, task.settings.model_copy(update={"beta": _BETA, "by_claim": True}))
        actor = _apprentice(task, rule, seed)
    return Actor(export(actor, task.metadata), name)


@torch.no_grad()
def _in_class_order(task: Task) -> GaussianActor:
    """Strict priority needs no learning: it is a constant action, falling from class to class."""
    classes, idle = len(task.config.classes), np.zeros((1, len(task.inputs)), np.float32)
    actor = GaussianActor(Standardiser(idle), classes, 1, torch.Generator())
    weight, bias = actor.body.layers[-1]
    weight.zero_()
    bias[0, 0, :classes] = torch.linspace(0.999, -0.999, classes).atanh()
    return actor


def _apprentice(task: Task, rule: Rule, seed: int) -> GaussianActor:
    """DAgger: the actor plays, the rule says what it would have done, and the actor fits that."""
    settings, generator = task.settings, torch.Generator().manual_seed(seed)
    count = min(settings.environments, runs_that_fit(task.config, settings.episode_slots))
    environments = Environments(task, count, seed)
    lessons = _gather(environments, rule, None)
    classes = len(task.config.classes)
    actor = GaussianActor(Standardiser(lessons[0].numpy()), classes, settings.width, generator)
    optimiser = torch.optim.Adam(actor.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0.02, settings.imitation_steps)
    for round_ in range(_ROUNDS):
        if round_:
            newer = _gather(environments, rule, actor)
            lessons = [torch.cat(pair) for pair in zip(lessons, newer, strict=True)]
        for _ in range(settings.imitation_steps // _ROUNDS):
            rows = torch.randint(len(lessons[0]), (settings.batch_size,), generator=generator)
            states, demands, given = (each[rows] for each in lessons)
            optimiser.zero_grad()
            imitation_loss(actor(states), demands, given).backward()
            optimiser.step()
            schedule.step()
    return actor


def imitation_loss(actions: Tensor, demands: Tensor, given: Tensor) -> Tensor:
    """The error in each class's allocation, as a share of what it could have had.

    That has no gradient for a class that is sent everything or next to nothing, so a weaker term
    draws each action towards one that would do: high, low, or by the log of the share between.
    """
    claims = torch.minimum(demands[:, :-1], demands[:, -1:]).clamp(min=1)
    shares = (given / claims).clamp(max=1)
    errors = (allocate(demands, actions, _BETA, by_claim=True) / claims - shares).abs()
    guides = torch.where(shares == 1, 0.8, (shares.log() / _BETA + 0.2).clamp(min=-0.9))
    return (errors + _GUIDE_WEIGHT * (actions - guides).square() * demands[:, :-1].sign()).mean()


@torch.no_grad()
def _gather(environments: Environments, rule: Rule, actor: GaussianActor | None) -> list[Tensor]:
    """States, demands and the rule's allocations, from slots in which there was a choice."""
    rows = []
    for slot in range(_ROUND_SLOTS):
        states, demands = environments.states, environments.demands
        contested = (demands[:, :-1].sum(1) > demands[:, -1]) & (demands[:, -1] > 0)
        contested[0] |= slot == 0  # so that a link which is never full still gives a lesson
        rows.append(
            [each[contested] for each in (states, demands, environments.simulator.consult(rule))]
        )
        level = np.zeros_like(demands[:, :-1])
        environments.step(actor(torch.from_numpy(states)).numpy() if actor else level)
    return [torch.from_numpy(np.concatenate(column)) for column in zip(*rows, strict=True)]
