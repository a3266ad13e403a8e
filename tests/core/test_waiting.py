"""An action that shares out the waiting, on worked numbers."""

import numpy as np
import pytest

from gateway import Scheduler
from gateway.core import calls
from gateway.core.build import set_rule
from gateway.core.records import Rule
from tests.support.sites import BYTES, MS, PACKETS, site

DUE = {"deadline_ms": 25, "max_missed": 0.5, "buffer_packets": 100}


def plan(classes, backlogs, capacity, action, link=PACKETS, size=1):
    """Half of each backlog came 20 ms ago, and half just now. There are no recent arrivals."""
    scheduler = Scheduler(site(*classes, link=link), "strict")
    for now_ms in 0, 20:
        for index, count in enumerate(backlogs):
            scheduler.admit(index, [size] * (count // 2), now_ms * MS)
    scheduler.start_slot(20 * MS, capacity)
    scheduler.cores["queues"]["mean_arrivals"] = [16 * ("deadline_ms" in classes[0])] + [0] * 15
    set_rule(scheduler.cores, Rule.ACTOR)
    assert calls.weigh(scheduler.cores, np.array([action], np.float32), np.log(3), False)
    return scheduler.plan()


@pytest.mark.parametrize(("link", "size"), [(PACKETS, 1), (BYTES, 700)])
@pytest.mark.parametrize(("lean", "sent"), [(0, [70, 50]), (1, [60, 60]), (-1, [76, 44])])
def test_what_stays_is_in_proportion_to_room_and_lean(link, size, lean, sent):
    classes = {"buffer_packets": 100}, {"buffer_packets": 300}
    assert plan(classes, [80, 80], 120 * size, [lean, 0, 1, 1], link, size) == sent


@pytest.mark.parametrize(("grace", "sent"), [(-1, 40), (-0.5, 25), (0, 20), (0.4, 10), (0.8, 0)])
def test_grace_runs_from_the_whole_class_through_what_is_due_to_nothing(grace, sent):
    quotas = plan([DUE, {"buffer_packets": 60}], [40, 60], 50, [1, -1, grace, 1])
    assert quotas == [sent, 50 - sent]


def test_when_more_is_due_than_fits_the_higher_class_goes_first():
    assert plan([DUE, DUE], [40, 40], 30, [0, 0, 0, 0]) == [20, 10]
