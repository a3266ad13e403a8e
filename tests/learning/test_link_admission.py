"""Learned admission to a measured link: its bounds, its file format, and its training."""

import numpy as np
import pytest

from gateway.core.records import Rule
from gateway.errors import PolicyError
from gateway.policy.actor import Actor
from gateway.policy.loading import admission_of
from gateway.policy.metadata import ADMISSION_INPUTS
from tests.support import policies
from tests.support.sessions import World
from tests.support.sites import site
from training.admission import stage
from training.admission.runs import Results, Runs
from training.simulation.conditions import Conditions
from training.simulation.inputs import simulated
from training.simulation.simulator import Simulator

ALARMS = {"deadline_ms": 120, "traffic": {"model": "poisson", "rate_pps": 100}}
BULK = {
    "when_full": "block",
    "traffic": {"model": "poisson", "rate_pps": 900, "packet_bytes": 1_200},
}


def over(link, max_missed=0.5, guard=True):
    return site(
        ALARMS | {"max_missed": max_missed},
        BULK,
        guard=guard,
        link={"source": "measured", "max_mbps": 200},
        uplink={"endpoint": "quic://127.0.0.1:1"},
        training={"link": link, "path": {"round_trip_ms": 60}},
    )


@pytest.fixture
def rough(tmp_path):
    """About 3 Mbit/s, in calm spells and in spells of deep dips."""
    rng, rows = np.random.default_rng(0), np.arange(1_200)
    is_dip = (rows // 50 % 3 == 0) & (rng.random(len(rows)) < 0.4)
    rates = 3 * rng.lognormal(0, 0.25, len(rows)) * np.where(is_dip, 0.15, 1)
    file = tmp_path / "link.csv"
    np.savetxt(
        file, np.column_stack([rows / 10, rates]), "%.2f", ",", header="time,rate", comments=""
    )
    return {"source": "trace", "file": str(file), "column": "rate", "unit": "Mbit/s"}


SMOOTH = {"source": "fixed", "rate_mbps": 3}


def constant(window, standing):
    weights = np.zeros((2, ADMISSION_INPUTS))
    weights[:, 0] = window, standing
    return weights


def outcome(config, weights, policy=Rule.STRICT, part="odd"):
    runs = Runs(simulated(config, guard=True), policy, 1, 4, 5, part)
    weights = admission_of(policy) if weights is None else weights
    runs.play(weights, 10)
    found = runs.play(weights, 60)
    return found.carried.sum(), found.missed_fractions.item()


def test_a_wider_window_carries_more_and_misses_more(rough):
    narrow, wide = (outcome(over(rough), constant(each, each)) for each in (-0.4, 1))
    assert wide[0] > 1.2 * narrow[0]
    assert wide[1] > 2 * narrow[1]


def test_a_smooth_link_is_left_to_rate_control():
    assert outcome(over(SMOOTH), constant(-9, 9)) == outcome(over(SMOOTH), None)


def test_the_guard_bounds_a_reckless_policy_and_a_timid_one(rough):
    unbounded, bounded = (outcome(over(rough, each), constant(9, 9)) for each in (0.5, 0.01))
    assert bounded[1] < 0.5 * unbounded[1]
    assert outcome(over(rough), constant(-9, -9))[0] > 0.45 * unbounded[0]


def test_the_search_opens_a_window_that_starts_too_narrow(rough, monkeypatch):
    monkeypatch.setattr(stage, "_GENERATIONS", 15)
    monkeypatch.setattr(stage, "_START", start := constant(-0.4, 0))
    found = stage._evolve(simulated(over(rough), guard=True), Rule.STRICT, 2.0, 0)
    assert outcome(over(rough), found)[0] > 1.05 * outcome(over(rough), start)[0]


def test_on_lte_it_carries_more_on_blocks_that_it_has_not_seen(data_dir, monkeypatch):
    monkeypatch.setattr(stage, "_GENERATIONS", 20)
    trace = data_dir / "capacity/mahimahi-Verizon-LTE-short.up"
    config = over({"source": "trace", "file": str(trace)}, 0.1)
    plain = Actor(policies.build(config, values=[1, -1]), "mine")
    learned = stage.add_admission(config, 0, plain)
    assert (learned.name, learned.metadata.format) == ("mine", 2)
    before, after = (outcome(config, None, each, "even") for each in (plain, learned))
    assert after[0] > 1.03 * before[0]
    assert after[1] < 0.1


@pytest.mark.parametrize("why", ["smooth", "no guard", "no uplink"])
def test_the_stage_leaves_a_policy_alone_where_it_has_nothing_to_choose(rough, why):
    config = {
        "smooth": over(SMOOTH),
        "no guard": over(rough, guard=False),
        "no uplink": site(ALARMS | {"max_missed": 0.01}, BULK, link=rough, guard=True),
    }[why]
    actor = Actor(policies.build(config), "mine")
    assert stage.add_admission(config, 0, actor) is actor


@pytest.mark.parametrize(
    ("carried", "extra", "pays"),
    [(104, [0, 1, -1, 1], True), (100.5, [0, 0, 0, 0], False), (120, [3, 4, 3, 5], False)],
)
def test_it_pays_only_if_it_carries_more_and_misses_no_more(carried, extra, pays):
    missed, received = np.full((1, 4, 1), 10.0), np.full((1, 4, 1), 1_000.0)
    plain = Results(np.full((1, 4), 100.0), missed, received)
    learned = Results(np.full((1, 4), carried), missed + np.reshape(extra, (1, 4, 1)), received)
    assert stage._pays(plain, learned) == pays


@pytest.mark.parametrize(
    "fields",
    [
        {"format": 1, "admission": constant(0, 0).tolist()},
        {"format": 2, "admission": [[0.0] * ADMISSION_INPUTS]},
        {"format": 2, "admission": [[0.0], [0.0]]},
        {"format": 2, "admission": constant(np.nan, 0).tolist()},
        {"format": 2, "admission": constant(1e308, 0).tolist()},
    ],
    ids=["old format", "one row", "short rows", "nan", "huge"],
)
def test_damaged_admission_is_refused(fields):
    with pytest.raises(PolicyError, match="damaged"):
        Actor(policies.build(over(SMOOTH), **fields), "mine")


def test_the_simulator_takes_admission_from_the_policy_that_it_runs(rough):
    config = simulated(over(rough), guard=True)

    def sent(*windows):
        simulator = Simulator(config, Conditions(config, 2, 0))
        for window in windows:
            fields = {"format": 2, "admission": constant(window, 0).tolist()} if window else {}
            outcomes = simulator.run(Actor(policies.build(config, **fields), "mine"), 2_000)
        return outcomes["sent"][..., 1].sum()

    assert sent(-9, -9) < 0.8 * sent(-9, None)


def test_the_daemon_follows_the_policy_in_service_and_drops_admission_with_it(monkeypatch):
    bulk = {"when_full": "block", "buffer_packets": 200, "compress": False}
    world = World(monkeypatch, {"deadline_ms": 2_000, "max_missed": 0.5}, bulk, mbps=3, trip_ms=60)
    rates = np.random.default_rng(0).uniform(1, 5, 30)  # so that each 3 s has the same link

    def each_slot():
        world.mbps = rates[world.now_ns // 100_000_000 % len(rates)]
        while len(world.sources[1].waiting) < 10:
            world.offer(1, bytes(1_200))

    def written():
        before = world.uplink.session.written
        world.run(3, each_slot)
        return world.uplink.session.written - before

    world.run(5, each_slot)
    content = policies.build(world.config, format=2, admission=constant(-9, 0).tolist())
    world.scheduler.use(Actor(content, "timid"))
    timid = written()
    world.scheduler.fall_back("it failed")
    assert timid < 0.8 * written()
