"""Section 5 of the paper, on our reconstruction of its scenario, with Figures 3 to 5 redrawn.

    python -m benchmarks.paper_study [--seeds N] [--figure FILE]

Learners follow Algorithm 1 as published, and the last actor is the one that is scored.
"""

from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import typer
from matplotlib.figure import Figure

from gateway import load_config
from gateway.core.records import Rule
from gateway.policy.actor import Actor
from gateway.policy.names import SHIPPED
from training.csac.loop import learn
from training.environment.task import Task
from training.export import export
from training.settings import Settings
from training.simulation.conditions import Conditions
from training.simulation.inputs import simulated
from training.simulation.simulator import Simulator

CONFIG = simulated(load_config(SHIPPED / "paper.toml"), guard=False)
EPISODES, SLOTS = 100, 200
METHODS = {
    "Static": Rule.STATIC,
    "Dynamic": Rule.DYNAMIC,
    "SAC": {"preset": "sac"},
    "CSAC, beta 1": {"preset": "paper", "beta": 1},
    "CSAC, beta 5": {"preset": "paper", "beta": 5},
}
# Each metric, and what the paper's text prints of it, in the order of METHODS.
METRICS = {
    "alarm violations, %": [18.38, 34.28, 7.87, 0.91, 0.05],
    "control delay, ms": [None, None, 12.4, None, None],
    "bulk delay, ms": [None, None, 18.9, None, None],
    "alarm sent a slot": [None, None, None, None, 37],
    "control sent a slot": [None, None, None, None, 148],
    "bulk sent a slot": [None, None, 192, 195, 196],
    "control drops a slot": [15.61, None, None, None, None],
    "bulk drops a slot": [None, 0.48, 4.31, 1.98, 1.59],
}
FIGURES = {"Figure 3": [0], "Figure 4": [1, 2], "Figure 5": [3, 4, 5, 6, 7]}


def trial(method, seed):
    """Section 5's metrics: means over all slots, with Eq. 1's delay."""
    policy = METHODS[method]
    if not isinstance(policy, Rule):
        torch.set_num_threads(1)
        task = Task(CONFIG, Settings.model_validate(policy))
        *_, last = learn(task, seed)
        policy = Actor(export(last.agent.actor, task), method)
    outcomes = Simulator(CONFIG, Conditions(CONFIG, EPISODES, seed=5)).run(policy, SLOTS)
    delays_ms = np.where(outcomes["sent"] > 0, outcomes["delay_ms"], 0)
    violations = (delays_ms[..., 0] > CONFIG.classes[0].deadline_ms).mean()
    sent, lost = outcomes["sent"].mean((0, 1)), outcomes["lost"].mean((0, 1))
    return [100 * violations, *delays_ms.mean((0, 1))[1:], *sent, *lost[1:]]


def draw(results, file):
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    figure.suptitle(
        "Bars: this reconstruction, mean and deviation over seeds. Diamonds: as printed."
    )
    titles = [f"{name}: {list(METRICS)[k]}" for name, rows in FIGURES.items() for k in rows]
    panels = figure.subplots(2, 4, sharey=True).flat
    for column, (axes, printed) in enumerate(zip(panels, METRICS.values(), strict=True)):
        ours = [each[:, column] for each in results.values()]
        axes.barh(list(METHODS), [x.mean() for x in ours], xerr=[x.std() for x in ours], alpha=0.7)
        axes.plot(np.array(printed, float), range(len(METHODS)), "D", color="C3")
        axes.set(title=titles[column], xlim=(0, None), ylim=(len(METHODS) - 0.5, -0.5))
        if column == 0:
            axes.axvline(100 * CONFIG.classes[0].budget, color="black", linestyle="dashed")
    figure.savefig(file, dpi=80)


def main(seeds: int = 5, figure: Path = Path("docs/paper-study.png"), workers: int = 2):
    with ProcessPoolExecutor(workers) as pool:
        runs = {
            name: [
                pool.submit(trial, name, k) for k in range(1 if isinstance(how, Rule) else seeds)
            ]
            for name, how in METHODS.items()
        }
        results = {name: np.array([run.result() for run in each]) for name, each in runs.items()}
    print(f"| Ours (printed) | {' | '.join(METHODS)} |\n|{'---|' * (len(METHODS) + 1)}")
    for column, (metric, printed) in enumerate(METRICS.items()):
        cells = []
        for ours, theirs in zip(results.values(), printed, strict=True):
            spread = f" ± {ours[:, column].std():.2f}" if len(ours) > 1 else ""
            cells.append(f"{ours[:, column].mean():.2f}{spread}{f' ({theirs})' if theirs else ''}")
        print(f"| {metric} | {' | '.join(cells)} |")
    draw(results, figure)


if __name__ == "__main__":
    typer.run(main)
