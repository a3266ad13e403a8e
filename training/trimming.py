"""Trims a learned actor, by playing slightly different versions of it on the very same traffic.

Where losses are rare, what one action saves over another is smaller than a critic's error. Two
versions on the same traffic differ by nothing else, and meet the guard as they will in service.
That is too dear for a whole network, so each output gets just two offsets: one for when the queues
are empty, and one for when they are full. The search is Mania, Guy and Recht's random search.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from gateway.core.records import Feature, Floats, Records
from training.csac.loop import affordable_environments
from training.csac.networks import GaussianActor
from training.environment.batch import settled
from training.environment.task import Task
from training.export import Trim
from training.simulation.conditions import Conditions, Copies
from training.simulation.paths import path_of
from training.simulation.simulator import Simulator

_PAIRS, _RUNS, _SLOTS = 8, 8, 1_000  # of opposite changes; of traffic; in each round
_PATH_RUNS = 2  # a slot over a path costs about four times as much
_REACH = {"lean": (0.25, 0.1), "grace": (0.15, 0.2)}  # the first changes, when empty and when full
_LAST_REACH_SHARE = 0.35
_STEP = 1.5
_SAFE_BUDGET_SHARE = 0.9


def trims(actor: GaussianActor, task: Task, seed: int) -> Iterator[Trim]:
    """After each round of the search, the best offsets so far."""
    rng, rounds = np.random.default_rng(seed), task.trim_rounds
    environments = affordable_environments(task)
    pairs = max(1, min(_PAIRS, environments // 2))
    runs = max(1, min(_PATH_RUNS if path_of(task.config) else _RUNS, environments // (2 * pairs)))
    conditions = Conditions(task.config, runs, int(rng.integers(1 << 63)), part="odd")
    conditions.scatter()
    simulator, fullness = settled(task, Copies(conditions, 2 * pairs)), _fullness(task)
    is_lean = task.learned < len(task.config.classes)
    reach = np.where(is_lean, *(np.array(each)[:, None] for each in _REACH.values()))
    path = [np.zeros(reach.shape)]
    for round_ in range(rounds):
        changes = rng.normal(size=(pairs, *reach.shape)) * reach
        changes *= _LAST_REACH_SHARE ** (round_ / rounds)
        versions = path[-1] + np.concatenate([changes, -changes])
        more, less = _play(simulator, actor, task, fullness, versions).reshape(2, -1)
        gains = (less - more) / max(np.abs(less - more).sum(), 1e-12)
        path.append(path[-1] + _STEP * np.tensordot(gains, changes, 1))
        empty, full = np.array(path[len(path) * 2 // 3 :], np.float32).mean(
            0
        )  # its steps are noisy
        yield Trim(np.outer(fullness, full - empty), empty)


def _fullness(task: Task) -> Floats:
    """Weights on the state, which give the share of all useful room that a slot will leave full."""
    config, inputs = task.config, task.inputs
    rooms = task.unit_scales - task.mean_units
    for index in task.budgeted:
        slots = (config.classes[index].deadline_ms or 0) / config.slot_ms
        rooms[index] = min(rooms[index], (slots - 1) * task.mean_units[index])
    units = np.select(
        [inputs["feature"] == Feature.BACKLOG, inputs["feature"] == Feature.CAPACITY],
        [task.unit_scales[inputs["queue"]], -inputs["scale"]],
    )
    return np.asarray(units * (inputs["lag"] == 0) / max(rooms.clip(0).sum(), 1), np.float32)


@torch.no_grad()
def _play(
    simulator: Simulator,
    actor: GaussianActor,
    task: Task,
    fullness: Floats,
    versions: NDArray[np.float64],
) -> NDArray[np.float64]:
    """What each version loses in a round. With no guard, coming close to a limit is charged."""
    totals = simulator.cores["queues"]["totals"][:, : len(task.config.classes)]
    before, actions = totals.copy(), np.tile(task.fixed, (len(totals), 1))
    empty, full = versions.repeat(len(totals) // len(versions), 0).swapaxes(0, 1)
    for _ in range(min(_SLOTS, task.settings.episode_slots)):
        states = simulator.observe(task.inputs)
        offsets = empty + (states @ fullness)[:, None] * (full - empty)
        actions[:, task.learned] = np.tanh(actor.means(torch.from_numpy(states)).numpy() + offsets)
        simulator.step(actions, task.settings.beta)

    def gained(key: str) -> Records:
        change = totals[key] - before[key]
        return change.reshape(len(versions), -1, *change.shape[1:]).sum(1)

    lost = gained("dropped").sum(-1) + gained("deferred")
    losses = np.asarray(lost @ [each.weight for each in task.config.classes])
    if task.config.guard:
        return losses
    rates = {
        "violation": gained("violation_slots") / gained("active_slots").clip(1),
        "missed": gained("missed") / gained("received").clip(1),
    }
    used = [rates[counts][:, owner] / max(limit, 1e-6) for owner, counts, limit in task.constraints]
    return np.asarray(losses * (1 + np.subtract(used, _SAFE_BUDGET_SHARE).clip(0, 10).sum(0)))
