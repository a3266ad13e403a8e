"""Library calls and commands, on their own.

python -m benchmarks.calls
"""

import subprocess
import sys
import time
from collections import deque
from functools import partial

import numpy as np
import typer

from benchmarks import rig
from gateway import Consumer, Producer, Scheduler, load_config
from gateway.config.rules import RULES
from gateway.core.records import Rule
from gateway.policy.names import SHIPPED
from tests.support import sites
from tests.support.live import GATEWAY
from training.evaluation.scoring import score
from training.evaluation.trial import Trial
from training.simulation.conditions import Conditions

PAPER = load_config(SHIPPED / "paper.toml")


def each_call(work, count):
    started = time.perf_counter()
    for _ in range(count):
        work()
    return (time.perf_counter() - started) / count


def decision(rounds):
    print("One decision, from state to quotas, hot")
    scheduler = Scheduler(PAPER)
    for index in range(3):
        scheduler.admit(index, [200] * 300, 0)
    scheduler.start_slot(0, 400)
    actor = scheduler.policy
    session, feed = actor._session, {"state": np.zeros((1, len(actor.inputs)), np.float32)}
    sides = {
        "ours": lambda: (scheduler._decide(actor), scheduler.plan()),
        "bare onnxruntime": lambda: session.run(None, feed),
    }
    times = rig.alternate(
        {name: partial(each_call, side, 5_000) for name, side in sides.items()}, rounds
    )
    for name, values in times.items():
        rig.show(name, values, "us", 1e6)
    rig.show_ratio("ratio", *times.values())


def deque_loop(slots=2_000):
    """Strict priority on the same traffic, with each packet's time kept and its delay summed."""
    block, queues, delay = Conditions(PAPER, 1, 0).draw(slots), [deque() for _ in range(3)], 0.0
    started = time.perf_counter()
    for slot, counts in enumerate(block.packets[:, 0].tolist()):
        left = int(block.capacity[slot, 0])
        for queue, count in zip(queues, counts, strict=True):
            while left and queue:
                delay, left = delay + slot - queue.popleft(), left - 1
            for position in range(count):
                if len(queue) < 500:
                    queue.append(slot + (position + 0.5) / count)
    return slots / (time.perf_counter() - started)


def simulation(rounds):
    print("Simulated slots a second on the paper's scenario, with drawing and scoring")

    def simulate(rule):
        return 100_000 / each_call(
            partial(score, PAPER, Rule[rule.upper()], Trial(100, 1_000, 0)), 1
        )

    simulate("strict")
    rates = rig.alternate(
        {"deque": deque_loop} | {rule: partial(simulate, rule) for rule in RULES}, rounds
    )
    rig.show("a per-packet deque loop", rates["deque"], "thousand", 1e-3)
    for rule in RULES:
        rig.show_ratio(rule, rates[rule], rates["deque"])


def embedded(rounds):
    print("A Scheduler's slot under edf, with the link 10% short")
    for classes, packets in (1, 1), (3, 130), (16, 130), (3, 30_000):
        config = sites.site(*[{"buffer_packets": 100_000, "deadline_ms": 50}] * classes)
        scheduler, sizes, clock = (
            Scheduler(config, "edf"),
            np.full(packets, 200),
            iter(range(0, 10**15, 10**7)),
        )

        def slot(scheduler=scheduler, sizes=sizes, clock=clock, classes=classes):
            scheduler.start_slot(now := next(clock), 0.9 * classes * len(sizes))
            scheduler.commit(scheduler.plan(), now)
            for index in range(classes):
                scheduler.admit(index, sizes, now)

        times = [each_call(slot, 100) for _ in range(rounds)]
        rig.show(f"{classes} classes of {packets:,} packets", times, "us", 1e6)


def clients_and_commands(rounds):
    def produce(endpoint):
        with Producer(endpoint) as producer:
            producer.send_all(iter(lambda payload=bytes(200): payload, None))

    link = {"source": "fixed", "rate_pps": 1e9}
    with rig.site({"framing": "batch", "when_full": "block"}, link=link) as site:
        (keys,) = site.start().keys["classes"]
        with rig.process(produce, keys["ingress"]), Consumer(keys["egress"]) as consumer:
            packets = iter(consumer)
            rates = [1 / each_call(packets.__next__, 500_000) for _ in range(rounds)]
        print("Producer to Consumer, a packet at a time, through the daemon")
        rig.show("packets a second", rates, "million", 1e-6)
        print("Commands")
        for name, command in {
            "python alone": [sys.executable, "-c", ""],
            "--help": [GATEWAY, "--help"],
            "status": [GATEWAY, "status", site.file],
            "swap": [GATEWAY, "swap", site.file, site.folder / "made.onnx"],
            "record": [GATEWAY, "record", site.file, "-o", site.folder / "history.npz"],
            "check": [GATEWAY, "check", site.file],
        }.items():
            run = partial(subprocess.run, command, capture_output=True, check=True)
            rig.show(name, [each_call(run, 1) for _ in range(rounds)], "s")


def main(rounds: int = 5):
    for part in decision, simulation, embedded, clients_and_commands:
        part(rounds)


if __name__ == "__main__":
    typer.run(main)
