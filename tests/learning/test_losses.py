import math

import numpy as np
import pytest
import torch
from torch import tensor
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from gateway.core import calls
from training.csac import allocation, losses
from training.csac.multipliers import Multipliers, next_multipliers
from training.csac.networks import Stack, squash
from training.environment.task import Constraint
from training.settings import Settings
from training.simulation.conditions import Conditions
from training.simulation.inputs import simulated
from training.simulation.kernels import OUTCOME
from training.simulation.simulator import Simulator


def promises(classes, **limits):
    return [Constraint(index, *each) for index in range(classes) for each in limits.items()]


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
    ("value", "used", "expected"),
    [
        (2, 1.5, 2 * math.exp(0.05)),
        (2, 1, 2),
        (2, 0, 2 * math.exp(-0.05)),  # it falls slowly
        (2, 90, 2 * math.exp(0.1)),  # the error is clipped
        (4.9, 90, 5),  # Eq. 22
    ],
)
def test_multiplier_follows_the_relative_error(value, used, expected):
    assert next_multipliers(np.array([value]), np.array([used]), 0.1, 5) == pytest.approx(
        [expected]
    )


def test_neither_idle_slots_nor_a_low_mean_can_hide_a_class():
    multipliers = Multipliers(promises(3, violation=0.1, missed=0.2), Settings())
    outcomes, signs = np.zeros((100, 3), OUTCOME), [1, -1, -1, -1, -1, 1]
    outcomes["violation"][0] = outcomes["active"] = outcomes["received"] = 1
    outcomes["active"][2:, 0], outcomes["missed"][:30, 2] = 0, 1
    multipliers.update(outcomes, episode_ended=False)
    assert np.sign(multipliers.values - Settings().initial_multiplier).tolist() == signs


@pytest.mark.parametrize("update", ["step", "episode"])
def test_a_class_with_only_max_missed_is_priced_by_its_missed_packets_alone(update):
    settings = Settings(multiplier_update=update)
    multipliers = Multipliers(promises(2, missed=0.2), settings)
    outcomes = np.zeros((100, 2), OUTCOME)
    outcomes["active"] = outcomes["received"] = 1
    outcomes["violation"][:, 0], outcomes["missed"][:30, 1] = 1, 1
    multipliers.update(outcomes, episode_ended=True)
    assert np.sign(multipliers.values - settings.initial_multiplier).tolist() == [-1, 1]


def test_eq_21_moves_the_multiplier_once_an_episode():
    multipliers = Multipliers(promises(1, violation=0.01), Settings(preset="paper"))
    outcome, seen = np.zeros((1, 1), OUTCOME), []
    for violations in 12, 0, 2:
        for slot in range(200):
            outcome["violation"] = slot < violations
            multipliers.update(outcome, episode_ended=slot == 199)
            seen.append(multipliers.values[0])
    assert seen[198::200] == pytest.approx([0, 0.1, 0.08])
    assert seen[199::200] == pytest.approx([0.1, 0.08, 0.08])


@pytest.mark.parametrize("kind", ["plain", "by claim", "waiting"])
def test_the_differentiable_allocation_is_the_mappers_without_rounding(scenario, kind):
    config, rng = simulated(scenario("three-budgets"), guard=False), np.random.default_rng(0)
    simulator, by_claim = Simulator(config, Conditions(config, 64, 0)), kind == "by claim"
    demands, most_left = np.empty((64, 4, 3), np.float32), 0
    for _ in range(60):
        calls.describe(simulator.cores, demands)
        actions = rng.uniform(-1, 1, (64, 6 if kind == "waiting" else 3)).astype(np.float32)
        given = torch.from_numpy(demands), torch.from_numpy(actions), 3
        if kind == "waiting":
            left = allocation.after_waiting(*given).numpy()
        else:
            left = allocation.after_sending(*given, by_claim).numpy()
        assert (
            np.abs(demands[:, 0] - simulator.step(actions, 3, by_claim)["quota"] - left).max() < 2
        )
        most_left = max(most_left, left.max())
    assert most_left > 100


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
