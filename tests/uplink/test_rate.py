import random

import numpy as np
import pytest

from gateway.uplink.pacing.records import MOST_MARKS
from tests.support.paths import DATAGRAM, MEGABIT, MS, SECOND, START, LonePacer, Promise, simulate

LOSSY = {"trip_ms": 100, "loss": 0.02, "deadline_ms": 150}
SATELLITE = {"trip_ms": 600, "loss": 0.005, "deadline_ms": 500, "max_missed": 0.02, "warm": 15}
STEPS = {"mbps": (20, 5, 12, 2, 20, 8), "trip_ms": 100, "deadline_ms": 200, "max_missed": 0.05}
CELLULAR = {"trip_ms": 60, "deadline_ms": 200, "seconds": 60}


def never(seconds):
    return False


def medians(**options):
    """Of the share used and the share late, over three seeds."""
    runs = [simulate(seed=seed, **options) for seed in (1, 2, 3)]
    return np.median([(run.used(), run.late()) for run in runs], axis=0)


@pytest.mark.parametrize(
    ("options", "used", "late"),
    [
        ({}, 0.92, 0.001),
        ({"loss": 0.01}, 0.9, 0.01),
        (LOSSY, 0.85, 0.01),
        (SATELLITE, 0.85, 0.02),
        ({"mbps": 5, "download": True, "max_missed": 0.02}, 0.9, 0.02),
        ({"buffer": 15_000}, 0.85, 0.01),
        ({"back_jitter_ms": 60}, 0.9, 0.001),
        ({"jitter_ms": 4}, 0.9, 0.001),
        ({"tcp": True}, 0.92, 0.001),
        ({"loss": 0.1}, 0.77, 0.01),
    ],
    ids=str,
)
def test_it_fills_a_steady_link_and_alarms_are_on_time(options, used, late):
    run = simulate(seconds=10, **options)
    assert run.used() > used
    assert run.late() <= late
    assert run.wait_ms() < 30


def test_copies_get_past_runs_of_loss():
    used, late = medians(burst=2, seconds=15, **LOSSY)
    assert used > 0.85
    assert late < 0.01


def test_it_keeps_the_budget_on_a_link_that_steps():
    used, late = medians(seconds=36, **STEPS)
    assert used > 0.8
    assert late < 0.05


@pytest.mark.parametrize("name", ["TMobile", "Verizon"])
def test_on_cellular_traces_alarms_fare_nearly_as_well_as_alone(data_dir, name):
    options = CELLULAR | {"mbps": data_dir / f"capacity/mahimahi-{name}-LTE-short.up"}
    used, late = medians(**options)
    assert used > 0.65
    assert late < medians(bulk=never, **options)[1] + 0.01


@pytest.mark.parametrize(
    ("mbps", "trip_ms", "warm", "seconds", "used", "wait_ms"),
    [
        (0.0096, 300, 30, 120, 0.6, 1_500),
        (0.1, 100, 5, 30, 0.75, 250),
        (10, 0, 1, 3, 0.9, 20),
        (2, 4_000, 40, 20, 0.88, 150),
        (200, 40, 1, 1, 0.92, 15),
    ],
)
def test_it_finds_any_rate_at_any_round_trip(mbps, trip_ms, warm, seconds, used, wait_ms):
    run = simulate(mbps=mbps, trip_ms=trip_ms, warm=warm, seconds=seconds, alarms=0)
    assert run.used() > used
    assert run.wait_ms() < wait_ms


def test_it_does_not_swamp_a_slow_link_as_it_starts():
    run = simulate(mbps=0.0096, trip_ms=300, alarms=0, warm=0, seconds=30)
    assert run.wait_ms(percentile=100) < 8_000


def test_it_keeps_to_max_rate():
    run = simulate(max_mbps=4, seconds=3)
    assert run.sent_bytes() / 3 == pytest.approx(4 * MEGABIT, rel=0.04)


@pytest.mark.parametrize(
    ("options", "used"), [({"buffer": 3_000}, 0.65), ({"mbps": 20, "policer_mbps": 5}, 0.2)]
)
def test_it_backs_off_from_loss_that_it_causes(options, used):
    run = simulate(seconds=10, **options)
    assert run.dropped() < 0.06
    assert run.used() > used


def test_it_needs_no_warm_up_after_a_quiet_spell():
    run = simulate(bulk=lambda seconds: not 3 < seconds < 13, loss=0.01, seconds=9)
    assert run.used(13.03, 13.3) > 0.85
    assert run.wait_ms(13, 14) < 25


def test_it_sends_little_into_an_outage_and_then_recovers():
    run = simulate(cut=lambda seconds: 3 < seconds < 8, alarms=0, seconds=7)
    assert run.sent_bytes(3, 8) < 90_000
    assert run.used(10.5) > 0.9
    assert run.pacer.loss < 0.001


