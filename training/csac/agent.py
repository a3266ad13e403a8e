"""The networks together, and one gradient step on them."""

import copy
import math
from typing import NamedTuple

import torch
from torch import Tensor

from gateway.core.records import Floats
from training.csac import losses
from training.csac.multipliers import Rates
from training.csac.networks import Critics, GaussianActor, Standardiser
from training.environment.batch import Transitions
from training.environment.task import Task


class Estimates(NamedTuple):
    """The critics on one batch: their mean values, and their losses (Eq. 16 and 18)."""

    reward_value: float
    cost_values: list[float]
    reward_loss: float
    cost_loss: float


class Agent:
    """A learner for a task. `sample` holds states, which fix the scaling of its inputs."""

    def __init__(self, task: Task, sample: Floats, seed: int) -> None:
        self._settings = settings = task.settings
        self._entropy = settings.target_entropy * len(task.learned)
        self._generator = generator = torch.Generator().manual_seed(seed)
        self.actor = GaussianActor(Standardiser(sample), task, generator)
        self.critics = Critics(self.actor, task, generator)
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)
        # Learned as a logarithm, which keeps it above zero.
        self._log_temperature = torch.tensor(
            math.log(settings.initial_temperature), requires_grad=True
        )
        self._critic_weights: list[Tensor] = [*self.critics.parameters()]
        self._target_weights: list[Tensor] = [*self.targets.parameters()]
        self._actor_weights: list[Tensor] = [*self.actor.parameters(), self._log_temperature]
        self._critic_optimiser = torch.optim.Adam(self._critic_weights, fused=True)
        self._actor_optimiser = torch.optim.Adam(self._actor_weights, fused=True)
        self.set_learning_rate(settings.learning_rate)

    @property
    def temperature(self) -> Tensor:
        return self._log_temperature.detach().exp()

    def set_learning_rate(self, rate: float) -> None:
        self._critic_optimiser.param_groups[0]["lr"] = rate
        self._actor_optimiser.param_groups[0]["lr"] = rate * self._settings.actor_rate_share

    @torch.no_grad()
    def explore(self, states: Floats, steady: int) -> Floats:
        """A random action for each state (Eq. 9), but the deterministic one for the first few."""
        rows = torch.from_numpy(states)
        return torch.cat(
            [self.actor(rows[:steady]), self.actor.sample(rows[steady:], self._generator)[0]]
        ).numpy()

    def update(self, batch: Transitions, multipliers: Rates) -> None:
        """Lines 15 to 19 of Algorithm 1."""
        *_, reward_loss, cost_loss = self._assess(batch)
        _descend(self._critic_optimiser, reward_loss + cost_loss, self._critic_weights)
        states, demands = torch.from_numpy(batch.states), torch.from_numpy(batch.demands)
        self._update_actor(states, demands, torch.from_numpy(multipliers).float())
        self._track_critics()

    @torch.no_grad()
    def estimate(self, batch: Transitions) -> Estimates:
        """It leaves the random numbers as they were, so that looking changes nothing."""
        state = self._generator.get_state()
        rewards, costs, *errors = self._assess(batch)
        self._generator.set_state(state)
        return Estimates(float(rewards.mean()), costs.mean(-1).tolist(), *map(float, errors))

    def _assess(self, batch: Transitions) -> tuple[Tensor, ...]:
        """The reward and cost values of a batch, and then the loss of each."""
        states, demands, actions, rewards, costs, *after = map(torch.from_numpy, batch)
        values = self.critics(states, demands, actions)
        targets = self._targets_for(rewards, costs, *after)
        return *values, *map(losses.critic_loss, values, targets, strict=True)

    @torch.no_grad()
    def _targets_for(
        self, rewards: Tensor, costs: Tensor, states: Tensor, demands: Tensor
    ) -> tuple[Tensor, Tensor]:
        gamma = self._settings.gamma
        actions, log_probs = self.actor.sample(states, self._generator)
        reward_values, cost_values = self.targets(states, demands, actions)
        return (
            losses.reward_target(rewards, reward_values, log_probs, self.temperature, gamma),
            losses.cost_target(costs.T, cost_values, gamma),
        )

    def _update_actor(self, states: Tensor, demands: Tensor, multipliers: Tensor) -> None:
        """The actor and the temperature share no gradient, so one backward pass serves both."""
        actions, log_probs = self.actor.sample(states, self._generator)
        rewards, costs = self.critics(states, demands, actions)
        loss = losses.actor_loss(log_probs, rewards, costs, self.temperature, multipliers)
        loss += losses.temperature_loss(self._log_temperature.exp(), log_probs, self._entropy)
        _descend(self._actor_optimiser, loss, self._actor_weights)

    @torch.no_grad()
    def _track_critics(self) -> None:
        """Eq. 24: Polyak averaging."""
        for target, weight in zip(self._target_weights, self._critic_weights, strict=True):
            target.lerp_(weight, self._settings.tau)


def _descend(optimiser: torch.optim.Optimizer, loss: Tensor, weights: list[Tensor]) -> None:
    for weight, gradient in zip(weights, torch.autograd.grad(loss, weights), strict=True):
        weight.grad = gradient.contiguous()  # the fused optimiser assumes the weight's layout
    optimiser.step()
