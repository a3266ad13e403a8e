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


class Learner(NamedTuple):
    """Training after `step` steps. The agent and multipliers are live: the next step moves them."""

    step: int
    agent: Agent
    multipliers: Multipliers


def learn(task: Task, seed: int) -> Iterator[Learner]:
    """Train an agent, yielding after every step. The seed fixes all of it."""
    settings, rng = task.settings, np.random.default_rng(seed)
    traffic_seed, agent_seed = rng.integers(1 << 63, size=2).tolist()
    count = min(settings.environments, runs_that_fit(task.config, settings.episode_slots))
    environments = Environments(task, count, traffic_seed)
    replay = Replay(settings.replay_size, rng)
    multipliers = Multipliers(task.budgets, task.max_missed, settings)

    for _ in range(settings.warmup_steps):
        actions = rng.uniform(-1, 1, (count, len(task.config.classes))).astype(np.float32)
        replay.add(environments.step(actions)[0])
        if environments.truncated:
            environments.reset()
    agent = Agent(task, replay.held.states, agent_seed)
    # Budgets have to hold for the deterministic actor, so its own runs move the multipliers.
    steady = environments.steady
    judged = slice(steady or None), task.budgeted

    for step in range(1, settings.steps + 1):
        transitions, outcomes = environments.step(agent.explore(environments.states, steady))
        replay.add(transitions)
        multipliers.update(outcomes[judged], environments.truncated)
        if environments.truncated:
            environments.reset()
        decay = 1 - (1 - _FINAL_RATE_SHARE) * step / settings.steps
        agent.set_learning_rate(settings.learning_rate * decay)
        for _ in range(settings.updates_per_step):
            agent.update(replay.sample(settings.batch_size), multipliers.values)
        yield Learner(step, agent, multipliers)
