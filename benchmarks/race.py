"""What a user waits for, beside Stable-Baselines3's SAC on `GatewayEnv`.

    pip install stable-baselines3 && python -m benchmarks.race [CONFIG]

Each side learns for two minutes, on one thread. Every few seconds its clock is stopped, and its
deterministic actor is scored as the daemon would run it. The peer has our layers and batch, and is
charged 1 for each unit of cost, since it has no constraints of its own.
"""

import time
from pathlib import Path
from typing import Annotated

import gymnasium
import torch
import typer
from stable_baselines3 import SAC

from gateway import load_config
from gateway.core.records import Rule
from gateway.policy.actor import Actor
from gateway.policy.names import SHIPPED
from training.csac.loop import learn
from training.environment.gym import GatewayEnv
from training.environment.task import Task
from training.evaluation.acceptance import faults
from training.evaluation.scoring import score
from training.evaluation.trial import Trial
from training.export import export
from training.settings import Settings

TRIAL = Trial(32, 5_000, 0, settle=800)
LOOKS = [1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60, 90, 120]  # seconds
STEPS = 9_000  # about two minutes' worth, for the learning rate to fall over


class Charged(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *ends, info = self.env.step(action)
        return state, reward - info["cost"], *ends, info


class PeerActor(Actor):
    def __init__(self, model, task):
        self.name, self.rule, self._model = "peer", Rule.ACTOR, model
        self.inputs, self.metadata = task.inputs, task.metadata

    def act(self, states):
        return self._model.predict(states, deterministic=True)[0]


def ours(config):
    """Yields, after each step, a function that gives the policy."""
    task = Task(config, Settings(steps=STEPS, episode_slots=2 * STEPS), TRIAL.settle)
    for learner in learn(task, 0):
        yield lambda agent=learner.agent: Actor(export(agent.actor, task), "ours")


def peer(config):
    env, settings = GatewayEnv(config), Settings()
    layers = {"net_arch": [settings.width] * 2}
    model = SAC("MlpPolicy", Charged(env), gamma=settings.gamma, policy_kwargs=layers, seed=0)
    policy = PeerActor(model, env.task)
    while True:
        model.learn(50, reset_num_timesteps=False)
        yield lambda: policy


def race(config, side, bar):
    steps, spent, reached, latest = side(config), 0.0, None, None
    for seconds in LOOKS:
        started = time.monotonic()
        for latest in steps:  # noqa: B007
            if spent + time.monotonic() - started >= seconds:
                break
        spent += time.monotonic() - started
        result = score(config, latest(), TRIAL)
        passes = not faults(result, TRIAL)
        if reached is None and passes and result.loss <= bar:
            reached = spent
    when = f"in {reached:.0f} s" if reached else "never"
    outcome = f"loss {result.loss:.3f}{'' if passes else ', over a budget,'} after {spent:.0f} s"
    print(f"{side.__name__}: as good as edf {when}; {outcome}", flush=True)


def main(file: Annotated[Path, typer.Argument()] = SHIPPED / "three-budgets.toml"):
    torch.set_num_threads(1)
    config = load_config(file).model_copy(update={"training": {}})
    bar = score(config, Rule.EDF, TRIAL).loss
    print(f"edf: loss {bar:.3f}")
    for side in ours, peer:
        race(config, side, bar)


if __name__ == "__main__":
    typer.run(main)
