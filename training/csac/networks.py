"""The actor and the critics. Each is given a generator, so torch's global one is never used."""

import math
from itertools import pairwise

import torch
from torch import Generator, Tensor, nn

from gateway.core.records import Floats
from training.csac import allocation
from training.environment.task import Task

TWINS = 2  # the reward critics, which come first in the stack

_LOG_STD_RANGE, _FIRST_LOG_STD = (-5.0, 1.0), -1.0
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
    """Eq. 9: a Gaussian for each number that is learned, squashed by tanh."""

    def __init__(self, standardiser: Standardiser, task: Task, generator: Generator) -> None:
        super().__init__()
        self.standardiser, self.numbers = standardiser, len(task.learned)
        # The outputs are every number's mean, then every number's log standard deviation.
        width = task.settings.width
        self.body = Stack(1, [len(task.inputs), width, width, 2 * self.numbers], generator)
        if task.shares_waiting:  # start from the rule that an action of zeros is
            weight, bias = (each.detach() for each in self.body.layers[-1])
            weight.zero_()
            bias[..., : self.numbers], bias[..., self.numbers :] = 0, _FIRST_LOG_STD

    def forward(self, states: Tensor) -> Tensor:
        """The deterministic action, which is what an exported policy gives."""
        return torch.tanh(self.means(states))

    def means(self, states: Tensor) -> Tensor:
        """That, before it is squashed."""
        return self._outputs(states)[:, : self.numbers]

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


class Critics(nn.Module):
    """The twin reward critics, and a cost critic with an output for each constraint."""

    def __init__(self, actor: GaussianActor, task: Task, generator: Generator) -> None:
        super().__init__()
        self.standardiser, self._task = actor.standardiser, task
        self._scales = torch.from_numpy(task.unit_scales)
        self._usual = torch.from_numpy(task.mean_units).clamp(min=1)
        self._fixed = torch.from_numpy(task.fixed).nan_to_num()
        self._places = torch.eye(len(task.fixed))[task.learned]
        sees_action = task.settings.critic_sees == "action"
        view = len(task.learned) if sees_action else 3 * len(task.config.classes)
        width, self._costs = task.settings.width, len(task.constraints)
        sizes = [len(task.inputs) + view, width, width, max(1, self._costs)]
        self.body = Stack(TWINS + bool(self._costs), sizes, generator)

    def forward(self, states: Tensor, demands: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Reward values by twin, and cost values by constraint; then by row of the batch."""
        inputs = torch.cat([self.standardiser(states), *self._view(demands, actions)], -1)
        values = self.body(inputs)
        return values[:TWINS, :, 0], values[-1, :, : self._costs].T

    def _view(self, demands: Tensor, actions: Tensor) -> list[Tensor]:
        """The action, or what it leaves in each queue, so no critic has to learn the mapper.

        That is shown three ways: against the buffer, close to overflowing, and as packets due.
        """
        settings = self._task.settings
        if settings.critic_sees == "action":
            return [actions]
        if self._task.shares_waiting:
            whole = torch.addmm(self._fixed, actions, self._places)
            left = allocation.after_waiting(demands, whole, settings.beta)
        else:
            left = allocation.after_sending(demands, actions, settings.beta, settings.by_claim)
        near = 0.25 * self._usual + 0.05 * self._scales
        return [
            (left * (4 / self._scales)).clamp(max=8) - 2,
            ((left - (self._scales - self._usual)) / near + 1.5).clamp(0, 8),
            ((left - demands[:, 0] + demands[:, 1]) * (2 / self._usual)).clamp(0, 8),
        ]
