"""The core agrees, slot by slot, with the plain statement of the paper in `paper.py`."""

import numpy as np
import pytest

from gateway.core.records import Rule
from gateway.policy.metadata import Series, layout
from tests.core import paper
from tests.support.replay import Replay
from tests.support.sites import site
from training.simulation.simulator import Simulator

SLOTS, BUFFER, BETA = 220, 25, 5.0
# No count of arrivals is above 10, so in a slot of this length each falls on a whole nanosecond.
SLOT_MS = 63


@pytest.mark.parametrize("policy", ["actions", "static", "dynamic"])
@pytest.mark.parametrize(("classes", "window"), [(1, 1), (3, 32), (16, 4)])
def test_the_core_follows_the_paper(classes, window, policy):
    rng = np.random.default_rng(classes)
    deadlines = [SLOT_MS * (1 + index % 4) for index in range(classes)]
    busy = (np.arange(SLOTS) // 30 % 2 == 0)[:, None]  # overload and quiet, by turns
    arrivals = rng.integers(0, np.where(busy, 11, 2), (SLOTS, classes))
    most = 7 * classes
    capacities = rng.integers(0, most + 1, SLOTS) * (rng.random(SLOTS) > 0.1)

    tables = [{"deadline_ms": each, "buffer_packets": BUFFER} for each in deadlines]
    core = Simulator(site(*tables, slot_ms=SLOT_MS), Replay(arrivals, capacities))
    inputs = layout(
        [
            Series(feature="backlog", window=window, scales=[BUFFER] * classes),
            Series(feature="violation", window=window, scales=[1] * classes),
            Series(feature="capacity", window=window, scales=[most]),
        ]
    )
    system = paper.System(deadlines, BUFFER, SLOT_MS, window, most)

    seen = []
    for offered, capacity in zip(arrivals.tolist(), capacities.tolist(), strict=True):
        np.testing.assert_allclose(core.observe(inputs)[0], system.observe(capacity), rtol=1e-6)
        backlogs = system.backlogs
        if policy == "actions":
            action = rng.uniform(-1, 1, (1, classes)).astype(np.float32)
            weights = paper.weights_of(action[0], BETA, backlogs)
            outcome = core.step(action, BETA)[0]
        else:
            numerators = range(1, classes + 1) if policy == "static" else backlogs
            weights = paper.masked_softmax(numerators, backlogs)
            outcome = core.run(Rule[policy.upper()], 1)[0, 0]
        results = system.play(weights, offered)
        assert outcome[["quota", "lost", "violation", "backlog"]].tolist() == [
            (each.quota, each.dropped, each.violation, each.backlog) for each in results
        ]
        delays = [float(each.delay) for each in results]
        np.testing.assert_allclose(outcome["delay_ms"], delays, rtol=1e-6)
        seen += results

    # The trace reached overflow, both outcomes of Eq. 6, and all three cases of Eq. 7.
    assert any(each.dropped for each in seen)
    assert {each.violation for each in seen} == {True, False}
    assert {(each.quota > 0, each.backlog > 0) for each in seen} >= {
        (True, True),
        (False, True),
        (False, False),
    }
