import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from gateway.config import load_config
from training.environment.batch import Environments
from training.environment.gym import GatewayEnv
from training.environment.task import Task
from training.settings import read_settings
from training.simulation.kernels import OUTCOME

STARVE_FIRST = np.array([-1, 1], np.float32)


@pytest.mark.filterwarnings("error")
def test_gymnasiums_checker_passes(scenario):
    check_env(GatewayEnv(scenario("paper")), skip_render_check=True)


def test_episodes_are_truncated_and_never_terminated(write_site):
    env = GatewayEnv(load_config(write_site(episode_slots=5)))
    for _ in range(2):
        env.reset(seed=0)
        ends = [env.step(STARVE_FIRST)[2:4] for _ in range(5)]
        assert ends == [(False, False)] * 4 + [(False, True)]


def test_reward_and_cost_of_a_starved_class_with_no_guard_to_save_it(write_site):
    traffic = 'traffic = { model = "periodic", rate_pps = 1_000 }'
    file = write_site(
        f"deadline_ms = 10\nbudget = 0.01\nweight = 3\n{traffic}",
        traffic,
        link='source = "fixed", rate_pps = 1_000',
        reward_scale=2,
        preset='"paper"',
        reward='"loss"',
        window=2,
    )
    env = GatewayEnv(load_config(file))
    env.reset(seed=0)
    for _ in range(10):
        state, reward, _, _, info = env.step(STARVE_FIRST)
    assert info["lost"].tolist() == [10, 0]
    assert reward == pytest.approx(-2 * 30 / 40)
    assert (info["cost"], info["costs"].tolist(), info["active"].tolist()) == (1, [1], [1])
    assert state == pytest.approx([1, 1, 1 / 3, 1 / 3, 1, 1, 0, 0, 1, 1])  # Eq. 3-8


def test_a_byte_link_is_the_same_task_as_its_packet_twin(write_site):
    def play(link):
        features = '["backlog", "units", "capacity", "age", "due", "arrivals"]'
        env = GatewayEnv(load_config(write_site("", link=link, features=features)))
        env.reset(seed=1)
        steps = [env.step(np.zeros(1, np.float32)) for _ in range(15)]
        return np.array([[*state, reward] for state, reward, *_ in steps])

    in_packets = play('source = "fixed", rate_pps = 1_000')
    assert in_packets[:, -1].min() < 0
    assert play('source = "fixed", rate_mbps = 1.6') == pytest.approx(in_packets)


def test_eq_13_and_the_charge_for_missed_packets_on_worked_numbers(write_site):
    classes = "deadline_ms = 10\nbudget = 0.01", "deadline_ms = 20"  # 10 packets a slot each
    outcomes = np.zeros((1, 2), OUTCOME)
    for key, values in {
        "sent": [4, 6],
        "lost": [1, 2],
        "missed": [3, 2],
        "delay_ms": [15, 99],
    }.items():
        outcomes[key] = values
    outcomes["violation"] = True

    def task(preset):
        return GatewayEnv(load_config(write_site(*classes, preset=f'"{preset}"'))).task

    assert task("paper").reward(outcomes) == pytest.approx([(2 * (4 - 1) + (6 - 40 - 2)) / 30])
    assert task("sac").reward(outcomes) == pytest.approx([(2 * (4 - 5 - 1) + (6 - 40 - 2)) / 30])
    assert task("paper").costs(outcomes).tolist() == [[1]]
    assert task("sac").costs(outcomes).size == 0
    assert task("default").costs(outcomes)[0] == pytest.approx([1, 3 / 10])


def test_a_class_with_only_max_missed_pays_only_for_missed_packets(write_site):
    task = GatewayEnv(load_config(write_site("", "deadline_ms = 10\nmax_missed = 0.01"))).task
    outcomes = np.zeros((1, 2), OUTCOME)
    outcomes["violation"], outcomes["missed"] = True, 3
    assert task.costs(outcomes)[0] == pytest.approx([3 / 10])


def test_half_the_environments_have_the_stated_load_and_the_others_a_spread(write_site):
    traffic = 'traffic = { model = "periodic", rate_pps = 10_000 }'
    environments = Environments(GatewayEnv(load_config(write_site(traffic))).task, 200, 0)
    offered = environments.step(np.zeros((200, 1), np.float32))[1]["offered"][:, 0]
    assert set(offered[:100]) == {100}
    assert 90 <= offered[100:].min() < 93 < 107 < offered[100:].max() <= 110


def test_a_slot_that_the_guard_rescues_costs_a_violation(write_site):
    """The action gives the first class all the grace that there is, on a link that is too slow."""
    traffic = 'traffic = { model = "periodic", rate_pps = 1_000 }'
    promise = f"deadline_ms = 20\nbudget = 0.01\nbuffer_packets = 1_000\n{traffic}"
    link = 'source = "fixed", rate_pps = 1_200'
    config = load_config(write_site(promise, traffic, link=link, episode_slots=1_000))
    environments = Environments(Task(config, read_settings(config)), 1, 0)
    costs = [environments.step(np.array([[1, -1, 1]], "f4"))[0].costs[0, 0] for _ in range(300)]
    totals = environments.simulator.cores["queues"]["totals"][0, 0]
    assert sum(costs) > totals["violation_slots"] > 0
