import json
import zipfile

import numpy as np
import pytest

from gateway import Scheduler
from gateway.core.records import Rule
from gateway.daemon.history import History
from gateway.errors import ConfigError
from gateway.traces.recording import recorded_config
from gateway.traces.traffic import read_traffic
from tests.support.recordings import record
from tests.support.sites import MS, site
from training.simulation.conditions import Conditions
from training.simulation.inputs import describe_inputs, replaying, simulated

TRAFFIC = {"traffic": {"model": "poisson", "rate_pps": 500}}
UNIFORM = {"source": "uniform", "min_pps": 100, "max_pps": 2_000}
SITE = site(TRAFFIC, TRAFFIC, link=UNIFORM)


def from_trace(file, **keys):
    traffic = {"traffic": {"model": "trace", "file": str(file)}}
    return site(traffic, traffic, **keys)


def test_history_keeps_its_last_slots_and_shows_a_stall_as_empty_ones():
    config = site({"buffer_packets": 2}, history_minutes=5 / 6_000, max_packet_bytes=50)
    scheduler = Scheduler(config)
    history = History(config, scheduler.cores)
    for slot in 0, 1, 2, 3, 4, 7, 8:
        scheduler.start_slot(10 * MS * slot, 0)
        scheduler.admit(0, [10] * slot + [51], 10 * MS * slot)  # the last is oversize
        history.add(slot, slot + 0.5, blocked=slot == 7, guessed=slot == 8)
    found = history.recording(config, Rule.EDF, minutes=None)
    assert found.packets.ravel().tolist() == [4, 0, 0, 7, 8]
    assert found.bytes.ravel().tolist() == [40, 0, 0, 70, 80]
    assert found.capacity.tolist() == [4.5, 0, 0, 7.5, 8.5]
    assert (found.blocked.argmax(), found.guessed.argmax(), found.policy.name) == (3, 4, "edf")
    assert history.recording(config, Rule.EDF, 2 / 6_000).capacity.tolist() == [7.5, 8.5]


def test_a_recording_plays_back_its_traffic_with_its_capacity(tmp_path):
    file = record(SITE, tmp_path / "a.npz", 300)
    original = Conditions(SITE, 1, seed=0).draw(300)
    for config in replaying(SITE, file), simulated(from_trace(file, link=UNIFORM), guard=False):
        np.testing.assert_equal(Conditions(config, 1, seed=9).draw(300), original)
    assert recorded_config(file).model_dump() == SITE.model_dump()


def test_a_changed_link_is_simulated_as_it_is_now(tmp_path):
    config = simulated(from_trace(record(SITE, tmp_path / "a.npz", 300)), guard=False)
    assert set(Conditions(config, 1, seed=0).draw(300).capacity.flat) == {10}


def test_lower_bounds_are_named(tmp_path):
    half = np.arange(100) < 50
    file = record(
        SITE, tmp_path / "a", 100, guessed=half, blocked=np.stack([half & False, half], 1)
    )
    said = "\n".join(describe_inputs(replaying(SITE, file)))
    assert "c1 made its producers wait in 50.0% of slots" in said
    assert "not full in 50% of slots" in said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"format": 2}, "format is 2, newer"),
        ({"slot_ms": 5}, "slot_ms = 5, not 10"),
        ({"classes": ["c0", "other"]}, "no class 'c1'"),
        ({"classes": ["c0"]}, "packets.npy should hold"),
        ({"policy": "mine"}, "no policy.onnx"),
        ({"unit": 7}, "unit is missing or damaged"),
    ],
)
def test_a_recording_that_does_not_fit_is_refused(tmp_path, change, words):
    file = record(SITE, tmp_path / "a.npz", 10)
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(tmp_path / "b.npz", "w") as new:
        for name in old.namelist():
            content = old.read(name)
            is_header = name.endswith(".json")
            new.writestr(name, json.dumps(json.loads(content) | change) if is_header else content)
    with pytest.raises(ConfigError, match=words):
        read_traffic(from_trace(tmp_path / "b.npz"))


def test_a_recording_that_was_cut_short_is_refused(tmp_path):
    file = record(SITE, tmp_path / "a.npz", 1_000)
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ConfigError, match="damaged or cut short"):
        replaying(SITE, file)
