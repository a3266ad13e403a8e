"""The actor and the critics. Each is given a generator, so torch's global one is never used."""

import math
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from gateway.core.records import Floats
from training.environment.task import Task

TWINS = 2  # the reward critics, which come first in the stack

_LOG_STD_RANGE = (-5.0, 1.0)
_LEAST_SPREAD = 0.05  # so that an input which barely moved in the warm-up is not blown up


class Standardiser(nn.Module):
    """Centres and scales each input, by the statistics of a sample of states."""

    def __init__(self, sample: Floats) -> None:
        super().__init__()
        states = torch.from_numpy(sample)
        self.centre = states.mean(0)
        self.gain = 1 / states.std(0, correction=0).clamp(min=_LEAST_SPREAD)

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.centre) * self.gain


class Stack(nn.Module):
    """`count` independent ReLU networks of one shape, run by one batched matmul a layer."""

    def __init__(self, count: int, sizes: list[int], generator: Generator) -> None:
        super().__init__()
        self.count = count
        self.layers: list[tuple[Tensor, Tensor]] = []
        for index, (fan_in, fan_out) in enumerate(pairwise(sizes)):
            bound = fan_in**-0.5
            weight, bias = (
                nn.Parameter(
                    torch.empty(count, rows, fan_out).uniform_(-bound, bound, generator=generator)
                )
                for rows in (fan_in, 1)
            )
            self.register_parameter(f"weight{index}", weight)
            self.register_parameter(f"bias{index}", bias)
            self.layers.append((weight, bias))

    def forward(self, inputs: Tensor) -> Tensor:
        """From [batch, inputs] to [network, batch, outputs]."""
        values = inputs.expand(self.count, -1, -1)
        for weight, bias in self.layers[:-1]:
            values = torch.baddbmm(bias, values, weight).relu_()
        weight, bias = self.layers[-1]
        return torch.baddbmm(bias, values, weight)


class GaussianActor(nn.Module):
    """Eq. 9: a Gaussian for each class, squashed by tanh."""

    def __init__(
        self, standardiser: Standardiser, classes: int, width: int, generator: Generator
    ) -> None:
        super().__init__()
        self.standardiser = standardiser
        self.classes = classes
        # The outputs are every class's mean, then every class's log standard deviation.
        self.body = Stack(1, [len(standardiser.centre), width, width, 2 * classes], generator)

    def forward(self, states: Tensor) -> Tensor:
        """The deterministic action, which is what an exported policy gives."""
        return torch.tanh(self._outputs(states)[:, : self.classes])

    def sample(self, states: Tensor, generator: Generator) -> tuple[Tensor, Tensor]:
        """An action for each state, and its log density."""
        means, log_stds = self._outputs(states).chunk(2, -1)
        noise = torch.randn(means.shape, generator=generator)
        return squash(means, log_stds.clamp(*_LOG_STD_RANGE), noise)

    def _outputs(self, states: Tensor) -> Tensor:
        outputs: Tensor = self.body(self.standardiser(states))
        return outputs.squeeze(0)


def squash(means: Tensor, log_stds: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Eq. 9: the action that standard normal `noise` gives, and its log density."""
    raw = means + log_stds.exp() * noise
    gaussian = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_stds
    # log(1 - tanh(x)^2), in a form that stays finite where tanh saturates.
    slope = 2 * (math.log(2) - raw - nn.functional.softplus(-2 * raw))
    return raw.tanh(), (gaussian - slope).sum(-1)


def allocate(demands: Tensor, actions: Tensor, beta: float, by_claim: bool) -> Tensor:
    """What each class would be sent if units could be split: Eq. 10-12, but differentiable.

    Each gets its weight times one level, or its backlog if that is less. Supposing that the classes
    which fill first are full gives a level that is never too high, so the true one is the highest.
    """
    waiting, capacity = demands[:, :-1], demands[:, -1:]
    weights = (beta * actions).exp()
    weights = weights * (torch.minimum(waiting, capacity) if by_claim else waiting.sign()) + 1e-9
    order = (waiting / weights.detach()).argsort(-1, descending=True)
    spare = capacity - waiting.sum(-1, keepdim=True) + waiting.gather(-1, order).cumsum(-1)
    level = (spare / weights.gather(-1, order).cumsum(-1)).amax(-1, keepdim=True)
    return torch.minimum(waiting, level * weights)


class Critics(nn.Module):
    """The twin reward critics, and a cost critic for each budget."""

    def __init__(self, actor: GaussianActor, task: Task, generator: Generator) -> None:
        super().__init__()
        self.standardiser = actor.standardiser
        self._settings, self._scales = task.settings, torch.from_numpy(task.unit_scales)
        views = 2 if task.settings.critic_sees == "allocation" else 1
        inputs, width = len(task.inputs) + views * actor.classes, task.settings.width
        self.body = Stack(TWINS + len(task.budgeted), [inputs, width, width, 1], generator)

    def forward(self, states: Tensor, demands: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Reward values and cost values, each by critic and then by row of the batch."""
        inputs = torch.cat([self.standardiser(states), *self._view(demands, actions)], -1)
        values = self.body(inputs).squeeze(-1)
        return values[:TWINS], values[TWINS:]

    def _view(self, demands: Tensor, actions: Tensor) -> list[Tensor]:
        """The action, or what it leaves in each queue, so no critic has to learn the mapper."""
        if self._settings.critic_sees == "action":
            return [actions]
        waiting = demands[:, :-1]
        left = waiting - allocate(demands, actions, self._settings.beta, self._settings.by_claim)
        return [left * (2 / waiting.clamp(min=1)), (left * (4 / self._scales)).clamp(max=8)]
