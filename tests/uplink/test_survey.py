"""What a recording keeps of a measured link and its path."""

import numpy as np
import pytest

from gateway.core.records import Rule
from gateway.daemon.history import History
from gateway.links.live import Survey
from gateway.scheduler.scheduler import Scheduler
from tests.support.sessions import World
from tests.support.sites import MS, site

UPLINK = {"link": {"source": "measured", "max_mbps": 50}, "uplink": {"endpoint": "quic://[::1]:1"}}


def recording_of(surveys):
    config = site({}, **UPLINK)
    scheduler = Scheduler(config)
    history = History(config, scheduler.cores, scheduler.ring)
    for slot, survey in enumerate(surveys):
        scheduler.start_slot(10 * MS * slot, 0)
        history.add(slot, 999, guessed=False, blocked=0)
        history.revise(survey)
    return history.recording(config, Rule.EDF, None)


def test_capacity_is_put_in_the_slots_that_had_it_and_a_stall_is_empty():
    spans = [(0, 0, 0), (150, 0, 15), (0, 15, 15), (0, 15, 15), (0, 15, 15), (400, 35, 45)]
    spans += [(50, 45, 50)]
    found = recording_of(Survey(float(n), a * MS, b * MS, 0.0, 0.0, 0.0) for n, a, b in spans)
    assert found.capacity.tolist() == [100, 50, 0, 200, 250, 999, 999]  # the last are estimates
    assert found.header.path is None


@pytest.mark.parametrize(("overflowing", "buffer_bytes"), [(2, None), (8, 9_000)])
def test_the_buffer_is_known_only_if_it_keeps_overflowing(overflowing, buffer_bytes):
    surveys = [Survey(0.0, 0, 0, 60.0, 0.01, 9_000.0 * (slot < overflowing)) for slot in range(10)]
    path = recording_of([Survey(0.0, 0, 0, 0.0, 0.5, 0.0), *surveys]).header.path
    assert (path.round_trip_ms, path.buffer_bytes) == (60, buffer_bytes)
    assert path.loss == pytest.approx(0.01)


def test_a_recording_has_the_links_capacity_whatever_was_sent(monkeypatch):
    bulk = {"when_full": "block", "buffer_packets": 200, "compress": False}
    world = World(monkeypatch, bulk, mbps=4, trip_ms=60)

    def flood():
        while len(world.sources[0].waiting) < 20:
            world.offer(0, bytes(1_200))

    world.run(3, flood)
    world.uplink.pacer.paths["guard"]["held_back"] = 0.4
    monkeypatch.setattr(world.uplink.promises, "review", lambda _: None)
    before = world.uplink.session.written
    world.run(2, flood)
    assert world.uplink.session.written - before < 0.8 * 2 * 500_000
    world.is_cut = True
    world.run(5, flood)
    found = world.loop.history.recording(world.config, Rule.STRICT, None)
    assert found.capacity[30:60].min() > 4_500  # while rate control was still climbing
    assert found.capacity[320:480].mean() == pytest.approx(5_000, rel=0.05)
    assert np.count_nonzero(found.capacity[510:]) == 0  # from long before the link was given up
    assert found.header.path.round_trip_ms == pytest.approx(60, abs=4)
