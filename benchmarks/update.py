"""One gradient update, beside Stable-Baselines3's SAC with the same layers and batch.

    pip install stable-baselines3 && python -m benchmarks.update

Ours also updates a cost critic, which SAC does not have.
"""

import statistics
import time

import numpy as np
import torch
from stable_baselines3 import SAC

from gateway import load_config
from gateway.catalog import SHIPPED
from training.csac.agent import Agent
from training.csac.replay import Replay
from training.environment.batch import Environments
from training.environment.gym import GatewayEnv

UPDATES, ROUNDS = 100, 9


def main():
    torch.set_num_threads(1)
    env, rng = GatewayEnv(load_config(SHIPPED / "paper.toml")), np.random.default_rng(0)
    task, settings = env.task, env.task.settings
    environments, replay = Environments(task, 100, 0), Replay(10_000, rng)
    for _ in range(20):
        replay.add(environments.step(rng.uniform(-1, 1, (100, 3)).astype(np.float32))[0])
    agent = Agent(task, replay.held.states, 0)
    layers = {"net_arch": [settings.width] * 2}
    peer = SAC("MlpPolicy", env, learning_starts=2_000, policy_kwargs=layers).learn(2_000)

    def ours():
        for _ in range(UPDATES):
            agent.update(replay.sample(settings.batch_size), np.ones(1))

    sides = {"ours": ours, "Stable-Baselines3": lambda: peer.train(UPDATES, settings.batch_size)}
    times_ms = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            started = time.perf_counter()
            side()
            times_ms[name].append(1000 * (time.perf_counter() - started) / UPDATES)
    for name, each in times_ms.items():
        print(f"{name}: {statistics.median(each):.2f} ms ({min(each):.2f} to {max(each):.2f})")
    print(f"ratio: {statistics.median(np.divide(*reversed(times_ms.values()))):.2f}")


if __name__ == "__main__":
    main()
