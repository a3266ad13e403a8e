import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from gateway import Scheduler
from gateway.core.records import Rule
from gateway.daemon.history import History
from gateway.errors import ConfigError
from gateway.traces.recording import RecordedPath, pack, read_recording, recorded_config
from gateway.traces.traffic import read_traffic
from tests.support.live import ROOT
from tests.support.recordings import record
from tests.support.sites import BYTES, MS, site
from training.simulation.conditions import Conditions
from training.simulation.inputs import describe_inputs, replaying, simulated
from training.simulation.paths import ModelledPath, path_of

TRAFFIC = {"traffic": {"model": "poisson", "rate_pps": 500}}
UNIFORM = {"source": "uniform", "min_pps": 100, "max_pps": 2_000}
SITE = site(TRAFFIC, TRAFFIC, link=UNIFORM)


def from_trace(file, **keys):
    traffic = {"traffic": {"model": "trace", "file": str(file)}}
    return site(traffic, traffic, **keys)


def test_history_keeps_its_last_slots_and_shows_a_stall_as_empty_ones():
    config = site({"buffer_packets": 2}, history_minutes=5 / 6_000, max_packet_bytes=50)
    scheduler = Scheduler(config)
    history = History(config, scheduler.cores, scheduler.ring)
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


def test_history_keeps_each_slots_delay_and_what_it_missed():
    config = site({"buffer_packets": 2, "deadline_ms": 15}, max_packet_bytes=50)
    scheduler = Scheduler(config)
    history = History(config, scheduler.cores, scheduler.ring)
    for slot, capacity in enumerate([0, 0, 0, 1, 1, 1]):
        scheduler.start_slot(10 * MS * slot, capacity)
        scheduler.commit(scheduler.plan(), 10 * MS * slot)
        if slot == 0:  # two are kept, one finds the queue full, and one is oversize
            scheduler.admit(0, [10, 10, 10, 51], 2 * MS)
        history.add(slot, capacity, blocked=0, guessed=False)
    found = history.recording(config, Rule.EDF, minutes=None)
    assert found.delay_ms.ravel().tolist() == [0, 18, 28, 28, 38, 0]
    assert found.missed.ravel().tolist() == [1, 0, 2, 0, 0, 0]


def test_a_packet_read_after_its_slots_end_leaves_a_recording_that_opens(tmp_path):
    config = site({"buffer_packets": 1, "when_full": "drop_oldest"})
    scheduler = Scheduler(config)
    history = History(config, scheduler.cores, scheduler.ring)
    for slot, arrival_ms in enumerate([5, 21]):  # the loop wakes late, and the first is pushed out
        scheduler.start_slot(10 * MS * slot, 0)
        scheduler.admit(0, [10], arrival_ms * MS)
        history.add(slot, 0, blocked=0, guessed=False)
    file = tmp_path / "history.npz"
    file.write_bytes(pack(history.recording(config, Rule.EDF, minutes=None)))
    assert read_recording(file).delay_ms.ravel().tolist() == [0, 0]


def test_a_replay_says_that_it_leaves_out_an_uplinks_path(tmp_path):
    arrays = {
        "packets": np.array([[50, 0]] * 4, np.uint32),
        "delay_ms": np.array([[0, 0], [100, 0], [0, 0], [140, 0]], np.float32),
        "missed": np.array([[0, 0], [0, 0], [1, 0], [2, 0]], np.uint32),
    }
    plain = record(SITE, tmp_path / "plain", 4, **arrays)
    assert "uplink" not in "".join(describe_inputs(replaying(SITE, plain)))
    far = site(TRAFFIC, TRAFFIC, link=UNIFORM, uplink={"endpoint": "quic://127.0.0.1:5590"})
    file = record(far, tmp_path / "a", 4, **arrays)
    said = describe_inputs(replaying(SITE, file))
    assert sum("leaves out the path" in line for line in said) == 1
    assert [line for line in said if "a: as recorded" in line] == [
        "a: as recorded, to the receiver, c0 had a mean slot delay of 120.0 ms, and missed 1.50%"
    ]

    found = read_recording(file)
    header = found.header.model_copy(update={"format": 1})
    (tmp_path / "b").write_bytes(pack(replace(found, header=header, delay_ms=None, missed=None)))
    said = "\n".join(describe_inputs(replaying(SITE, tmp_path / "b")))
    assert "leaves out the path" in said
    assert "record again" in said


def test_a_replay_is_over_the_recorded_path_unless_one_is_stated(tmp_path):
    link, uplink = {"source": "measured", "max_mbps": 8}, {"endpoint": "quic://127.0.0.1:5590"}
    far = site(TRAFFIC, TRAFFIC, link=link, uplink=uplink)
    found = read_recording(record(site(TRAFFIC, TRAFFIC, link=BYTES), tmp_path / "plain", 10))
    header = found.header.model_copy(update={"path": RecordedPath(round_trip_ms=80, loss=0.01)})
    (file := tmp_path / "a").write_bytes(pack(replace(found, header=header)))
    recorded = ModelledPath(80, 1_000_000, 0.01, is_recorded=True, most_rate=1e6)
    for config in replaying(far, file), from_trace(file, link=link, uplink=uplink):
        assert path_of(simulated(simulated(config, guard=True), guard=False)) == recorded
    stated = far.model_copy(update={"training": {"path": {"round_trip_ms": 20}}})
    assert path_of(replaying(stated, file)) == ModelledPath(20, 1_000_000, 0, False, 1e6)
    assert path_of(replaying(far, tmp_path / "plain")) is None


def test_a_released_recording_has_no_delays():
    found = read_recording(ROOT / "tests/released/recording.npz")
    assert (found.header.format, found.delay_ms, found.missed) == (1, None, None)


@pytest.mark.parametrize("delay", [-1, np.nan, np.inf])
def test_an_impossible_delay_is_refused(tmp_path, delay):
    file = record(SITE, tmp_path / "a", 3, delay_ms=np.full((3, 2), delay, np.float32))
    with pytest.raises(ConfigError, match=r"delay_ms\.npy has a value"):
        replaying(SITE, file)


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
        ({"format": 3}, "format is 3, newer"),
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


def test_a_recording_whose_directory_is_damaged_is_refused(tmp_path):
    file = record(SITE, tmp_path / "a.npz", 1_000)
    content = bytearray(file.read_bytes())
    content[content.rindex(b"PK\x01\x02") + 8] |= 1  # which says that a member is encrypted
    file.write_bytes(content)
    with pytest.raises(ConfigError, match="damaged or cut short"):
        replaying(SITE, file)
