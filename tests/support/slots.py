"""Drives a scheduler through slots in which every consumer takes what it is offered."""

import numpy as np

from gateway import Scheduler
from tests.support.sites import MS

SLOT = 10 * MS


def serve(scheduler, now_ns, capacity):
    """Start a slot and send all of its plan."""
    scheduler.start_slot(now_ns, capacity)
    quotas = scheduler.plan()
    assert not scheduler.commit(quotas, now_ns)
    return quotas


def holding(config, *sizes, policy=None):
    """A scheduler whose classes were offered packets of these sizes at time 0."""
    scheduler = Scheduler(config, policy)
    for index, each in enumerate(sizes):
        scheduler.admit(index, each, 0)
    return scheduler


def saturate(scheduler, sizes, capacity, slots):
    """The packets sent, by slot and class, when every buffer is refilled before each slot."""
    sent = []
    for slot in range(slots):
        for index, size in enumerate(sizes):
            scheduler.admit(index, np.full(scheduler.room(index)[0], size), slot * SLOT)
        sent.append(serve(scheduler, slot * SLOT, capacity))
    return np.array(sent)


def drops(report):
    return {reason: count for reason, count in report.drops.items() if count}


def closed(scheduler):
    """The first class's report, with the current slot judged."""
    scheduler.end_slot()
    return scheduler.report()[0]


def deficits(scheduler):
    return scheduler.snapshot()["queues"]["deficit"][0, : len(scheduler.config.classes)]
