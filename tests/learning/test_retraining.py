import json

import numpy as np
import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from gateway.policy.names import Candidate
from tests.support.live import wait_for
from tests.support.recordings import record
from training.evaluation.steady import Horizon, steady_trial
from training.retraining import Retraining
from training.simulation.inputs import replaying
from training.simulation.outages import find_outages

# The link cannot carry both classes, and a drop from the second costs a hundredth as much.
UNEQUAL = "deadline_ms = 50\nbudget = 0.1\nweight = 100", ""
SLOW = 'source = "uniform", min_pps = 1_200, max_pps = 2_000'


@pytest.fixture
def recorded(write_site, tmp_path):
    def make(policy, *classes, slots=6_000, **keys):
        file = write_site(*classes, trial_slots=5_000, **keys)
        return file, record(load_config(file), tmp_path / "day.npz", slots, Candidate(policy))

    return make


def test_a_better_candidate_is_written_from_the_recordings_own_settings(run, recorded, tmp_path):
    file, recording = recorded("static", *UNEQUAL, link=SLOW)
    file.unlink()
    status, out, _ = run("retrain", "--recording", recording, "-o", tmp_path / "new.onnx")
    assert (status, "Accepted: " in out, "static (in service)" in out) == (0, True, True)
    assert (tmp_path / "new.onnx").exists()


@pytest.mark.parametrize(
    ("link", "words"),
    [(SLOW, "not a gain of over 5%"), ('source = "fixed", rate_pps = 9_000', "no congestion")],
)
def test_nothing_better_writes_nothing_and_exits_0(run, recorded, tmp_path, link, words):
    file, recording = recorded("strict", *UNEQUAL, link=link)
    status, out, _ = run("retrain", file, "--recording", recording, "-o", tmp_path / "new.onnx")
    assert (status, "Nothing better: " in out, words in out) == (0, True, True)
    assert not (tmp_path / "new.onnx").exists()


def test_a_candidate_that_loses_less_but_breaks_a_budget_is_refused(scenario, tmp_path):
    config = scenario("paper").model_copy(update={"guard": False})
    retraining = Retraining(config, record(config, tmp_path / "day.npz", 60_000), seed=0)

    def decide(rule):
        return retraining.decide(retraining.baselines.rules[rule])

    assert decide(Rule.HEADROOM).accepted
    assert not decide(Rule.DYNAMIC).accepted
    assert "alarm's violation rate" in decide(Rule.DYNAMIC).reason


def test_keeping_a_budget_that_was_broken_is_worth_more_loss(scenario, tmp_path):
    config = scenario("paper").model_copy(update={"guard": False})
    file = record(config, tmp_path / "day.npz", 20_000, Candidate("dynamic"))
    retraining = Retraining(config, file, seed=0)
    decision = retraining.decide(retraining.baselines.rules[Rule.STRICT])
    assert (decision.accepted, "leaves alarm a violation rate" in decision.reason) == (True, True)


def test_keeping_a_max_missed_that_was_broken_is_reason_enough(write_site, tmp_path):
    file = write_site("deadline_ms = 50\nmax_missed = 0.02", "weight = 9", link=SLOW)
    config = load_config(file).model_copy(update={"guard": False})
    recording = record(config, tmp_path / "day.npz", 6_000, Candidate("static"))
    retraining = Retraining(config, recording, seed=0)
    decision = retraining.decide(retraining.baselines.rules[Rule.STRICT])
    assert (decision.accepted, "of c0's packets late or dropped" in decision.reason) == (True, True)


def test_the_holdout_is_each_even_block_exactly_once(scenario, tmp_path):
    numbered = np.arange(12_000, dtype=np.float32) + 1e4
    file = record(scenario("paper"), tmp_path / "day.npz", 12_000, capacity=numbered)
    config = replaying(scenario("paper"), file)
    trial = steady_trial(config, Horizon(0), 64, 2_000, 0, "even")
    played = next(trial.batches(config))[0].draw(trial.slots).capacity.T.ravel() - 1e4
    assert played.tolist() == [slot for slot in range(12_000) if slot // 1_000 % 2 == 0]


def test_an_outage_is_named_and_set_aside(run, write_site, tmp_path):
    config, capacity = load_config(write_site(*UNEQUAL, link=SLOW)), np.full(12_000, 16, "f4")
    capacity[3_050:7_000] = 0
    capacity[5_000] = 1  # a probe that got through
    file = record(config, tmp_path / "day.npz", 12_000, Candidate("static"), capacity=capacity)
    status, out, _ = run("retrain", "--recording", file)
    assert (status, "Accepted: " in out) == (0, True)
    assert "An outage is set aside, from 30 s to 71 s into the recording." in out
    whole = json.loads(run("evaluate", config.file, "--recording", file, "--json")[1])
    assert whole["policies"][0]["classes"][0]["missed_fraction"] > 0.3


def test_a_fast_spell_does_not_make_the_rest_an_outage(write_site, tmp_path):
    config, capacity = load_config(write_site()), np.full(12_000, 16, "f4")
    capacity[:1_000] *= 1_000
    file = record(config, tmp_path / "day.npz", 12_000, capacity=capacity)
    assert find_outages(replaying(config, file)) == []


@pytest.mark.parametrize(("working", "words"), [(0, "was down"), (900, "800 slots outside its")])
def test_a_recording_that_is_all_outage_is_refused(run, write_site, tmp_path, working, words):
    capacity = np.where(np.arange(5_000) < working, 20, 0).astype("f4")
    file = record(load_config(write_site()), tmp_path / "day.npz", 5_000, capacity=capacity)
    status, _, err = run("retrain", "--recording", file)
    assert (status, words in err) == (1, True)


def test_too_short_a_recording_is_refused(run, recorded):
    file, recording = recorded("strict", slots=999)
    status, _, err = run("retrain", file, "--recording", recording)
    assert (status, "999 slots, too few" in err) == (1, True)


def test_swap_installs_an_accepted_candidate_but_not_over_another_policy(run, site, write_site):
    keys = load_config(write_site(*UNEQUAL, link=SLOW)).model_dump(mode="json", exclude_unset=True)
    for each in keys["classes"]:
        del each["ingress"], each["egress"]
    gateway = site(**keys, policy="static").start()
    file = record(gateway.config, gateway.folder / "day.npz", 2_000, Candidate("static"))
    assert run("retrain", gateway.file, "--recording", file, "--swap")[0] == 0
    assert gateway.policy == "retrained"
    status, _, err = run("retrain", gateway.file, "--recording", file, "--swap")
    assert (status, "now runs another policy" in err) == (1, True)


def test_the_running_gateway_is_the_default_source(run, site):
    gateway = site(slot_ms=1).start()
    wait_for(lambda: gateway.status()["uptime_seconds"] > 1.5)
    status, out, _ = run("retrain", gateway.file, "--swap")
    assert (status, "no congestion" in out, gateway.policy) == (0, True, "strict")
