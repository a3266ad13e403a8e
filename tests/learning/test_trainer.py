from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from gateway import Scheduler
from gateway.config import load_config
from gateway.core.records import Rule
from gateway.policy.actor import Actor
from training import trainer
from training.csac.agent import Agent
from training.csac.loop import learn
from training.csac.replay import Replay
from training.environment.batch import Environments, Transitions
from training.environment.task import Task
from training.evaluation.scoring import score
from training.evaluation.trial import Trial
from training.export import Trim, export, export_rule, relabel
from training.recipe import make_recipe
from training.settings import Settings, read_settings
from training.trimming import trims

BUDGET = "deadline_ms = 30\nbudget = 0.2"


def train(config, seed):
    return trainer.train(make_recipe(config, seed))


@pytest.fixture(autouse=True)
def one_thread():
    torch.set_num_threads(1)


def test_the_same_seed_gives_the_same_file(write_site):
    config = load_config(write_site(rules_compete="false"))
    first, again, other = (train(config, seed).actor.content for seed in (3, 3, 4))
    assert first == again
    assert onnx.load_from_string(first).graph != onnx.load_from_string(other).graph


def test_torch_and_the_exported_file_give_the_same_quotas(scenario):
    task = Task(scenario("paper"), Settings(steps=30, warmup_steps=20))
    actor = list(learn(task, 0))[-1].agent.actor
    content = export(actor, task)
    onnx.checker.check_model(content, full_check=True)
    exported = Actor(content, "exported")
    in_torch, in_onnx = Environments(task, 8, 1), Environments(task, 8, 1)
    contested = 0
    for _ in range(100):
        actions = actor(torch.from_numpy(in_torch.states)).detach().numpy()
        exported_actions = exported.act(in_onnx.states)[:, task.learned]
        assert exported_actions == pytest.approx(actions, abs=1e-5)
        outcomes = in_torch.step(actions)[1]
        assert (in_onnx.step(exported_actions)[1]["quota"] == outcomes["quota"]).all()
        contested += (outcomes["backlog"] > outcomes["offered"]).any(1).sum()
    assert contested > 100  # slots in which the weights mattered


@pytest.mark.parametrize(("multiplier", "side"), [(0.0, 1), (5.0, -1)])
def test_the_multiplier_decides_between_reward_and_cost(write_site, multiplier, side):
    """A bandit in which a positive action earns reward, and is also a violation."""
    rng = np.random.default_rng(0)
    settings = Settings(gamma=0, width=16, learning_rate=0.01, critic_sees="action")
    settings = settings.model_copy(update={"action": "sending", "missed_cost": 0})
    task = Task(load_config(write_site(BUDGET)), settings)
    states, unused = rng.random((128, len(task.inputs)), np.float32), np.ones((128, 2), np.float32)
    actions = rng.uniform(-1, 1, (128, 1)).astype(np.float32)
    costs = (actions > 0).astype(np.float32)
    batch = Transitions(states, unused, actions, actions[:, 0], costs, states, unused)
    agent = Agent(task, states, 0)
    for _ in range(150):
        agent.update(batch, np.array([multiplier]))
    assert (side * agent.actor(torch.from_numpy(states)) > 0).all()


def test_targets_move_a_share_of_the_way_to_the_critics(scenario):
    task = Task(scenario("paper"), Settings(tau=0.25, learning_rate=0.1))
    batch = Environments(task, 8, 0).step(np.zeros((8, 4), "f4"))[0]
    agent = Agent(task, batch.states, 0)
    before = [weight.clone() for weight in agent.targets.parameters()]
    agent.update(batch, np.ones(2))
    after = zip(before, agent.critics.parameters(), agent.targets.parameters(), strict=True)
    for old, critic, target in after:
        assert not torch.equal(old, critic)
        torch.testing.assert_close(target, 0.75 * old + 0.25 * critic)


def test_replay_keeps_the_latest_rows_together():
    replay = Replay(5, np.random.default_rng(0))
    for first, expected in [(0, {0, 1, 2}), (3, {1, 2, 3, 4, 5})]:
        rows = np.arange(first, first + 3, dtype=np.float32)
        replay.add(Transitions(*(rows + offset for offset in range(7))))
        sample = replay.sample(100)
        assert set(sample.states) == expected
        assert (sample.next_states == sample.states + 5).all()


def test_the_file_holds_the_best_checkpoint_and_its_scores(write_site):
    trained = train(
        load_config(write_site(checkpoints=6, learning_rate=0.02, rules_compete="false")), 0
    )
    assert len({each.rank for each in trained.curve}) > 1
    scores = trained.actor.metadata.scores
    chosen = min(reversed(trained.curve), key=lambda each: each.rank)
    assert (scores["method"], scores["step"]) == ("csac", chosen.progress.step)
    graphs = [onnx.load_from_string(each.actor.content).graph for each in (trained, chosen)]
    assert graphs[0] == graphs[1]
    assert scores["loss"] == trained.score.loss


@pytest.mark.parametrize("rule", [Rule.EDF, Rule.HEADROOM])
def test_a_file_that_names_a_rule_is_that_rule(scenario, rule):
    config = scenario("paper")
    named = Actor(export_rule(config, rule), rule.name.lower())
    assert score(config, named, Trial(4, 2_000, 0)) == score(config, rule, Trial(4, 2_000, 0))
    quotas = []
    for policy in named, rule, Rule.STRICT:
        scheduler = Scheduler(config, policy)
        for index in 2, 1:
            scheduler.admit(index, [1] * 200 * index, 0)
        scheduler.start_slot(0, 100 if rule == Rule.HEADROOM else 300)
        quotas.append(scheduler.plan())
    assert quotas[0] == quotas[1]
    assert quotas[0] != quotas[2] or rule == Rule.EDF


