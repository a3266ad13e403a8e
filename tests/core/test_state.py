"""The features beyond the paper's, and what is done to an actor's inputs and answers."""

import math

import numpy as np
import pytest

from gateway import Scheduler
from gateway.core import build, plan, state
from gateway.core.records import INPUT, Feature
from tests.support.sites import BYTES, MS, site


@pytest.mark.parametrize(
    ("feature", "scale", "expected"),
    [
        (Feature.BACKLOG, 10, 0.3),
        (Feature.BACKLOG, 2, 1.0),  # clipped
        (Feature.UNITS, 1_000, 0.6),
        (Feature.AGE, 100, 0.08),
        (Feature.DUE, 10, 0.1),  # at the next start, they will have waited 18 ms and 15 ms
        (Feature.ARRIVALS, 10, 0.4),  # with the one that found no room
        (Feature.CAPACITY, 1_000, 0.7),
    ],
)
def test_features(feature, scale, expected):
    scheduler = Scheduler(site({"deadline_ms": 15, "buffer_packets": 3}, link=BYTES))
    scheduler.start_slot(0, 0)
    scheduler.admit(0, [100], 2 * MS)
    scheduler.admit(0, [200, 300, 400], 5 * MS)
    scheduler.start_slot(10 * MS, 700)
    seen = np.zeros(1, np.float32)
    state.observe(scheduler.snapshot()[0], np.array([(0, feature, 0, scale)], INPUT), seen)
    assert seen[0] == pytest.approx(expected)


def test_actions_are_clipped_and_sharpened():
    cores, _ = build.allocate(site({}, {}, {}), 1)
    assert plan.weigh(cores[0], np.float32([0.5, 1e30, -3]), 4.0, False)
    assert cores["shares"]["weight"][0, :3] == pytest.approx(np.exp([2, 4, -4]))


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_an_action_that_is_not_a_number_is_refused(bad):
    cores, _ = build.allocate(site({}, {}), 1)
    assert not plan.weigh(cores[0], np.float32([0, bad]), 4.0, False)
