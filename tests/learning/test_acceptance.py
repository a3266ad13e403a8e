import numpy as np
import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from gateway.errors import GatewayError
from training.commands.display import verdict
from training.evaluation.acceptance import Baselines, require_feasible
from training.evaluation.confidence import rate_bounds
from training.evaluation.trial import Trial
from training.simulation.conditions import Conditions
from training.simulation.inputs import simulated
from training.trainer import Trained


@pytest.mark.parametrize(("cluster", "rate"), [(1, 0.01), (20, 0.01), (8, 0.0002)])
def test_the_upper_bound_covers_the_true_rate_however_violations_cluster(cluster, rate):
    rng, trials = np.random.default_rng(0), 2_000  # each column stands for one whole trial
    clusters = rng.poisson(5_000 * rate / cluster, (64, trials))
    violations = clusters + rng.negative_binomial(np.maximum(clusters, 1), 1 / cluster) * (
        clusters > 0
    )
    bounds = rate_bounds(violations, np.full_like(violations, 5_000))
    uppers = np.array([each.upper for each in bounds])
    assert 0.935 < (uppers >= rate).mean() < 0.999


def test_no_violations_still_give_a_bound_above_zero():
    assert 0.003 < rate_bounds(np.zeros((50, 1)), np.full((50, 1), 20))[0].upper < 0.05


def test_only_rules_that_pass_are_credited(scenario):
    baselines = Baselines(simulated(scenario("three-budgets"), guard=False), Trial(16, 1_000, 0))
    edf, strict, dynamic = (baselines.rules[each] for each in (Rule.EDF, Rule.STRICT, Rule.DYNAMIC))

    def said(score, method, gain=0.0):
        return verdict(Trained(None, method, score, score, gain, baselines, []))

    assert baselines.best_rule == Rule.EDF
    assert said(strict, "strict", 0.04).splitlines()[1].endswith("and carries 4.0% more.")
    assert "The best rule that passes is edf" in said(edf, "csac")
    first = said(strict, "strict").splitlines()[0]
    assert "Nothing beats the rule strict" in first
    failed = said(dynamic, "csac")
    assert "fails" in failed
    assert "alarm's violation rate is" in failed
    assert "of alarm's packets are late or dropped, where 1.00% is allowed" in failed


@pytest.mark.parametrize("promise", ["budget = 0.01", "max_missed = 0.4"])
def test_a_class_may_miss_only_its_max_missed_whatever_strict_does(write_site, promise):
    def site(keys):  # half of each slot's packets overflow
        burst = 'traffic = { model = "periodic", rate_pps = 1_000 }\nbuffer_packets = 5'
        return load_config(write_site(f"deadline_ms = 20\n{keys}\n{burst}"))

    trial = Trial(8, 100, 0)
    assert Baselines(site(promise), trial).best_rule is None
    with pytest.raises(GatewayError, match=r"c0 cannot keep its max_missed .* 50.00% .* buffer"):
        require_feasible(site(promise), trial)
    assert Baselines(site("max_missed = 0.5"), trial).best_rule == Rule.STRICT
    require_feasible(site("max_missed = 0.5"), trial)


def test_a_budget_that_another_classes_min_share_makes_hopeless_is_refused(write_site):
    def site(share):
        promise, link = "deadline_ms = 50\nmax_missed = 0.01", 'source = "fixed", rate_pps = 1_500'
        return simulated(load_config(write_site(promise, f"min_share = {share}", link=link)), True)

    require_feasible(site(0), trial := Trial(8, 500, 0))
    with pytest.raises(GatewayError, match="lower another class's min_share"):
        require_feasible(site(0.9), trial)


def test_packets_that_are_still_waiting_count_as_missed(write_site):
    starved = "deadline_ms = 20\nmax_missed = 0.01\nbuffer_packets = 10_000"
    config = load_config(write_site("", starved, link='source = "fixed", rate_pps = 100'))
    baselines = Baselines(simulated(config, guard=False), Trial(8, 100, 0))
    result = baselines.rules[Rule.STRICT]
    waiting = result.classes[1]
    assert waiting.sent == waiting.dropped == 0
    assert result.misses[:, 1].sum() == waiting.missed > 0.9 * waiting.received
    assert waiting.oldest_wait_ms > 900
    assert "of c1's packets" in baselines.faults(result)[0].reason


def test_learning_and_judging_see_different_blocks_of_a_trace(write_site, tmp_path):
    """In its nth 10 s, this link has n + 1 chances in each 10 ms."""
    stamps = [ms + 1 for ms in range(0, 70_000, 10) for _ in range(ms // 10_000 + 1)]
    (tmp_path / "link.up").write_text("\n".join(map(str, [*stamps, 70_005])))
    config = load_config(write_site(link='source = "trace", file = "link.up"'))

    def blocks(part):
        conditions = Conditions(config, 4, 0, part=part)
        conditions.scatter()
        return set(np.round(conditions.draw(5_000).capacity[1:] / 1_500).flat)

    assert blocks("odd") == {2, 4, 6}
    assert blocks("even") - {2} == {1, 3, 5, 7}  # the trace's last chance wraps into its first slot