def test_a_rule_is_written_where_learning_gains_nothing(write_site):
    """With one class there is no choice to make."""
    trained = train(load_config(write_site("")), 0)
    assert trained.learned.loss == trained.score.loss > 0
    assert (trained.method, trained.actor.rule) == ("strict", Rule.STRICT)


def test_nothing_is_learned_where_a_rule_loses_nothing(write_site):
    trained = train(load_config(write_site(link='source = "fixed", rate_pps = 9_000')), 0)
    assert (trained.method, trained.curve) == ("strict", [])


def test_trimming_alone_finds_the_class_that_is_dear(write_site):
    config = load_config(write_site("", "weight = 10", episode_slots=200, trim_rounds=15))
    task = Task(config, read_settings(config))
    network = Agent(task, Environments(task, 2, 0).states, 0).actor
    before, after = (
        score(config, Actor(export(network, task, trim), "trimmed"), Trial(8, 1_000, 1)).loss
        for trim in (None, list(trims(network, task, 0))[-1])
    )
    assert after < 0.7 * before


def test_the_exported_trim_is_added_before_the_squash(scenario):
    task, rng = Task(scenario("paper"), Settings()), np.random.default_rng(0)
    states = rng.random((5, len(task.inputs)), np.float32)
    trim = Trim(rng.random((len(task.inputs), 4), np.float32) / 9, rng.random(4, np.float32))
    actions = Actor(export(Agent(task, states, 0).actor, task, trim), "trimmed").act(states)
    assert actions[:, :4] == pytest.approx(np.tanh(states @ trim.weights + trim.biases), abs=1e-5)
    assert actions[:, 4:] == pytest.approx(1)


def test_a_class_that_is_too_rare_to_judge_is_always_sent_whole(write_site):
    rare = 'deadline_ms = 500\nbudget = 0.01\ntraffic = { model = "poisson", rate_pps = 0.5 }'
    heavy = 'traffic = { model = "poisson", rate_pps = 2_500 }'
    trained = train(load_config(write_site(heavy, rare, rules_compete="false")), 0)
    alarms = trained.score.classes[1]
    assert alarms.sent > 0
    assert trained.score.delay_ms(1, 1) <= 10
    assert trained.actor.act(np.ones((1, len(trained.actor.inputs)), "f4"))[0, 3] == pytest.approx(
        -1
    )
    assert "c1 is too rare to judge" in trained.actor.metadata.scores["doubts"][0]


@pytest.mark.parametrize("preset", ["paper", "sac"])
def test_the_papers_algorithms_are_settings_of_the_same_trainer(write_site, preset):
    trained = train(
        load_config(write_site(preset=f'"{preset}"', environments=1, imitation_steps=0)), 0
    )
    metadata = trained.actor.metadata
    assert [each.feature for each in metadata.state] == ["backlog", "violation", "capacity"]
    assert (metadata.by_claim, len(trained.curve[-1].progress.multipliers)) == (
        False,
        preset == "paper",
    )


@pytest.mark.parametrize(
    ("classes", "keys"),
    [
        ([""], {}),
        (["", ""], {}),
        (["deadline_ms = 500\nbudget = 0", 'when_full = "block"'], {}),
        ([BUDGET] * 16, {}),
        ([BUDGET, ""], {"link": 'source = "uniform", min_mbps = 0, max_mbps = 6'}),
        ([f'{BUDGET}\ntraffic = {{ model = "poisson", rate_pps = 0 }}'], {}),
        ([f"{BUDGET}\nbuffer_packets = 10_000_000", ""], {}),
    ],
    ids=["one class", "no budget", "zero budget", "16 budgets", "bytes", "idle", "huge buffer"],
)
def test_any_site_trains(write_site, classes, keys):
    config = load_config(write_site(*classes, **keys, rules_compete="false"))
    actor = train(config, 0).actor
    actions = actor.act(np.ones((2, len(actor.inputs)), np.float32))
    assert actions.shape == (2, 2 * len(classes))
    assert (np.abs(actions) <= 1).all()
    assert actor.metadata.site.unit == config.unit


def test_there_is_a_cost_value_and_a_multiplier_for_each_promise(write_site):
    config = load_config(
        write_site(BUDGET, "deadline_ms = 10", "deadline_ms = 9\nmax_missed = 0.1")
    )
    task = Task(config, read_settings(config))
    _, agent, multipliers, _ = next(learn(task, 0))
    rewards, costs = agent.critics(
        torch.zeros(7, len(task.inputs)), torch.ones(7, 4, 3), torch.zeros(7, 5)
    )
    assert task.constraints == [(0, "violation", 0.2), (0, "missed", 0.4), (2, "missed", 0.1)]
    assert (rewards.shape, costs.shape, multipliers.values.shape) == ((2, 7), (3, 7), (3,))


@pytest.mark.parametrize(("gain", "is_kept"), [(1.02, False), (1.04, True)])
def test_admission_is_kept_only_if_it_pays_on_the_final_trial(
    write_site, monkeypatch, gain, is_kept
):
    recipe = make_recipe(load_config(write_site(link='source = "fixed", rate_pps = 9_000')), 0)
    plain = recipe.baselines.rules[Rule.STRICT]

    def add_admission(config, seed, actor):
        metadata = actor.metadata.with_admission([[0.0] * 16] * 2)
        return Actor(relabel(actor.content, metadata), actor.name)

    monkeypatch.setattr(trainer, "add_admission", add_admission)
    monkeypatch.setattr(
        recipe.baselines, "score", lambda _: replace(plain, carried=gain * plain.carried)
    )
    trained = trainer.train(recipe)
    assert (trained.actor.metadata.admission is not None) == is_kept
    assert trained.admission_gain == pytest.approx(0.04 * is_kept)
