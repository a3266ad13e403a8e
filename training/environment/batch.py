"""Many environments, stepped as one."""

from typing import NamedTuple

import numpy as np

from gateway.core.records import Floats, Records
from training.environment.task import Task
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator


class Transitions(NamedTuple):
    """Experience, a row for each slot. There is no `done`: episodes are only cut (Remark 1)."""

    states: Floats
    demands: Floats  # see `Simulator.demands`
    actions: Floats
    rewards: Floats
    costs: Floats
    next_states: Floats
    next_demands: Floats


class Environments:
    """`count` independent runs of a task, whose episodes start together from empty queues.

    The first `count // 2`, the `steady` ones, have the stated load. In the others, each class's is
    off by up to `load_spread`, since nobody knows their traffic exactly.
    """

    def __init__(self, task: Task, count: int, seed: int) -> None:
        self._task, self.steady = task, count // 2
        spread = task.settings.load_spread if self.steady else 0
        shape = count, len(task.config.classes)
        loads = np.random.default_rng(seed).uniform(1 - spread, 1 + spread, shape)
        loads[: self.steady] = 1
        self._conditions = Conditions(task.config, count, seed, loads, part="odd")
        self.reset()

    @property
    def truncated(self) -> bool:
        """Whether the episode has run its length."""
        return self._slots >= self._task.settings.episode_slots

    def reset(self) -> None:
        self._conditions.scatter()
        self.simulator = Simulator(self._task.config, self._conditions)
        self._slots = 0
        self._look()

    def step(self, actions: Floats) -> tuple[Transitions, Records]:
        """Play one slot. Also returns the simulator's outcomes, by run and class."""
        task, before = self._task, (self.states, self.demands)
        outcomes = self.simulator.step(actions, task.settings.beta, task.settings.by_claim)
        self._slots += 1
        self._look()
        rewards, costs = task.reward(outcomes), task.costs(outcomes)
        return Transitions(*before, actions, rewards, costs, self.states, self.demands), outcomes

    def _look(self) -> None:
        self.states = self.simulator.observe(self._task.inputs)
        self.demands = self.simulator.demands()
