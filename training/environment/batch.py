"""Many environments, stepped as one."""

from typing import NamedTuple

import numpy as np

from gateway.core import calls
from gateway.core.records import NEVER, Floats, Records, Rule
from training.environment.task import Task
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator, Supply

_SETTLE_STRETCH = 100


class Transitions(NamedTuple):
    """Experience, a row for each slot. There is no `done`: episodes are only cut (Remark 1)."""

    states: Floats
    demands: Floats  # see `core.waiting.describe`
    actions: Floats
    rewards: Floats
    costs: Floats
    next_states: Floats
    next_demands: Floats


def settled(task: Task, conditions: Supply) -> Simulator:
    """Runs whose queues have had time to build, and whose guard has all the credit it can hold."""
    simulator = Simulator(task.config, conditions)
    for _ in range(task.settle_slots // _SETTLE_STRETCH):
        simulator.run(Rule.HEADROOM, _SETTLE_STRETCH)
    simulator.give_credit(NEVER)
    return simulator


class Environments:
    """`count` independent runs of a task, whose episodes start together.

    The first `count // 2`, the `steady` ones, have the stated load. In the others, each class's is
    off by up to `load_spread`, since nobody knows their traffic exactly.

    The guard acts as it will in service. A slot in which it has to rescue packets that are due
    counts as a violation, so a policy learns what the guard costs, and not to lean on it.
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
        self.simulator = settled(self._task, self._conditions)
        self._slots = 0
        self._look()

    def step(self, actions: Floats) -> tuple[Transitions, Records]:
        """Play one slot. Also returns the simulator's outcomes, by run and class."""
        task, before = self._task, (self.states, self.demands)
        whole = np.tile(task.fixed, (len(actions), 1))
        whole[:, task.learned] = actions
        queues = self.simulator.cores["queues"][:, : len(task.config.classes)]
        at_risk = queues["low"] & (queues["due"] > 0)
        interventions = queues["totals"]["interventions"].copy()
        outcomes = self.simulator.step(whole, task.settings.beta, task.settings.by_claim)
        outcomes["violation"] |= at_risk & (queues["totals"]["interventions"] > interventions)
        self._slots += 1
        self._look()
        rewards, costs = task.reward(outcomes), task.costs(outcomes)
        return Transitions(*before, actions, rewards, costs, self.states, self.demands), outcomes

    def _look(self) -> None:
        self.states = self.simulator.observe(self._task.inputs)
        cores, classes = self.simulator.cores, len(self._task.config.classes)
        self.demands = np.empty((len(cores), 4, classes), np.float32)
        calls.describe(cores, self.demands)
