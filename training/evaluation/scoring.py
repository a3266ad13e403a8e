"""Runs a policy through a trial, and adds up what happened."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gateway.config import Config
from gateway.core.records import CORE, DELAY_EDGES_NS, TOTALS, Ints, Records, Rule
from gateway.policy.loading import Policy, load_policy, policy_name, prepare
from gateway.scheduler.report import ClassReport, summarise
from gateway.traces.recording import read_recording
from training.evaluation.confidence import Bounds, Rates, rate_bounds
from training.evaluation.trial import STRETCH_SLOTS, Trial, trace_slots
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator

EVERY_RULE: list[Rule] = [rule for rule in Rule if rule != Rule.ACTOR]

# Packets and violations in the guard's accounts as a run starts to settle. From nothing, a rare
# class would be served first for longer than a run lasts, which it is not in the long run.
_FIRST_CREDIT = 1.5


@dataclass(frozen=True)
class Score:
    """How one policy did. `loss` is weighted packets lost a slot. Lists are by class."""

    name: str
    loss: float
    carried: float  # bytes a slot
    classes: list[ClassReport]
    bounds: list[Bounds]  # on the violation rate
    delay_counts: list[list[int]]  # of packets, in the core's histogram
    peak_backlogs: list[int]
    growth: list[int]  # of the backlog, while it was counted
    is_of_trace: bool  # so no longer trial could give more evidence
    playings: float  # of the same stretch of it
    # By sample, so that two policies can be compared on the same stretches of traffic.
    losses: Rates = field(compare=False)  # weighted packets
    misses: Rates = field(compare=False)  # each class's missed packets
    receipts: Rates = field(compare=False)  # and its received ones

    def delay_ms(self, index: int, share: float) -> float:
        """The delay that `share` of a class's packets were within, as Prometheus estimates it."""
        counts = np.cumsum([0, *self.delay_counts[index]])
        bucket = max(1, int(np.searchsorted(counts, share * counts[-1])))
        edges_ms = np.array([0, *DELAY_EDGES_NS[:-1], DELAY_EDGES_NS[-2]]) / 1e6
        part = (share * counts[-1] - counts[bucket - 1]) / max(1, np.diff(counts)[bucket - 1])
        return float(edges_ms[bucket - 1] + part * np.diff(edges_ms)[bucket - 1])


def contenders(config: Config, names: list[str], recording: Path | None = None) -> list[Policy]:
    """The policies with these names; with none, the site's or recording's, then each other rule."""
    if names:
        return [load_policy(config, name) for name in names]
    own = prepare(config, read_recording(recording).policy) if recording else load_policy(config)
    return [own, *(rule for rule in EVERY_RULE if rule is not own)]


def score(
    config: Config,
    policy: Policy,
    trial: Trial,
    on_outcomes: Callable[[Records], object] = lambda outcomes: None,
) -> Score:
    """Simulate `config` as it is, guard and all. `on_outcomes` is shown each stretch of slots."""
    total, (_, slots), sampling = np.zeros(1, CORE), trial.shape(config), trial.sampling(config)
    classes = len(config.classes)
    samples, (peaks, growth) = np.zeros((sampling.samples, 5, classes)), np.zeros((2, classes), int)
    for conditions, places in trial.batches(config):
        simulator = _settled(config, policy, conditions, trial.settle)
        queues = simulator.cores["queues"][:, :classes]
        start, before = simulator.cores.copy(), _counts(queues)
        for done in range(0, slots, STRETCH_SLOTS):
            on_outcomes(outcomes := simulator.run(policy, min(STRETCH_SLOTS, slots - done)))
            np.add.at(samples, sampling.of(places + done), (now := _counts(queues)) - before)
            before, peaks = now, np.maximum(peaks, outcomes["backlog"].max((0, 1)))
        growth += (queues["packets"] - start["queues"]["packets"][:, :classes]).sum(0)
        _add(total, start, simulator.cores, slots)
    violations, active, lost, missed, received = samples.swapaxes(0, 1) / sampling.playings
    reports, queues = summarise(config, total), total["queues"][0, :classes]
    return Score(
        name=policy_name(policy),
        loss=sum(each.loss for each in reports),
        carried=float(queues["totals"]["sent_bytes"].sum() / total["slots"][0]),
        classes=reports,
        bounds=rate_bounds(violations, active),
        delay_counts=queues["totals"]["deliveries" if queues["confirms"][0] else "delays"].tolist(),
        peak_backlogs=peaks.tolist(),
        growth=growth.tolist(),
        is_of_trace=trace_slots(config, trial.part) is not None,
        playings=sampling.playings,
        losses=lost @ [each.weight for each in config.classes],
        misses=missed,
        receipts=received,
    )


def as_json(result: Score) -> dict[str, Any]:
    classes = [
        asdict(each)
        | {
            "violation_rate_upper": result.bounds[index].upper,
            "p99_delay_ms": result.delay_ms(index, 0.99),
            "peak_backlog": result.peak_backlogs[index],
        }
        for index, each in enumerate(result.classes)
    ]
    figures = {"name": result.name, "loss": result.loss, "bytes_per_slot": result.carried}
    return figures | {"classes": classes}


def _settled(config: Config, policy: Policy, conditions: Conditions, slots: int) -> Simulator:
    simulator = Simulator(config, conditions)
    if slots:
        simulator.give_credit(_FIRST_CREDIT)
    for done in range(0, slots, STRETCH_SLOTS):
        simulator.run(policy, min(STRETCH_SLOTS, slots - done))
    return simulator


def _counts(queues: Records) -> Ints:
    """By run: violations, active slots, and packets lost, missed and received, each by class."""
    totals = queues["totals"]
    slots = totals["violation_slots"], totals["active_slots"]
    lost = totals["dropped"].sum(-1) + totals["deferred"]
    return np.stack([*slots, lost, totals["missed"], totals["received"]], 1)


def _add(total: Records, start: Records, end: Records, slots: int) -> None:
    """Add what happened between two states of the cores. What was queued then counts as new."""
    total["slots"] += slots * len(end)  # their own count includes the one that is still open
    sums, start, end = total["queues"][0], start["queues"], end["queues"]
    sums["confirms"] = end["confirms"][0]
    sums["waited_ns"] = np.maximum(sums["waited_ns"], end["waited_ns"].max(0))
    for key in "packets", "flying":
        sums[key] += end[key].sum(0)
    for key in TOTALS.names or ():
        sums["totals"][key] += (end["totals"][key] - start["totals"][key]).sum(0)
    sums["totals"]["received"] += start["packets"].sum(0)
    sums["totals"]["missed"] += start["overdue"].sum(0)
