import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core import mapper
from gateway.core.records import MAX_CLASSES, SHARE
from tests.core import paper

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

# From the flattest softmax to the sharpest that a policy file may ask for.
softmax_weights = st.floats(-50, 50).map(math.exp)
whole_weights = st.integers(1, 20)


def claims(weights, limits):
    return st.lists(st.tuples(weights, limits), min_size=1, max_size=MAX_CLASSES)


def divide(weights, limits, units):
    shares = np.zeros(len(weights), SHARE)
    shares["weight"], shares["limit"] = weights, limits
    shares["quota"] = 99  # left from an earlier call
    mapper.divide(shares, units)
    return shares["quota"].tolist()


@pytest.mark.parametrize(
    ("weights", "limits", "units", "quotas"),
    [
        pytest.param([1, 2, 3], [9, 9, 9], 6, [1, 2, 3], id="exact"),
        pytest.param([1, 2, 3], [9, 9, 9], 10, [2, 3, 5], id="largest remainder"),
        pytest.param([1, 1, 1], [9, 9, 9], 4, [2, 1, 1], id="tie goes to the top"),
        pytest.param([1, 1, 1], [9, 9, 9], 5, [2, 2, 1], id="two ties"),
        pytest.param([1, 4, 1], [9, 9, 9], 2, [1, 1, 0], id="tie in thirds"),
        pytest.param([1, 1, 1], [0, 9, 9], 3, [0, 2, 1], id="a masked class wins no tie"),
        pytest.param([8, 1, 1], [2, 9, 9], 10, [2, 4, 4], id="clipped"),
        pytest.param([6, 3, 1], [1, 4, 9], 10, [1, 4, 5], id="clipped twice"),
        pytest.param([1e20, 1e-20], [1, 9], 5, [1, 4], id="surplus reaches a tiny weight"),
        pytest.param([1, 2, 3], [4, 0, 1], 50, [4, 0, 1], id="all fits"),
        pytest.param([1, 2, 3], [4, 5, 6], 0, [0, 0, 0], id="zero capacity"),
        pytest.param([1, 2, 3], [4, 5, 6], -7, [0, 0, 0], id="overdrawn"),
        pytest.param([0, 0], [0, 0], 5, [0, 0], id="all empty"),
        pytest.param([0.3], [9], 7, [7], id="one class"),
    ],
)
def test_worked_cases(weights, limits, units, quotas):
    assert divide(weights, limits, units) == quotas


@seeded
@given(
    claims(softmax_weights, st.integers(0, 50) | st.integers(0, 1 << 36)),
    st.integers(0, 500) | st.integers(0, 1 << 40),
)
def test_quotas_satisfy_equation_12(classes, units):
    weights, limits = zip(*classes, strict=True)
    quotas = divide(weights, limits, units)
    assert all(0 <= quota <= limit for quota, limit in zip(quotas, limits, strict=True))
    assert sum(quotas) == min(units, sum(limits))


@seeded
@given(claims(whole_weights, st.integers(0, 40)), st.integers(0, 300))
def test_whole_weights_give_the_papers_quotas_ties_included(classes, units):
    weights, limits = zip(*classes, strict=True)
    expected = paper.quotas_of(paper.masked_softmax(weights, limits), limits, units)
    assert divide(weights, limits, units) == expected


@seeded
@given(claims(softmax_weights, st.just(10_000)), st.integers(0, 10_000))
def test_unclipped_quotas_are_within_one_of_the_ideal_and_follow_the_weights(classes, units):
    weights, limits = map(np.array, zip(*classes, strict=True))
    quotas = np.array(divide(weights, limits, units))
    assert np.abs(quotas - units * weights / weights.sum()).max() < 1
    assert (quotas[:, None] >= quotas)[weights[:, None] > weights * (1 + 1e-9)].all()


@seeded
@given(claims(softmax_weights, st.integers(0, 3)), st.integers(0, 30), softmax_weights)
def test_the_weight_of_a_masked_class_changes_nothing(classes, units, other):
    weights, limits = zip(*classes, strict=True)
    changed = [weight if limit else other for weight, limit in classes]
    assert divide(changed, limits, units) == divide(weights, limits, units)
