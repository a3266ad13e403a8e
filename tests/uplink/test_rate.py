import pytest

from tests.support.paths import simulate, steps

RATE_STEPS = steps(20, 5, 12, 2, 20, 8)


@pytest.mark.parametrize(("trip", "burst"), [(0, 0), (0.04, 0), (0.04, 16_000)])
def test_it_fills_a_link_that_steps_and_keeps_the_queue_short(trip, burst):
    run = simulate(21, RATE_STEPS, steps(trip), burst=burst)
    assert run.used(3) > 0.95
    assert run.wait_ms(3) < 35


@pytest.mark.parametrize(
    ("mbps", "trip", "jitter"), [(0.1, 0.1, 0), (10, 0.6, 0), (8, 0.04, 0.06), (49, 0.01, 0)]
)
def test_it_fills_slow_long_jittery_and_fast_links(mbps, trip, jitter):
    run = simulate(20, steps(mbps), steps(trip), jitter=jitter)
    assert run.used(8) > 0.85
    assert run.wait_ms(8) < 120


def test_a_quiet_link_is_not_taken_for_a_slow_one():
    run = simulate(17, steps(20), steps(0.04), steps(100, 0.2, 0, 0.2, 100, 100), jitter=0.005)
    assert run.estimate[5_000:12_000].min() > 17
    assert run.used(12.1, 13) > 0.9


def test_it_recovers_from_an_outage_having_sent_little_into_it():
    run = simulate(12, lambda now: 0 if 4 < now < 9 else 10, steps(0.04))
    assert run.backlog[4_000:9_000].max() < 100_000
    assert run.used(9.5) > 0.9


@pytest.mark.parametrize("trips", [(0.02, 0.12), (0.12, 0.02)])
def test_it_follows_a_lasting_change_in_round_trip(trips):
    run = simulate(14, steps(10), steps(*trips, each=7))
    assert run.base[-1] == pytest.approx(trips[1], abs=0.008)
    assert run.used(9) > 0.9
    assert run.wait_ms(12) < 20


def test_its_own_queue_does_not_creep_into_the_base():
    assert simulate(60, steps(3), steps(0.03)).base[5_000:].max() < 0.04


def test_it_never_goes_over_the_top_rate():
    assert simulate(4, steps(100), steps(0.01), top_mbps=10).used() < 0.101
