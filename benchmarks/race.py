"""What a user waits for, beside Stable-Baselines3's SAC on `GatewayEnv`.

    pip install stable-baselines3 && python -m benchmarks.race [CONFIG]

Each side learns for two minutes of processor time, on one thread. Now and then its clock is stopped
and its deterministic actor is scored, and the best that keeps every budget stands. There is no
guard, as in `GatewayEnv`: under it, even an untrained actor is as good as `edf`. The peer has our
layers and batch, and is charged 1 for each unit of cost, since it has no constraints of its own.
"""

import math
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
    steps, spent, reached, best = side(config), 0.0, None, math.inf
    for seconds in LOOKS:
        started = time.process_time()
        latest = next(each for each in steps if spent + time.process_time() - started >= seconds)
        spent += time.process_time() - started
        result = score(config, latest(), TRIAL)
        best = best if faults(result, TRIAL) else min(best, result.loss)
        reached = reached or (spent if best <= bar else None)
    when = f"in {reached:.0f} s" if reached else "never"
    last = f"{result.loss:.3f}{', over a budget' * bool(faults(result, TRIAL))}"
    print(f"{side.__name__}: as good as edf {when}; best loss {best:.3f}; last {last}", flush=True)


def main(file: Annotated[Path, typer.Argument()] = SHIPPED / "three-budgets.toml"):
    torch.set_num_threads(1)
    config = load_config(file).model_copy(update={"training": {}, "guard": False})
    bar = score(config, Rule.EDF, TRIAL).loss
    print(f"edf: loss {bar:.3f}")
    for side in ours, peer:
        race(config, side, bar)


if __name__ == "__main__":
    typer.run(main)
