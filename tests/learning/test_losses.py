import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from training.csac import losses
from training.csac.multipliers import Multipliers, next_multipliers
from training.csac.networks import Stack, squash
from training.settings import Settings


def test_critic_loss_sums_each_critics_mean_squared_residual():
    loss = losses.critic_loss(tensor([[1.0, 2.0], [3.0, 0.0]]), tensor([2.0, 4.0]))
    assert loss == (1 + 4) / 2 + (1 + 16) / 2


def test_reward_target_takes_the_lesser_twin_and_adds_entropy():
    twins = tensor([[4.0, 1.0], [2.0, 3.0]])
    target = losses.reward_target(tensor([1.0, -1.0]), twins, tensor([-2.0, 4.0]), tensor(0.5), 0.9)
    assert target.tolist() == pytest.approx([1 + 0.9 * (2 + 1), -1 + 0.9 * (1 - 2)])


def test_cost_target_keeps_budgets_apart():
    costs, values = tensor([[1.0, 0.0], [0.0, 0.0]]), tensor([[2.0, 4.0], [6.0, 0.0]])
    assert losses.cost_target(costs, values, 0.5).tolist() == [[2, 2], [3, 0]]


def test_actor_loss_prices_each_budget():
    rewards, costs = tensor([[4.0, 1.0], [2.0, 3.0]]), tensor([[1.0, 0.0], [0.5, 2.0]])
    loss = losses.actor_loss(tensor([-2.0, 4.0]), rewards, costs, tensor(0.5), tensor([3.0, 10.0]))
    assert loss == ((-1 + 3 + 5 - 2) + (2 + 0 + 20 - 1)) / 2


def test_actor_loss_with_no_budget_is_plain_sac():
    rewards, none = tensor([[4.0, 1.0], [2.0, 3.0]]), torch.zeros(0, 2)
    loss = losses.actor_loss(tensor([-2.0, 4.0]), rewards, none, tensor(0.5), torch.zeros(0))
    assert loss == ((-1 - 2) + (2 - 1)) / 2


@pytest.mark.parametrize(("log_probs", "gradient"), [([4.0, 6.0], -2), ([0.0, 2.0], 2)])
def test_temperature_rises_only_while_entropy_is_below_target(log_probs, gradient):
    temperature, log_probs = tensor(0.25, requires_grad=True), tensor(log_probs, requires_grad=True)
    loss = losses.temperature_loss(temperature, log_probs, -3)
    loss.backward()
    assert (loss.item(), temperature.grad.item()) == (0.25 * gradient, gradient)
    assert log_probs.grad is None


@pytest.mark.parametrize(
    ("value", "rate", "target", "expected"),
    [
        (2, 0.015, 0.01, 2 * math.exp(0.05)),
        (2, 0.01, 0.01, 2),
        (2, 0, 0.01, 2 * math.exp(-0.1)),
        (2, 0.9, 0.01, 2 * math.exp(0.1)),  # the error is clipped
        (2, 0.001, 0, 2 * math.exp(0.1)),  # a budget of zero
        (4.9, 0.9, 0.01, 5),  # Eq. 22
    ],
)
def test_multiplier_follows_the_relative_error(value, rate, target, expected):
    arrays = (np.array([each], float) for each in (value, rate, target))
    assert next_multipliers(*arrays, step=0.1, cap=5) == pytest.approx([expected])


def test_a_sparse_class_cannot_hide_among_idle_slots():
    multipliers = Multipliers(np.array([0.1, 0.1]), Settings())
    costs, active = np.zeros((100, 2), np.float32), np.ones((100, 2), np.float32)
    costs[0], active[2:, 0] = 1, 0
    multipliers.update(costs, active)
    assert multipliers.rates == pytest.approx([0.5, 0.01])
    assert multipliers.values[0] > Settings().initial_multiplier > multipliers.values[1]


def test_squashed_density_agrees_with_torchs_own():
    generator = torch.Generator().manual_seed(0)
    means, log_stds, noise = torch.randn(3, 50, 4, generator=generator, dtype=torch.float64) / 2
    actions, log_probs = squash(means, log_stds, noise)
    reference = TransformedDistribution(Normal(means, log_stds.exp()), TanhTransform())
    torch.testing.assert_close(log_probs, reference.log_prob(actions).sum(-1))
    assert squash(means + 100, log_stds, noise)[1].isfinite().all()


def test_stacked_networks_are_independent():
    stack = Stack(3, [4, 8, 1], torch.Generator().manual_seed(0))
    stack(torch.ones(5, 4))[1].sum().backward()
    for weight in stack.parameters():
        assert [bool(gradient.any()) for gradient in weight.grad] == [False, True, False]
