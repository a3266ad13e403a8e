"""Many environments, stepped as one."""

from typing import NamedTuple

from gateway.core.records import Floats, Records
from training.environment.task import Task
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator


class Transitions(NamedTuple):
    """Experience, a row for each slot. There is no `done`: episodes are only cut (Remark 1)."""

    states: Floats
    actions: Floats
    rewards: Floats
    costs: Floats
    next_states: Floats


class Environments:
    """`count` independent runs of a task, whose episodes start together from empty queues."""

    def __init__(self, task: Task, count: int, seed: int) -> None:
        self._task = task
        self._conditions = Conditions(task.config, count, seed)
        self.reset()

    @property
    def truncated(self) -> bool:
        """Whether the episode has run its length."""
        return self._slots >= self._task.settings.episode_slots

    def reset(self) -> None:
        self._conditions.scatter()
        self._simulator = Simulator(self._task.config, self._conditions)
        self._slots = 0
        self.states = self._simulator.observe(self._task.inputs)

    def step(self, actions: Floats) -> tuple[Transitions, Records]:
        """Play one slot. Also returns the simulator's outcomes, by run and class."""
        task, before = self._task, self.states
        outcomes = self._simulator.step(actions, task.settings.beta)
        self._slots += 1
        self.states = self._simulator.observe(task.inputs)
        rewards, costs = task.reward(outcomes), task.costs(outcomes)
        return Transitions(before, actions, rewards, costs, self.states), outcomes
