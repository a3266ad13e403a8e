"""Adds admission to a trained policy, where that carries more and misses no more.

The weights are improved by evolution strategies (Salimans et al., 2017) on bytes carried, less a
price for misses. Then the window is widened or narrowed until no guarded class misses more than it
does under plain rate control. Only the odd blocks of a trace are used.
"""

import numpy as np

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT
from gateway.links.models import capacity_model
from gateway.policy.actor import Actor
from gateway.policy.loading import Policy
from training.admission.runs import Results, Runs, Weights
from training.export import relabel
from training.simulation.inputs import simulated
from training.simulation.paths import path_of

WORTHWHILE = 1.03  # on held-out blocks, which is for the caller to judge
_PROMISING = 1.01

# Where the search starts: fitted to the odd blocks of four of Mahimahi's LTE traces together.
_START = np.array(
    [
        [0.14, -0.08, 0.14, 0.09, -0.13, -0.04, 0.09, 0.0],
        [-0.08, -0.06, -0.16, -0.25, 0.12, 0.21, -0.07, 0.06],
        [0.54, -0.16, 0.02, 0.15, -0.17, -0.03, 0.05, 0.24],
        [-0.16, -0.16, -0.1, -0.11, -0.02, -0.13, -0.12, -0.16],
    ]
).reshape(2, -1)
_WIDENINGS = np.array([-0.6, -0.35, -0.15, 0.0, 0.15, 0.35])  # logarithms
_LEAST_PRICE, _MOST_PRICE = 2.0, 20.0  # shares of what is carried, for a share missed

_WARM_SECONDS, _TRIAL_SECONDS, _TRIAL_RUNS = 5, 60, 6
_GENERATIONS, _GENERATION_SECONDS, _PAIRS = 100, 6, 48
_NOISE, _STEP, _MOMENTUM = 0.03, 0.012, 0.8
_SCALES = np.array([[1.0], [2.0]]) * np.array([3.0] + [1.0] * (_START.shape[1] - 1))
_FULL_EFFORT_MBPS, _FULL_EFFORT_SLOT_MS = 6, 10  # beyond which a generation costs more


def add_admission(config: Config, seed: int, actor: Actor) -> Actor:
    """`actor` with admission, or `actor` itself if that carries no more on fresh traffic."""
    weights = learn(config, seed, actor)
    if weights is None:
        return actor
    metadata = actor.metadata.with_admission(weights.round(4).tolist())
    return Actor(relabel(actor.content, metadata), actor.name)


def learn(config: Config, seed: int, policy: Policy) -> Weights | None:
    """The weights, if they are worth having beside this policy."""
    config = simulated(config, guard=True)
    path = path_of(config)
    is_guarded = config.guard and any(each.allowed_missed is not None for each in config.classes)
    if not (path and path.most_rate and is_guarded):
        return None
    seeds = np.random.default_rng(seed).integers(1 << 62, size=4).tolist()
    first = _try(config, policy, _widened(_START, _WIDENINGS), seeds[0])
    carried = first.carried.sum(1)
    if carried[-1] < WORTHWHILE * carried[0]:  # the link is smooth, or is seldom full
        return None
    weights = _evolve(config, policy, _price(first), seeds[1])
    weights = _calibrate(config, policy, weights, seeds[2])
    plain, learned = (_try(config, policy, each, seeds[3]) for each in (None, weights[None]))
    return weights if _pays(plain, learned) else None


def _widened(weights: Weights, widenings: Weights) -> Weights:
    found = np.repeat(weights[None], len(widenings), 0)
    found[:, :, 0] += widenings[:, None] * [1, 2]  # the window, and the standing queue with it
    return found


def _try(config: Config, policy: Policy, candidates: Weights | None, seed: int) -> Results:
    weights = None if candidates is None else candidates[:, None]
    runs = Runs(config, policy, 1 if weights is None else len(weights), _TRIAL_RUNS, seed)
    runs.play(weights, _WARM_SECONDS)
    return runs.play(weights, _TRIAL_SECONDS)


def _price(widened: Results) -> float:
    """What a wider window carries for what it misses, so that neither way is better at first."""
    carried, missed = widened.carried.sum(1), widened.missed_fractions.sum(1)
    slope = (carried[-1] / carried[1] - 1) / max(1e-9, missed[-1] - missed[1])
    return float(np.clip(slope, _LEAST_PRICE, _MOST_PRICE))


def _evolve(config: Config, policy: Policy, price: float, seed: int) -> Weights:
    """Each pair of runs meets the same conditions, with opposite changes to the weights."""
    mbps = capacity_model(config.link, config.slot_ms).mean / config.slot_ms * 1000
    mbps /= BYTES_PER_MEGABIT
    cost = max(1, mbps / _FULL_EFFORT_MBPS, _FULL_EFFORT_SLOT_MS / config.slot_ms)
    generations, rng = max(1, round(_GENERATIONS / cost)), np.random.default_rng(seed)
    runs, weights, drift = Runs(config, policy, 2, _PAIRS, seed), _START.copy(), 0 * _START
    runs.play(weights, _WARM_SECONDS)
    for generation in range(generations):
        noise = rng.normal(size=(_PAIRS, *weights.shape))
        tried = weights + _NOISE * _SCALES * np.stack([noise, -noise])
        carried, missed, received = runs.play(tried, _GENERATION_SECONDS)
        fitness = carried / np.maximum(1, carried.mean(0))
        fitness -= price * (missed / np.maximum(1, received.mean((0, 1)))).sum(-1)
        gains = fitness[0] - fitness[1]
        gradient = np.tensordot(gains, noise, 1) / max(1e-9, float(np.linalg.norm(gains)))
        drift += (1 - _MOMENTUM) * (gradient - drift)
        weights += _STEP * (1 - 0.7 * generation / generations) * _SCALES * drift
    return weights


def _calibrate(config: Config, policy: Policy, weights: Weights, seed: int) -> Weights:
    """The widest window at which no guarded class misses more than under plain rate control."""
    plain = _try(config, policy, None, seed).missed_fractions
    missed = _try(config, policy, _widened(weights, _WIDENINGS), seed).missed_fractions
    excess = np.maximum.accumulate((missed - plain).max(1))
    widening = np.interp([0.0], excess, _WIDENINGS)
    return np.asarray(_widened(weights, widening)[0])


def _pays(plain: Results, learned: Results) -> bool:
    """It carries enough more, and no class misses more by over two standard errors."""
    extra = (learned.missed - plain.missed)[0]
    is_as_safe = extra.mean(0) <= 2 * extra.std(0, ddof=1) / np.sqrt(len(extra))
    return bool(learned.carried.sum() >= _PROMISING * plain.carried.sum() and is_as_safe.all())
