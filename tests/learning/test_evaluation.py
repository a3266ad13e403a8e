import tracemalloc

import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from gateway.policy.loading import load_policy
from gateway.policy.metadata import TrainedFor
from gateway.policy.names import SHIPPED
from training.evaluation.scoring import EVERY_RULE, score
from training.evaluation.trial import Trial
from training.simulation.inputs import simulated

# From an independent per-packet simulation of paper.toml: 4,000 episodes of 200 slots, no guard.
# Alarm violations, control violations and loss, each with about four standard errors of its
# difference from a figure for 1,000 episodes.
REFERENCE = {
    Rule.STATIC: [(0.153, 0.01), (0.136, 0.016), (0.71, 0.16)],
    Rule.DYNAMIC: [(0.293, 0.018), (0.021, 0.006), (0.46, 0.14)],
    Rule.STRICT: [(0, 0), (0, 0), (2.55, 0.28)],
    Rule.EDF: [(0.0007, 0.0005), (0.0004, 0.0005), (1.38, 0.22)],
    Rule.HEADROOM: [(0, 0), (0.09, 0.014), (0.46, 0.14)],
}


@pytest.mark.parametrize("rule", REFERENCE, ids=lambda rule: rule.name)
def test_rules_give_the_reference_figures(scenario, rule):
    result = score(simulated(scenario("paper"), guard=False), rule, Trial(1_000, 200, 0))
    found = [result.classes[0].violation_rate, result.classes[1].violation_rate, result.loss]
    assert found == [pytest.approx(figure, abs=error) for figure, error in REFERENCE[rule]]


@pytest.mark.parametrize(
    ("name", "alarm_rate", "loss"), [("paper", 0.00025, 0.55), ("three-budgets", 0.005, 0.80)]
)
def test_shipped_policies_keep_their_budgets_unguarded(scenario, name, alarm_rate, loss):
    config = simulated(scenario(name), guard=False)
    actor = load_policy(config)
    result = score(config, actor, Trial(2_000, 200, 0))
    assert all(each.violation_rate <= each.budget for each in result.classes if each.budget)
    assert result.classes[0].violation_rate <= alarm_rate
    assert result.loss <= loss
    assert (
        actor.metadata.site
        == TrainedFor.of(config)
        == TrainedFor.of(load_config(SHIPPED / f"{name}.toml"))
    )


def test_every_policy_gets_the_same_traffic_and_accounts_for_it(scenario):
    config, trial = scenario("paper"), Trial(501, 3, 0)  # more than one batch
    results = [score(config, each, trial) for each in (load_policy(config), *EVERY_RULE)]
    assert len({tuple(each.received for each in result.classes) for result in results}) == 1
    for each in (each for result in results for each in result.classes):
        assert each.received == each.sent + each.dropped + each.queued
        assert each.sent_per_slot == each.sent / (501 * 3)
    assert score(config, Rule.STRICT, Trial(501, 3, 1)) not in results


def test_a_trace_is_one_run_from_its_start_that_repeats(write_site, tmp_path):
    # Each lap of 100 ms carries one packet in its first slot, and three in its sixth.
    (tmp_path / "link.up").write_text("51\n52\n53\n100\n")
    traffic = 'traffic = { model = "periodic", rate_pps = 1_000, packet_bytes = 1_500 }'
    config = load_config(write_site(traffic, link='source = "trace", file = "link.up"'))

    def sent(episodes, slots):
        return score(config, Rule.STRICT, Trial(episodes, slots, 0)).classes[0].sent

    # The first slot's one chance finds the queue empty. Later laps use it.
    assert [sent(1, 5), sent(2, 3), sent(100, 5)] == [0, 3, 50 * 4 - 1]


@pytest.mark.parametrize(
    ("buffer", "episodes", "slots", "most_mib"),
    [(30, 5_000, 1, 60), (30, 1, 300_000, 2), (1_000_000, 100, 1, 300)],
)
def test_memory_is_bounded(write_site, buffer, episodes, slots, most_mib):
    config = load_config(write_site(f"buffer_packets = {buffer}"))
    score(config, Rule.STRICT, Trial(1, 1, 0))  # loads the kernels
    tracemalloc.start()
    try:
        score(config, Rule.STRICT, Trial(episodes, slots, 0))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < most_mib << 20
