"""What an action would leave in each queue: the core's mappers, but differentiable.

`demands` is as `core.waiting.describe` fills it in, for each row of a batch.
"""

import torch
from torch import Tensor

from gateway.core.waiting import FULL_GRACE

_TINY = 1e-9


def divide(units: Tensor, weights: Tensor, limits: Tensor) -> Tensor:
    """Eq. 12, if units could be split.

    Each class gets its weight times one level, or its limit if that is less. Supposing that those
    which fill first are full gives a level that is never too high, so the true one is the highest.
    """
    order = (limits / weights).detach().argsort(-1, descending=True)
    spare = units - limits.sum(-1, keepdim=True) + limits.gather(-1, order).cumsum(-1)
    level = (spare / weights.gather(-1, order).cumsum(-1)).amax(-1, keepdim=True)
    return torch.minimum(limits, level * weights)


def after_sending(demands: Tensor, actions: Tensor, beta: float, by_claim: bool) -> Tensor:
    """Eq. 10-12."""
    waiting, _, _, capacity = demands.unbind(1)
    claims = torch.minimum(waiting, capacity) if by_claim else waiting.sign()
    return waiting - divide(capacity[:, :1], (beta * actions).exp() * claims + _TINY, waiting)


def after_waiting(demands: Tensor, actions: Tensor, beta: float) -> Tensor:
    """`core.waiting`."""
    waiting, due, room, capacity = demands.unbind(1)
    leans, graces = actions.chunk(2, -1)
    least = due * (1 - graces / FULL_GRACE).clamp(0, 1)
    least = least + (waiting - due).clamp(min=0) * graces.clamp(max=0).square()
    least = torch.minimum(least, (capacity - least.cumsum(-1) + least).clamp(min=0))  # in order
    excess = (waiting.sum(-1, keepdim=True) - capacity[:, :1]).clamp(min=0)
    return divide(excess, room * (beta * leans).exp(), waiting - least)
