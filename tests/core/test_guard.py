"""The guard's promise, against policies that try to break it."""

from collections import deque

import numpy as np
import pytest

from gateway import Scheduler, load_config
from gateway.core import guard
from gateway.policy.loading import load_policy, prepare
from gateway.policy.names import Candidate
from tests.support import policies
from tests.support.live import ROOT
from tests.support.sites import BYTES, MS, PACKETS, site
from training.evaluation.scoring import score
from training.evaluation.trial import Trial
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator

PAPER = load_config(ROOT / "scenarios/paper.toml")
WHEN_FULL = ["drop_newest", "drop_oldest", "block"]


def paper(**changes):
    classes = [each.model_copy(update=changes) for each in PAPER.classes]
    return PAPER.model_copy(update={"classes": classes})


def play(scheduler, slot, capacity, arrivals, size=1):
    """One slot. Returns what each class sent."""
    scheduler.start_slot(slot * 10 * MS, capacity)
    quotas = scheduler.plan()
    scheduler.commit(quotas, slot * 10 * MS)
    for index, count in enumerate(arrivals):
        scheduler.admit(index, [size] * count, slot * 10 * MS + 5 * MS)
    return quotas


def credit(scheduler, index=0):
    return scheduler.snapshot()["queues"]["credit"][0, index]


@pytest.mark.parametrize("when_full", WHEN_FULL)
@pytest.mark.parametrize("seed", range(3))
def test_the_promise_holds_over_every_interval(when_full, seed):
    """The policy behaves, to let credit build up, then starves the class or answers at random."""
    config, rng, runs = paper(when_full=when_full), np.random.default_rng(seed), 8
    simulator = Simulator(config, Conditions(config, runs, seed))
    moods, excess, least, worst, unguarded = np.zeros(runs, int), *np.zeros((3, runs)), 0
    for _ in range(4_000):
        moods = np.where(rng.random(runs) < 0.002, rng.integers(3, size=runs), moods)
        choices = np.stack(
            [[[1, -1, -1]] * runs, [[-1, 1, 1]] * runs, rng.uniform(-1, 1, (runs, 3))]
        )
        waiting = np.minimum(
            simulator.cores["queues"]["packets"][:, 0], simulator.cores["capacity"]
        )
        alarm = simulator.step(choices[moods, range(runs)].astype(np.float32), 10)[:, 0]
        counted = alarm["violation"] & (alarm["quota"] < waiting)  # so it was not served first
        unguarded += counted.sum()
        excess += counted - 0.01 * alarm["active"]
        least = np.minimum(least, excess)
        worst = np.maximum(worst, excess - least)
    assert unguarded > 50
    assert 5 < worst.max() <= guard.terms(0.01).credit_cap


@pytest.mark.parametrize("when_full", WHEN_FULL)
@pytest.mark.parametrize("body", ["starving", "random"])
@pytest.mark.parametrize("trial", [Trial(50, 200, 0), Trial(4, 5_000, 0)], ids=["short", "long"])
def test_a_bad_policy_leaves_the_alarm_class_within_budget(when_full, body, trial):
    config = paper(when_full=when_full)
    content = (
        policies.starving(config) if body == "starving" else policies.build(config, policies.RANDOM)
    )
    policy = prepare(config, Candidate(body, content))
    guarded = score(config, policy, trial).classes[0]
    alone = score(config.model_copy(update={"guard": False}), policy, trial).classes[0]
    assert guarded.violation_rate <= 0.01 < 0.1 < alone.violation_rate
    assert guarded.interventions > 0 == alone.interventions


@pytest.mark.parametrize(
    "trial", [Trial(1_000, 200, 0), Trial(20, 5_000, 0)], ids=["short", "long"]
)
def test_the_guard_adds_under_5_percent_to_the_shipped_policys_loss(trial):
    policy, unguarded = load_policy(PAPER), PAPER.model_copy(update={"guard": False})
    assert score(PAPER, policy, trial).loss < 1.05 * score(unguarded, policy, trial).loss


def test_a_policy_is_left_alone_once_a_class_has_credit():
    scheduler = Scheduler(site({"deadline_ms": 500, "budget": 0.12}, {}, guard=True), "static")
    sent = [play(scheduler, slot, 6, [4, 10]) for slot in range(14)]
    assert sent[1:11] == [[4, 2]] * 10  # ten active slots earn the first violation
    assert sent[12:] == [[2, 4]] * 2
    assert scheduler.report()[0].interventions in (10, 11)


