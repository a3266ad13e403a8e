"""Sites whose buffers only a disk could hold."""

import json

import numpy as np
import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from gateway.errors import ConfigError
from gateway.policy.loading import drift, load_policy
from tests.support.recordings import record
from tests.support.sites import site
from training.simulation import simulator
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator, runs_that_fit

HUGE = {"store": "disk", "buffer_packets": 10**10}


def flooded(**keys):
    """Classes that are offered 3,000 packets a second each, on a link of 1,000."""
    each = {"traffic": {"model": "poisson", "rate_pps": 3_000}, "deadline_ms": 50}
    return site(each | keys, each | {"buffer_packets": 50}, each | keys)


def play(config):
    return Simulator(config, Conditions(config, 3, seed=1)).run(Rule.EDF, 1_000)


def test_train_evaluate_and_retrain_take_such_a_site(run, write_site, tmp_path):
    huge = 'store = "disk"\nbuffer_packets = 10_000_000_000'
    file, output = write_site("deadline_ms = 20\nbudget = 0.1", huge), tmp_path / "mine.onnx"
    assert run("train", file, "-o", output)[0] == 0
    config = load_config(file)
    assert not drift(config, load_policy(config, str(output)))
    out = run("evaluate", file, "--episodes", 2, "--json")[1]
    assert {each["classes"][1]["dropped"] for each in json.loads(out)["policies"]} == {0}
    recording = record(config, tmp_path / "day.npz", 3_000)
    assert run("retrain", "--recording", recording, "-o", tmp_path / "new.onnx")[0] == 0


@pytest.mark.parametrize(
    "keys", [{"buffer_packets": 100_000}, {"buffer_packets": 9_000, "when_full": "drop_oldest"}]
)
def test_a_ring_that_grows_gives_what_a_whole_one_does(monkeypatch, keys):
    grown = play(flooded(**keys))
    assert grown["backlog"].max() > 2 * simulator._FIRST_RING
    monkeypatch.setattr(simulator, "_FIRST_RING", 100_000)
    assert np.array_equal(grown, play(flooded(**keys)))


def test_memory_follows_the_traffic_and_not_the_buffer():
    assert np.array_equal(play(flooded(**HUGE)), play(flooded(buffer_packets=100_000)))
    assert runs_that_fit(flooded(**HUGE), 1_000) >= 64


def test_a_queue_that_outgrows_memory_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(simulator, "MOST_IN_MEMORY", 10_000)
    with pytest.raises(ConfigError, match=r"class 'c\d': its simulated queue grows past 10,000"):
        play(flooded(**HUGE))