def stalling(folder, start_ms, length_ms):
    """A trace of 4 Mbit/s, with one spell in which the modem keeps what it is given."""
    chances = np.arange(1, 30_000, 3)
    kept = chances[(chances < start_ms) | (chances > start_ms + length_ms)]
    np.savetxt(folder / "stall.up", kept, "%d")
    return folder / "stall.up"


@pytest.mark.parametrize("bulk_from", [0, 0.5, 2.5])
@pytest.mark.parametrize("start_ms", [40, 100, 200, 1_000])
def test_it_recovers_from_a_stall_before_the_rate_is_known(tmp_path, start_ms, bulk_from):
    path = CELLULAR | {"mbps": stalling(tmp_path, start_ms, 2_800), "warm": 0, "seconds": 11}
    assert simulate(bulk=lambda seconds: seconds >= bulk_from, **path).used(7) > 0.85


@pytest.mark.parametrize("trip_ms", [150, 600])
@pytest.mark.parametrize("length_ms", [500, 1_500, 2_700])
def test_a_stall_that_overflows_the_buffer_is_not_taken_for_a_policer(tmp_path, length_ms, trip_ms):
    path = {"mbps": stalling(tmp_path, 6_600, length_ms), "buffer": 30_000, "trip_ms": trip_ms}
    assert simulate(deadline_ms=800, warm=0, seconds=18, **path).used(13) > 0.75


@pytest.mark.parametrize("start", [0.3, 0.9, 2, 4, 7])
@pytest.mark.parametrize("trip_ms", [20, 150, 600])
@pytest.mark.parametrize("wakes", [False, True], ids=["busy", "bulk starts in it"])
def test_nor_is_a_short_cut(start, trip_ms, wakes):
    path = {"mbps": 2, "trip_ms": trip_ms, "loss": 0.01, "deadline_ms": 800, "alarms": 20}
    run = simulate(
        cut=lambda seconds: start < seconds < start + 0.8,
        bulk=lambda seconds: not wakes or seconds > start + 0.2,
        **path | {"warm": 0, "seconds": start + 15},
    )
    assert run.used(start + 10) > 0.75


@pytest.mark.parametrize(("before", "after"), [(20, 120), (120, 20)])
def test_it_follows_a_change_of_route(before, after):
    run = simulate(trip_ms=lambda seconds: before if seconds < 3 else after, seconds=5)
    assert run.pacer.least_round_trip_ns == pytest.approx(after * MS, abs=4 * MS)
    assert run.used(6) > 0.9
    assert run.wait_ms(6) < 30


@pytest.mark.parametrize("drift", [2e-4, -2e-4])
@pytest.mark.parametrize("bulk", [lambda seconds: True, lambda seconds: not 5 < seconds < 195])
def test_drift_misleads_neither_the_rate_nor_the_clock(drift, bulk):
    run = simulate(mbps=0.5, drift=drift, bulk=bulk, alarms=0.2, warm=196, seconds=8)
    assert run.used() > 0.85
    assert run.wait_ms() < 100
    then = 204 * SECOND
    assert run.pacer.own_time(run.far_clock(then)) == pytest.approx(START + then, abs=10 * MS)


def test_a_full_way_back_does_not_move_the_clock():
    run = simulate(mbps=2, download=True, warm=2, seconds=8)
    then = 10 * SECOND
    assert run.pacer.round_trip_ns > 200 * MS
    assert run.pacer.own_time(run.far_clock(then)) == pytest.approx(START + then, abs=3 * MS)


@pytest.mark.parametrize(
    ("starts", "options"),
    [(3, {}), (0, {"buffer": 250_000}), (3, {"buffer": 40_000}), (3, {"tcp": True})],
    ids=str,
)
def test_beside_a_cubic_upload_neither_starves(starts, options):
    run = simulate(mbps=5, cubic=lambda seconds: seconds >= starts, warm=10, seconds=20, **options)
    assert run.used() > 0.2
    assert run.others_used() > 0.3


def test_the_queue_is_short_again_once_the_other_upload_ends():
    run = simulate(mbps=5, buffer=250_000, cubic=lambda seconds: 2 < seconds < 10, seconds=13)
    assert run.wait_ms(14) < 30
    assert run.used(14) > 0.85


def test_reports_that_are_repeated_stale_or_nonsense_are_ignored():
    rng, seen = random.Random(1), []

    def tamper(report):
        seen.append(report)
        spoiled = list(report)
        spoiled[rng.randrange(5)] += rng.choice([-1, 1]) * 10 ** rng.randrange(9, 21)
        return [spoiled, report, report, rng.choice(seen)]

    run = simulate(tamper=tamper, seconds=3)
    assert run.used() > 0.92
    assert run.wait_ms() < 20
    assert run.pacer.loss == 0


