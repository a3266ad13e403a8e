from types import SimpleNamespace

import numpy as np
import pytest

from gateway.errors import ConfigError
from gateway.traces.arrivals import require_traffic, sources
from tests.support.sites import site
from training.simulation.conditions import Conditions

POISSON = {"model": "poisson", "rate_pps": 1_500}
PERIODIC = {"model": "periodic", "rate_pps": 130, "packet_bytes": 7}
MMPP = {
    "model": "mmpp",
    "normal_pps": 2_500,
    "burst_pps": 10_000,
    "mean_normal_ms": 100,
    "mean_burst_ms": 20,
}


def source(traffic, loads):
    config = site({"traffic": traffic})
    (found,) = sources(config, np.array(loads, float)[:, None], np.random.default_rng(0))
    return SimpleNamespace(draw=lambda slots: found.draw(np.zeros((slots, len(loads)), int)))


@pytest.mark.parametrize(
    ("traffic", "mean"),
    [
        (POISSON, 15),
        (PERIODIC, 1.3),
        (MMPP, 37.5),
        ({**MMPP, "mean_normal_ms": 5, "mean_burst_ms": 1}, 37.5),  # modes shorter than a slot
    ],
)
def test_the_mean_is_the_configured_rate_times_the_load(traffic, mean):
    arrivals = source(traffic, [0, 1, 2]).draw(100_000)
    assert arrivals.packets.mean(0) == pytest.approx([0, mean, 2 * mean], rel=0.02)
    assert (arrivals.bytes == arrivals.packets * traffic.get("packet_bytes", 200)).all()


def test_poisson_variance_equals_its_mean():
    assert source(POISSON, [1]).draw(50_000).packets.var() == pytest.approx(15, rel=0.03)


def test_periodic_arrivals_stay_regular_across_draws():
    periodic = source(PERIODIC, [1] * 8)
    packets = np.concatenate([periodic.draw(7).packets for _ in range(100)])
    assert np.abs(packets.cumsum(0) - 1.3 * np.arange(1, 701)[:, None]).max() < 1


def test_mmpp_modes_last_their_mean_lengths_across_draws():
    mmpp = source({**MMPP, "normal_pps": 0}, [1] * 200)  # so that any arrival shows a burst
    bursting = np.concatenate([mmpp.draw(5).packets for _ in range(200)]) > 0
    before, after = bursting[:-1], bursting[1:]
    assert before.sum() / (before & ~after).sum() == pytest.approx(2, rel=0.03)
    assert (~before).sum() / (~before & after).sum() == pytest.approx(10, rel=0.03)


def test_mmpp_starts_in_its_steady_state():
    assert source(MMPP, [1] * 20_000).draw(1).packets.mean() == pytest.approx(37.5, rel=0.03)


def test_the_seed_fixes_traffic_and_capacity():
    link = {"source": "uniform", "min_pps": 0, "max_pps": 9_000}
    config = site(*({"traffic": each} for each in (POISSON, POISSON, PERIODIC, MMPP)), link=link)
    first, again, other = (Conditions(config, 3, seed).draw(50) for seed in (1, 1, 2))
    for field in range(len(first)):
        assert np.array_equal(first[field], again[field])
        assert not np.array_equal(first[field], other[field])
    assert not np.array_equal(first.packets[:, 0], first.packets[:, 1]), "runs are independent"
    assert not np.array_equal(first.packets[..., 0], first.packets[..., 1]), "and so are classes"


def test_a_class_without_traffic_is_named():
    config = site({"traffic": POISSON}, {})
    require_traffic(config, every_class=False)
    with pytest.raises(ConfigError, match=r"classes\['c1'\]\.traffic.*poisson"):
        Conditions(config, 1, 0)
