from fractions import Fraction
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from gateway import Scheduler
from gateway.config.rules import RULES
from gateway.core import state
from gateway.core.records import Rule
from gateway.errors import PolicyError
from gateway.policy.actor import Actor
from gateway.policy.metadata import FeatureName, Series, TrainedFor, layout
from gateway.scheduler.report import summarise
from tests.support.replay import Replay
from tests.support.sites import BYTES, PACKETS, site
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator

CLASSES = [
    {"buffer_packets": 12, "when_full": "drop_oldest", "deadline_ms": 10, "weight": 2},
    {"buffer_packets": 20, "when_full": "drop_newest", "deadline_ms": 20, "expire_ms": 45},
    {"buffer_packets": 9, "when_full": "block"},
]
SIZES = np.array([60, 700, 300])
SCALES = {"violation": [1] * 3, "capacity": [9_000], "units": [15_000] * 3, "age": [200] * 3}
INPUTS = layout(
    [
        Series(feature=name, window=2, scales=SCALES.get(name, [20] * 3))
        for name in get_args(FeatureName)
    ]
)


class LinearActor(Actor):
    """Stands in for a policy file. Its answer depends on every input."""

    def __init__(self, config):
        self.inputs, self.rule = INPUTS, Rule.ACTOR
        self.metadata = SimpleNamespace(by_claim=False, beta=5.0, site=TrainedFor.of(config))
        self._matrix = np.random.default_rng(0).normal(0, 0.5, (len(INPUTS), 3)).astype(np.float32)

    def act(self, states):
        return np.tanh(states @ self._matrix)


def offer_in_order(scheduler, start_ns, counts):
    """Offer a slot's packets one by one, spread evenly over it as the simulator spreads them."""
    order = sorted(
        (Fraction(2 * k + 1, count), index, k)
        for index, count in enumerate(counts)
        for k in range(count)
    )
    for _, index, k in order:
        gap_ns = scheduler.config.slot_ns // counts[index]
        now_ns, sizes = start_ns + gap_ns // 2 + k * gap_ns, SIZES[index : index + 1]
        scheduler.admit(index, sizes, now_ns, scheduler.passable(index, sizes, now_ns))


@pytest.mark.parametrize("name", [*RULES, "actor"])
@pytest.mark.parametrize("send_early", [False, True], ids=["slotted", "early"])
@pytest.mark.parametrize(("link", "most"), [(PACKETS, 22), (BYTES, 8_000)], ids=["pps", "bytes"])
def test_scheduler_and_simulator_agree_on_one_trace(link, most, send_early, name):
    rng = np.random.default_rng(0)
    slots = 210  # past the end of the simulator's first block of conditions
    busy = (np.arange(slots) // 25 % 2 == 0)[:, None]
    arrivals = rng.poisson(np.where(busy, 5, 1), (slots, 3))
    capacities = rng.uniform(0, most, slots) * (np.arange(slots) % 60 < 54)
    config = site(*CLASSES, link=link, send_early=send_early)
    policy = LinearActor(config) if name == "actor" else Rule[name.upper()]
    simulator = Simulator(config, Replay(arrivals, capacities, SIZES))
    scheduler = Scheduler(config, policy)

    seen = np.zeros(len(INPUTS), np.float32)
    for slot in range(slots):
        now_ns = slot * config.slot_ns
        scheduler.start_slot(now_ns, capacities[slot])
        core = scheduler.snapshot()[0]
        state.observe(core, INPUTS, seen)
        assert seen.tolist() == simulator.observe(INPUTS)[0].tolist()
        ours, theirs = core["queues"]["totals"], simulator.cores["queues"]["totals"][0]
        for key in ("received", "sent", "dropped", "late", "delay_ns", "violation_slots"):
            assert ours[key].tolist() == theirs[key].tolist(), key
        quotas = scheduler.plan()
        assert quotas == simulator.run(policy, 1)["quota"][0, 0].tolist()
        scheduler.commit(quotas, now_ns)
        offer_in_order(scheduler, now_ns, arrivals[slot].tolist())

    assert np.count_nonzero(ours["dropped"].sum(0)) == 3, "full, evicted and expired all occurred"
    assert ours["delays"][:, 0].any() == send_early


def test_arrivals_that_block_holds_back_are_deferred_and_count_as_loss():
    config = site({"buffer_packets": 4, "when_full": "block", "weight": 2})
    simulator = Simulator(config, Replay([[6], [6], [0]], [1, 1, 1]))
    outcomes = simulator.run(Rule.STRICT, 3)[:, 0, 0]
    assert outcomes[["offered", "sent", "lost"]].tolist() == [(6, 0, 2), (6, 1, 5), (0, 1, 0)]
    [report] = summarise(config, simulator.cores)
    assert (report.received, report.deferred, report.dropped) == (5, 7, 0)
    assert report.loss / report.sent_per_slot == pytest.approx(2 * 7 / 2)


def test_results_do_not_depend_on_how_a_run_is_split_into_calls():
    traffic = {"traffic": {"model": "poisson", "rate_pps": 520}}
    config = site(*({**each, **traffic} for each in CLASSES[:2]))
    whole, split = (Simulator(config, Conditions(config, 4, 0)) for _ in range(2))
    outcomes = whole.run(Rule.DRR, 450)
    parts = [split.run(Rule.DRR, slots) for slots in (1, 199, 0, 250)]
    assert outcomes.tolist() == np.concatenate(parts).tolist()
    accounted = outcomes["sent"].sum(0) + outcomes["lost"].sum(0)
    queued = whole.cores["queues"]["packets"][:, :2]
    assert (outcomes["offered"].sum(0) == accounted + queued).all()


def test_bad_actions_are_refused():
    simulator = Simulator(site({}, {}), Replay([[1, 1]], [1]))
    with pytest.raises(ValueError, match="each run and class"):
        simulator.step(np.zeros((1, 3), np.float32), 5)
    with pytest.raises(PolicyError, match="NaN"):
        simulator.step(np.float32([[0, np.nan]]), 5)