@pytest.mark.parametrize(("link", "size"), [(PACKETS, 1), (BYTES, 500)])
def test_a_class_that_is_low_on_credit_gets_just_what_cannot_wait(link, size):
    """It then waits all that it may, and misses nothing. The class above it is not emptied."""
    classes = [{"deadline_ms": ms, "budget": 0.01, "buffer_packets": 1_000} for ms in (9_000, 40)]
    config = site(*classes, {"buffer_packets": 1_000}, guard=True, link=link)
    content = policies.build(config, values=[-1, -1, 1])
    scheduler = Scheduler(config, prepare(config, Candidate("starving", content)))
    queues = scheduler.cores["queues"][0]
    for slot in range(50):
        queues["credit"][:2], queues["missed_credit"][:2] = [10, 1.5], 1e9
        quotas = play(scheduler, slot, 20 * size, [2, 10, 30], size)
    assert quotas == [0, 10, 10]
    assert (scheduler.backlogs[1], scheduler.report()[1].missed) == (40, 0)


def test_a_plan_that_already_serves_the_class_is_no_intervention():
    scheduler = Scheduler(site({"deadline_ms": 10, "budget": 0}, {}, guard=True), "strict")
    assert [play(scheduler, slot, 6, [4, 10]) for slot in range(5)][-1] == [4, 2]
    assert scheduler.report()[0].interventions == 0


def test_credit_and_debt_are_capped():
    scheduler = Scheduler(site({"deadline_ms": 10, "budget": 0.01}, guard=True), "strict")
    for slot in range(2_000):
        play(scheduler, slot, 10, [1])
    assert credit(scheduler) == 10
    for slot in range(2_000, 2_200):
        play(scheduler, slot, 0, [1])
    assert credit(scheduler) == -50


def test_a_lower_class_in_debt_is_not_put_ahead_of_a_higher_one():
    classes = {"deadline_ms": 10, "budget": 0.5}, {}, {"deadline_ms": 10, "budget": 0.01}
    scheduler = Scheduler(site(*classes, guard=True), "strict")
    sent = [play(scheduler, slot, 10, [3, 20, 20]) for slot in range(100)]
    assert credit(scheduler, 0) > 1 > credit(scheduler, 2)
    assert sent[-1] == [3, 0, 7]


@pytest.mark.parametrize(
    ("link", "capacity", "size"), [(PACKETS, 10, 1), (PACKETS, 0.5, 1), (BYTES, 1_000, 1_500)]
)
def test_min_share_holds_against_a_flooded_class_that_is_served_first(link, capacity, size):
    classes = {"deadline_ms": 10, "budget": 0.01}, {"min_share": 0.25}
    scheduler = Scheduler(site(*classes, guard=True, link=link), "strict")
    sent = np.sum([play(scheduler, slot, capacity, [20, 20], size) for slot in range(1_000)], 0)
    assert sent[1] / sent.sum() == pytest.approx(0.25, abs=0.005)


def test_min_share_is_not_banked_while_idle():
    scheduler = Scheduler(site({}, {"min_share": 0.2}, guard=True), "strict")
    last = deque((play(scheduler, slot, 10, [20, 50 * (slot == 99)]) for slot in range(102)), 2)
    assert list(last) == [[8, 2], [8, 2]]


@pytest.mark.parametrize("promise", [{"budget": 0.01}, {"max_missed": 0.02}])
@pytest.mark.parametrize("rule", ["dynamic", "static"])
def test_tail_drops_are_held_within_max_missed(promise, rule):
    classes = {"buffer_packets": 50, "deadline_ms": 100, **promise}, {"buffer_packets": 5_000}
    reports = []
    for guarded in True, False:
        scheduler = Scheduler(site(*classes, guard=guarded), rule)
        for slot in range(2_000):
            play(scheduler, slot, 60, [25, 500])
        reports.append(scheduler.report()[0])
    assert reports[0].missed_fraction <= 0.02 < 0.1 < reports[1].missed_fraction
    assert [each.keeps_budget for each in reports] == [True, False]


@pytest.mark.parametrize("when_full", ["drop_newest", "drop_oldest"])
@pytest.mark.parametrize("seed", range(12))
def test_a_starved_class_keeps_max_missed_wherever_strict_would(when_full, seed):
    rng = np.random.default_rng(seed)
    traffic = {"model": "mmpp", "mean_normal_ms": 1_500, "mean_burst_ms": 100}
    traffic |= {"normal_pps": rng.uniform(0, 2_000), "burst_pps": rng.uniform(3_000, 7_000)}
    alarm = {"when_full": when_full, "traffic": traffic, "max_missed": 0.01}
    alarm |= {
        "deadline_ms": rng.uniform(100, 2_000),
        "buffer_packets": int(10 ** rng.uniform(2.3, 4)),
    }
    flood = {"traffic": {"model": "poisson", "rate_pps": 20_000}}
    config = site(alarm, flood, guard=True, link={"source": "fixed", "rate_pps": 6_000})
    starving = prepare(config, Candidate("starving", policies.starving(config)))
    strict, starved = (
        score(config, policy, Trial(2, 5_000, 0)).classes[0]
        for policy in (load_policy(config, "strict"), starving)
    )
    assert strict.keeps_budget
    assert starved.keeps_budget
    assert starved.interventions
