"""Packets that leave in pieces, as they do over an uplink."""

import numpy as np
import pytest

from gateway import Scheduler
from gateway.config.rules import RULES
from tests.support.sites import BYTES, MS, site


def play(scheduler, slot, capacity):
    expired = scheduler.start_slot(10 * MS * slot, capacity)
    quotas = scheduler.plan()
    scheduler.commit(quotas, 10 * MS * slot)
    return quotas, expired


def test_a_large_packet_takes_only_what_the_classes_above_it_leave():
    scheduler = Scheduler(site({}, {}, link=BYTES), splits=True)
    scheduler.admit(1, [3_000], 0)
    quotas = []
    for slot in range(4):
        scheduler.admit(0, [256], 10 * MS * slot)
        quotas.append(play(scheduler, slot, 1_024)[0])
    assert quotas == [[1, 0], [1, 0], [1, 0], [1, 1]]


@pytest.mark.parametrize("keys", [{"when_full": "drop_oldest"}, {"expire_ms": 25}])
def test_an_overloaded_class_still_finishes_the_packets_that_it_begins(keys):
    scheduler = Scheduler(site({"buffer_packets": 3, **keys}, link=BYTES), splits=True)
    for slot in range(100):
        scheduler.admit(0, [10_240], 10 * MS * slot)
        play(scheduler, slot, 1_024)
    assert scheduler.report()[0].sent == 10


@pytest.mark.parametrize("rule", RULES)
def test_pieces_add_up_to_whole_packets_and_never_overdraw_by_more_than_one(rule):
    classes = (
        {"when_full": "drop_oldest", "buffer_packets": 4},
        {"expire_ms": 50},
        {"min_share": 0.2},
    )
    link = BYTES | {"overhead_bytes": 30}
    scheduler, rng = (
        Scheduler(site(*classes, link=link, guard=True), rule, splits=True),
        np.random.default_rng(0),
    )
    for slot in range(500):
        for index in range(3):
            scheduler.admit(
                index, rng.choice([0, 90, 900, 9_000], rng.poisson(0.4)), 10 * MS * slot
            )
        play(scheduler, slot, rng.integers(4_000))
        core = scheduler.snapshot()[0]
        queues, totals = core["queues"], core["queues"]["totals"]
        assert core["left"] > -1_000
        assert (
            queues["units"] + queues["offset"] == queues["bytes"] + 30 * queues["packets"]
        ).all()
        whole = totals["sent_bytes"] + 30 * totals["sent"]
        assert (totals["quota_units"] == whole + queues["offset"]).all()