def test_a_new_connection_keeps_the_rate_and_takes_another_clock():
    pacer = simulate(warm=1, seconds=1).pacer
    pacer.restart(now := 2 * START, 40 * MS)
    assert pacer.in_flight == 0
    assert pacer.rate == pytest.approx(10 * MEGABIT, rel=0.1)
    assert pacer.allowance(now) > 4 * DATAGRAM
    pacer.note_sent(now, [(3, DATAGRAM), (4, 2 * DATAGRAM)])
    pacer.note_report(now + 40 * MS, 3, 5 * MS, 5 * MS, 2, 4_000)
    assert pacer.in_flight == DATAGRAM
    assert pacer.own_time(5 * MS) == now + 20 * MS


def test_the_allowance_comes_exactly_when_it_is_due():
    pacer, now, total = LonePacer(200 * MEGABIT, True), START, 0
    pacer.restart(now, 40 * MS)
    for mark in range(20):
        due = pacer.due_ns(now)
        assert due == now or pacer.allowance(due - 1) == 0
        now, allowed = due, pacer.allowance(due)
        assert allowed > 0
        pacer.note_sent(now, [(mark, total := total + allowed)])


def test_more_marks_than_it_can_hold_do_no_harm():
    pacer, count = LonePacer(200 * MEGABIT, True), MOST_MARKS + 10
    pacer.restart(START, 40 * MS)
    pacer.note_sent(START, [(mark, 100 * mark) for mark in range(1, count + 1)])
    pacer.note_report(START + SECOND, count - 1, 0, 0, 1, 100)
    assert pacer.in_flight == 100


def test_the_guard_costs_nothing_on_a_clean_steady_path():
    run = simulate(warm=0, seconds=5)
    assert not run.held_back().any()
    assert not run.copies().any()
    assert run.pacer.diagnosis(0) is None


def test_the_guard_trades_bulk_for_alarms_but_at_most_half():
    options = STEPS | {"mbps": (8, 1), "max_missed": 0.001, "warm": 12, "seconds": 12}
    free, guarded = simulate(guard=False, **options), simulate(**options)
    assert guarded.late() < 0.75 * free.late()
    assert guarded.held_back().max() <= 0.5
    assert guarded.used() > 0.47


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"trip_ms": 300}, "path too long"),
        ({"cut": lambda seconds: seconds % 4 > 3.5}, "rate swings or outages"),
        ({"loss": 0.3, "trip_ms": 150, "max_missed": 0.001}, "loss"),
        ({"cubic": lambda seconds: True, "buffer": 100_000}, "others' traffic fills the link"),
    ],
    ids=["long", "outages", "loss", "others"],
)
def test_it_says_why_a_budget_cannot_be_kept_and_what_could_be(options, cause):
    options = options | {"mbps": 3, "alarms": 30, "warm": 8, "seconds": 16}
    run = simulate(**options)
    found, deadline_ns = run.pacer.diagnosis(0)
    assert found == cause
    assert run.held_back().mean() < 0.05
    assert deadline_ns < 2 * SECOND
    assert simulate(deadline_ms=deadline_ns / MS, **options).late() <= run.trial.max_missed


@pytest.mark.parametrize(
    ("options", "copies"),
    [({"loss": 0.01, "deadline_ms": 200}, 0), (LOSSY, 1), (LOSSY | {"loss": 0.08}, 2)],
    ids=str,
)
def test_it_sends_as_few_copies_as_will_do(options, copies):
    run = simulate(mbps=5, seconds=5, **options)
    assert np.median(run.copies()) == copies
    assert not copies or 10 * MS < run.pacer.copies(0)[1] < 100 * MS / copies


def test_the_guard_lets_go_of_a_class_that_has_gone():
    pacer = simulate(mbps=2, seconds=5, **LOSSY).pacer
    assert pacer.copies(0)[0]
    pacer.judge(2 * START, [])
    assert pacer.copies(0) == (0, 0)
    pacer.judge(2 * START, [Promise(SECOND, 0.01, 0, 0, 0)])
    assert pacer.copies(0)[0] == 0


def test_the_guard_foresees_a_rough_links_dips_with_no_miss_to_go_by(data_dir, monkeypatch):
    judge = LonePacer.judge
    monkeypatch.setattr(
        LonePacer,
        "judge",
        lambda pacer, now, promises: judge(pacer, now, [p._replace(missed=0) for p in promises]),
    )
    options = CELLULAR | {"mbps": data_dir / "capacity/mahimahi-Verizon-LTE-short.down"}
    used, late = medians(**options)
    assert late < 0.75 * medians(guard=False, **options)[1]
    assert used > 0.7
    assert not simulate(**options | {"deadline_ms": 5_000, "seconds": 10}).held_back().any()


@pytest.mark.parametrize("warm", [5, 10, 13])
def test_the_link_used_does_not_hang_on_which_step_came_first(warm):
    assert simulate(warm=warm, seconds=36, **STEPS).used() > 0.8
