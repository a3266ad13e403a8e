"""Algorithm 1, over a batch of environments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from training.csac.agent import Agent
from training.csac.multipliers import Multipliers
from training.csac.replay import Replay
from training.environment.batch import Environments
from training.environment.task import Task
from training.simulation.simulator import runs_that_fit

_FINAL_RATE_SHARE = 0.1
_WARMUP_REACH = 0.5  # from an action of zeros, where that is a rule
_MOST_SETTLING_SLOTS, _LEAST_ENVIRONMENTS = 2_000_000, 16


class Learner(NamedTuple):
    """Training after `step` steps. Its parts are live: the next step moves them."""

    step: int
    agent: Agent
    multipliers: Multipliers
    replay: Replay


def learn(task: Task, seed: int) -> Iterator[Learner]:
    """Train an agent, yielding after every step. The seed fixes all of it."""
    settings, rng = task.settings, np.random.default_rng(seed)
    traffic_seed, agent_seed = rng.integers(1 << 63, size=2).tolist()
    count = affordable_environments(task)
    environments = Environments(task, count, traffic_seed)
    replay = Replay(settings.replay_size, rng, favours_congestion=task.shares_waiting)
    multipliers = Multipliers(task.constraints, settings)

    reach = _WARMUP_REACH if task.shares_waiting else 1
    for _ in range(settings.warmup_steps):
        actions = rng.uniform(-reach, reach, (count, len(task.learned))).astype(np.float32)
        replay.add(environments.step(actions)[0])
        if environments.truncated:
            environments.reset()
    agent = Agent(task, replay.held.states, agent_seed)
    # Budgets have to hold for the deterministic actor, so its own runs move the multipliers.
    steady = environments.steady

    for step in range(1, settings.steps + 1):
        transitions, outcomes = environments.step(agent.explore(environments.states, steady))
        replay.add(transitions)
        multipliers.update(outcomes[: steady or None], environments.truncated)
        if environments.truncated:
            environments.reset()
        decay = 1 - (1 - _FINAL_RATE_SHARE) * step / settings.steps
        agent.set_learning_rate(settings.learning_rate * decay)
        for _ in range(settings.updates_per_step):
            agent.update(replay.sample(settings.batch_size), multipliers.values)
        yield Learner(step, agent, multipliers, replay)


def affordable_environments(task: Task) -> int:
    """Fewer than were asked for, if their queues are long or slow to build."""
    in_time = max(_LEAST_ENVIRONMENTS, _MOST_SETTLING_SLOTS // max(1, task.settle_slots))
    in_memory = runs_that_fit(task.config, task.settle_slots + task.settings.episode_slots)
    return min(task.settings.environments, in_time, in_memory)
