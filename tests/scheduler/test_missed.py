"""A packet is missed once: when it is dropped, or as its deadline passes."""

import pytest

from gateway import Scheduler
from tests.support.sites import MS, site
from tests.support.slots import SLOT, closed, holding, serve


@pytest.mark.parametrize("keys", [{}, {"expire_ms": 500}])
def test_waiting_packets_are_missed_as_their_deadline_passes_and_not_again(keys):
    scheduler, missed = holding(site({"deadline_ms": 25, **keys}), [1] * 204), []
    for slot in range(100):
        serve(scheduler, slot * SLOT, 0)
        missed.append(scheduler.report()[0].missed)
    assert missed == [0] * 3 + [204] * 97
    assert scheduler.report()[0].oldest_wait_ms == (0 if keys else 990)
    serve(scheduler, 100 * SLOT, 1_000)
    assert (closed(scheduler).missed_fraction, scheduler.report()[0].queued) == (1, 0)


def test_an_evicted_packet_is_missed_once_whether_or_not_it_was_overdue():
    keys = {"deadline_ms": 25, "when_full": "drop_oldest", "buffer_packets": 4}
    scheduler = holding(site(keys), [1] * 2)
    serve(scheduler, 3 * SLOT, 0)
    scheduler.admit(0, [1] * 5, 3 * SLOT)
    assert (scheduler.report()[0].dropped, scheduler.report()[0].missed) == (3, 3)


def test_a_class_that_blocks_for_longer_than_its_deadline_is_late():
    keys = {"deadline_ms": 200, "budget": 0.01, "when_full": "block", "buffer_packets": 100}
    scheduler, left, worst_ms = Scheduler(site(keys)), 1_000, 0
    for slot in range(120):  # 1,000 packets are offered at once, and 10 leave in each slot
        serve(scheduler, slot * SLOT, 10)
        worst_ms = max(worst_ms, scheduler.report()[0].oldest_wait_ms)
        left -= scheduler.admit(0, [1] * left, slot * SLOT + MS).received
    report = closed(scheduler)
    assert report.missed == pytest.approx(800, abs=10)
    assert report.violation_slots == pytest.approx(70, abs=1)
    assert (report.keeps_budget, report.oldest_wait_ms) == (False, 0)
    assert worst_ms == 899
