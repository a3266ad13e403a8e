"""The losses of Section 4.5. The last axis is the batch; a first one, if any, is the critic.

No target has a (1 - done) factor, since no state is terminal (Remark 1).
"""

from torch import Tensor


def critic_loss(values: Tensor, targets: Tensor) -> Tensor:
    """Eq. 16 and 18: each critic's mean squared Bellman residual, summed over the critics."""
    return (values - targets).square().mean(-1).sum()


def reward_target(
    rewards: Tensor, next_values: Tensor, next_log_probs: Tensor, temperature: Tensor, gamma: float
) -> Tensor:
    """Eq. 17: the reward, and the lesser twin's soft value of what follows."""
    return rewards + gamma * (next_values.amin(0) - temperature * next_log_probs)


def cost_target(costs: Tensor, next_values: Tensor, gamma: float) -> Tensor:
    """Eq. 19, for each budget. It has no entropy term, so it estimates costs alone."""
    return costs + gamma * next_values


def actor_loss(
    log_probs: Tensor,
    reward_values: Tensor,
    cost_values: Tensor,
    temperature: Tensor,
    multipliers: Tensor,
) -> Tensor:
    """Eq. 20, with a multiplier and a cost critic for each budget."""
    return (temperature * log_probs + multipliers @ cost_values - reward_values.amin(0)).mean()


def temperature_loss(temperature: Tensor, log_probs: Tensor, target_entropy: float) -> Tensor:
    """Eq. 23: descending this raises the temperature while entropy is below its target."""
    return -temperature * (log_probs.detach() + target_entropy).mean()
