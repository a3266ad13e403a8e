"""One gradient update, beside Stable-Baselines3's SAC with the same layers and batch.

    pip install stable-baselines3 && python -m benchmarks.update

Our default also updates a cost critic, and shows its critics the allocation that an action gives.
Without those two it does just what SAC does.
"""

import statistics
import time

import numpy as np
import torch
from stable_baselines3 import SAC

from gateway import load_config
from gateway.policy.names import SHIPPED
from training.csac.agent import Agent
from training.csac.replay import Replay
from training.environment.batch import Environments
from training.environment.gym import GatewayEnv
from training.environment.task import Task
from training.settings import Settings

UPDATES, ROUNDS = 100, 9
CONFIG, PEER = load_config(SHIPPED / "paper.toml"), "Stable-Baselines3"


def ours(**keys):
    task, rng = Task(CONFIG, Settings(**keys)), np.random.default_rng(0)
    environments, replay = Environments(task, 100, 0), Replay(10_000, rng)
    for _ in range(20):
        replay.add(environments.step(rng.uniform(-1, 1, (100, 3)).astype(np.float32))[0])
    agent = Agent(task, replay.held.states, 0)

    def update():
        for _ in range(UPDATES):
            agent.update(replay.sample(task.settings.batch_size), np.ones(len(task.budgeted)))

    return update


def main():
    torch.set_num_threads(1)
    settings = Settings()
    layers = {"net_arch": [settings.width] * 2}
    peer = SAC("MlpPolicy", GatewayEnv(CONFIG), learning_starts=2_000, policy_kwargs=layers)
    peer.learn(2_000)
    sides = {
        PEER: lambda: peer.train(UPDATES, settings.batch_size),
        "ours, as plain SAC": ours(multiplier_update="never", critic_sees="action"),
        "ours, by default": ours(),
    }
    times_ms = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            started = time.perf_counter()
            side()
            times_ms[name].append(1000 * (time.perf_counter() - started) / UPDATES)
    for name, each in times_ms.items():
        ratio = statistics.median(np.divide(times_ms[PEER], each))
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"{name}: {statistics.median(each):.2f} ms ({spread}), {ratio:.2f} times as fast")


if __name__ == "__main__":
    main()
