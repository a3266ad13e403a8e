"""Trials that outlast a site's buffers, and that do not overstate their evidence."""

import json

import numpy as np
import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from training.evaluation import steady
from training.evaluation.acceptance import doubts, faults
from training.evaluation.scoring import score
from training.evaluation.steady import Horizon, find_horizon, steady_trial
from training.evaluation.trial import Trial
from training.simulation.conditions import Conditions
from training.simulation.simulator import Simulator

LINK = 'source = "fixed", rate_pps = 1_000'


def offering(rate, keys="", model="poisson"):
    return f'traffic = {{ model = "{model}", rate_pps = {rate} }}\n{keys}'


def slow_overload(write_site, buffer):
    """The backlog grows by a packet a slot, and is late from 9,000 packets."""
    bulk = f"deadline_ms = 10_000\nbudget = 0.01\nbuffer_packets = {buffer}"
    return write_site(
        offering(200, "deadline_ms = 50\nbudget = 0.01"), offering(900, bulk), link=LINK
    )


def test_a_budget_that_breaks_only_once_the_backlog_has_built_fails(run, write_site, tmp_path):
    file = slow_overload(write_site, 12_000)
    status, out, _ = run("train", file, "-o", tmp_path / "policy.onnx")
    assert (status, out.startswith("The policy fails")) == (1, True)

    def bulk(*options):
        out = run("evaluate", file, "--policy=strict", "--json", *options)[1]
        return json.loads(out)["policies"][0]["classes"][1]

    settled = bulk()
    assert bulk("--episodes=4", "--slots=5000")["violation_rate"] == 0
    assert settled["violation_rate"] > 0.9
    assert settled["received"] == settled["sent"] + settled["dropped"] + settled["queued"]
    assert settled["peak_backlog"] == 12_000
    assert 10_000 < settled["p99_delay_ms"] < 20_000


def test_a_backlog_that_outlasts_every_run_is_owned_up_to(write_site, monkeypatch):
    monkeypatch.setattr(steady, "_MOST_SETTLE", 3_200)
    config = load_config(slow_overload(write_site, 100_000))
    trial = steady_trial(config, find_horizon(config), 8, 200, 0)
    result = score(config, Rule.STRICT, trial)
    assert result.classes[1].keeps_budget
    assert "c1's packets only add to its backlog" in faults(result, trial)[0].reason
    assert "still growing after 32 s" in next(doubts(result, trial))


def test_a_large_backlog_does_not_hide_a_small_one_that_is_growing(write_site):
    """The first class's grows by a tenth of a packet a slot."""
    slow = offering(1_010, "buffer_packets = 500", "periodic")
    file = write_site(slow, offering(90_000, "buffer_packets = 10_000"), link=LINK)
    assert find_horizon(load_config(file)).settle > 5_000


@pytest.mark.parametrize(("deadline_ms", "settle"), [(50, 800), (60_000, 12_000)])
def test_runs_outlast_the_deadlines(write_site, deadline_ms, settle):
    file = write_site(offering(500, f"deadline_ms = {deadline_ms}\nbudget = 0.1"), link=LINK)
    assert find_horizon(load_config(file)) == Horizon(settle)


@pytest.mark.parametrize(("rate", "is_enough"), [(10, True), (0.1, False)])
def test_a_rare_class_gets_a_longer_trial_or_a_warning(run, write_site, tmp_path, rate, is_enough):
    """The trial that is asked for would have 4,000 active slots at most, and 1% takes 5,000."""
    alarm = offering(rate, "deadline_ms = 50\nbudget = 0.01")
    file = write_site(alarm, offering(500), link=LINK, trial_slots=5_000)
    status, out, _ = run("train", file, "-o", tmp_path / "policy.onnx")
    assert status == 0
    assert ("The policy passes" in out, "c0 is too rare to judge" not in out) == (is_enough,) * 2


def test_a_budget_of_zero_is_given_no_credit_that_it_could_never_earn(write_site):
    config = load_config(write_site("deadline_ms = 20\nbudget = 0", ""))
    trial = Trial(8, 1_000, 0, settle=200)
    assert score(config, Rule.STATIC, trial).loss == score(config, Rule.STRICT, trial).loss > 0
    simulator = Simulator(config, Conditions(config, 1, 0))
    simulator.give_credit(5)
    assert simulator.cores["queues"][["credit", "missed_credit"]][0, 0].tolist() == (0, 0)


def test_playing_a_trace_again_is_no_more_evidence(write_site, tmp_path):
    rng = np.random.default_rng(0)
    working = np.repeat(rng.random(400) > 0.05, 100)
    (tmp_path / "link.up").write_text("\n".join(map(str, 1 + np.flatnonzero(working))))
    promise = offering(500, "deadline_ms = 30\nbudget = 0.045")
    config = load_config(write_site(promise, link='source = "trace", file = "link.up"'))

    def margin(trial):
        result = score(config, Rule.STRICT, trial)
        return result.bounds[0].upper - result.classes[0].violation_rate

    result = score(config, Rule.STRICT, trial := Trial(25, 4_000, 0))
    assert "the trace is too short to judge c0" in next(doubts(result, trial))
    once = margin(Trial(1, 4_000, 0))
    assert margin(Trial(25, 4_000, 0)) == pytest.approx(once, rel=0.15)
    assert margin(steady_trial(config, Horizon(800), 32, 1_000, 0)) == pytest.approx(once, rel=0.15)


def test_the_99th_percentile_and_the_peak_on_worked_numbers(write_site):
    """Ten packets a slot are each sent as the next begins, from 0.5 to 9.5 ms after they came."""
    config = load_config(write_site(offering(1_000, model="periodic"), link=LINK))
    result = score(config, Rule.STRICT, Trial(1, 100, 0, settle=10))
    assert result.peak_backlogs == [10]
    assert (result.delay_ms(0, 0.5), result.delay_ms(0, 0.99)) == pytest.approx((5, 9.9))
