"""The trainer's own task, behind Gymnasium's interface."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box

from gateway.config import Config
from gateway.core.records import Floats
from training.environment.batch import Environments
from training.environment.task import Task
from training.settings import read_settings


class GatewayEnv(gymnasium.Env[Floats, Floats]):
    """One simulated gateway. A step is a slot, and an action is Eq. 9's, squashed to [-1, 1],
    unless the site's `[training]` table names another `action`.

    `info` holds `costs` and `active`, with an entry for each budgeted class; `cost`, the sum of
    `costs`; and `lost`, the packets that each class lost. Episodes are truncated, never terminated.
    """

    def __init__(self, config: Config) -> None:
        defaults = {"action": "sending", "episode_slots": 1_000}
        if config.training.get("preset", "default") == "default":
            config = config.model_copy(update={"training": defaults | config.training})
        self.task = Task(config, read_settings(config))
        self.observation_space = Box(0, 1, (len(self.task.inputs),), np.float32)
        self.action_space = Box(-1, 1, (len(self.task.learned),), np.float32)
        self._batch: Environments | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch = Environments(self.task, 1, int(self.np_random.integers(1 << 63)))
        return self._batch.states[0], {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        if self._batch is None:
            raise ResetNeeded("call reset() before step()")
        played, outcomes = self._batch.step(np.asarray(action, np.float32)[None])
        owners = [each.owner for each in self.task.constraints]
        costs = np.zeros(outcomes.shape[1], np.float32)
        np.add.at(costs, owners, played.costs[0])
        info = {
            "cost": float(played.costs.sum()),
            "costs": costs[self.task.budgeted],
            "active": outcomes["active"][0, self.task.budgeted],
            "lost": outcomes["lost"][0].copy(),
        }
        return played.next_states[0], float(played.rewards[0]), False, self._batch.truncated, info
