"""What learned admission carries on blocks of a trace that it has not seen, beside the rules."""

import itertools

import numpy as np

from benchmarks.uplink import experiments
from benchmarks.uplink.emulator import Capacity
from benchmarks.uplink.ends import site_classes
from benchmarks.uplink.network import Route
from benchmarks.uplink.traffic import SIZES
from benchmarks.uplink.trial import Case
from gateway.config import Config
from gateway.demo.processes import scratch
from gateway.policy.actor import Actor
from gateway.policy.metadata import ADMISSION_INPUTS
from tests.support import policies
from training.admission.stage import add_admission
from training.simulation.conditions import Conditions
from training.simulation.inputs import simulated
from training.simulation.simulator import Simulator

_TRIP_MS, _BLOCK_SLOTS, _WARM_SLOTS, _RUNS = 60, 1_000, 500, 12
# Logarithms of the window in round trips, and of the standing queue as a multiple of the usual.
_MARGINS = list(itertools.product(np.arange(-0.4, 0.45, 0.1), (0, 0.7, 1.4)))


def compare(trace, deadline_ms, max_missed, seed, live):
    """Rows of a name, and the link used with the alarms missed."""
    config = _site(trace, deadline_ms, max_missed)
    plain = Actor(policies.build(config, values=[1, -1]), "plain")
    learned = add_admission(config, seed, plain)
    config = simulated(config, guard=True)
    slots = (np.loadtxt(trace, int)[-1] // 10 // _BLOCK_SLOTS + 1) // 2 * _BLOCK_SLOTS
    capacity = Conditions(config, 1, 0, part="even").draw(slots).capacity[:, 0]

    yield "plain", (own := _simulate(config, plain, None, capacity))
    if learned is plain:
        print("  admission does not pay on the odd blocks")
        return
    yield "learned", (found := _simulate(config, plain, learned.metadata.admission, capacity))
    margins = []
    for margin in _MARGINS:
        weights = np.zeros((2, ADMISSION_INPUTS))
        weights[:, 0] = margin
        margins.append(_simulate(config, plain, weights, capacity))
    as_safe = [each for each in margins if each[1] <= max(own[1], found[1])]
    yield "best fixed margin", max(as_safe, default=(np.nan, np.nan))

    route = Route(Capacity(np.repeat(capacity / 10, 10)), _TRIP_MS)
    case = Case(route, deadline_ms, max_missed / 2, seconds=slots / 100)
    with scratch() as (_, folder):
        for turn, (name, actor) in itertools.product(
            range(live), [("plain", plain), ("learned", learned)]
        ):
            (file := folder / f"{name}.onnx").write_bytes(actor.content)
            figures = experiments.path("quic", case._replace(policy=str(file)), 1 + turn)
            yield f"{name}, live", (figures.used, figures.late)


def _site(trace, deadline_ms, max_missed):
    """The site of `ends.Gateway`, with a model of its traffic and its path."""
    classes = site_classes(deadline_ms, max_missed / 2)
    for index, (each, rate_pps) in enumerate(zip(classes, (100, 3_000), strict=True)):
        each["traffic"] = {"model": "poisson", "rate_pps": rate_pps, "packet_bytes": SIZES[index]}
    stand_in = {"source": "trace", "file": str(trace)}
    return Config.model_validate(
        {
            "link": {"source": "measured", "max_mbps": 200},
            "uplink": {"endpoint": "quic://127.0.0.1:1"},
            "classes": classes,
            "training": {"link": stand_in, "path": {"round_trip_ms": _TRIP_MS}},
        }
    )


def _simulate(config, actor, weights, capacity):
    conditions = Conditions(config, _RUNS, 1, part="even")
    conditions.seek(np.full(_RUNS, len(capacity) - _WARM_SLOTS))
    simulator = Simulator(config, conditions)
    simulator.run(actor, 0)
    simulator.admit(weights)
    simulator.run(actor, _WARM_SLOTS)
    outcomes = simulator.run(actor, len(capacity))
    used = (outcomes["sent"] @ SIZES).sum() / _RUNS / capacity.sum()
    return used, outcomes["missed"][..., 0].sum() / outcomes["received"][..., 0].sum()
