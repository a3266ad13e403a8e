import numpy as np
import pytest

from gateway.links.models import capacity_model
from tests.support.sites import site


def model(slot_ms=10, **link):
    return capacity_model(site({}, link=link).link, slot_ms)


def draw(link, slots):
    return link.draw(np.arange(slots), np.random.default_rng(0))


@pytest.mark.parametrize(
    ("rate", "units"),
    [({"rate_pps": 40_000}, 400), ({"rate_pps": 5}, 0.05), ({"rate_mbps": 8}, 10_000)],
)
def test_a_fixed_link(rate, units):
    link = model(source="fixed", **rate)
    assert [link.mean, link.peak, *draw(link, 3)] == pytest.approx([units] * 5)


def test_a_uniform_link_draws_each_whole_number_equally_often():
    values, counts = np.unique(
        draw(model(source="uniform", min_pps=300, max_pps=600), 40_000), return_counts=True
    )
    assert values.tolist() == [3, 4, 5, 6]
    assert counts == pytest.approx([10_000] * 4, rel=0.04)


def test_a_uniform_link_keeps_its_mean_between_fractional_bounds():
    drawn = draw(model(source="uniform", min_pps=10, max_pps=260), 40_000)
    assert (drawn.min(), drawn.max(), drawn.mean()) == pytest.approx((0.1, 2.6, 1.35), rel=0.02)
