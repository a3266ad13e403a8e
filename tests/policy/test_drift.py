"""When a change to `max_missed` puts a policy out of date."""

import pytest

from gateway.policy.metadata import TrainedFor
from tests.support.sites import site

BUDGET = {"budget": 0.01}


def drift(trained, here, has_key):
    was, now = (TrainedFor.of(site({"deadline_ms": 50, **keys})) for keys in (trained, here))
    fields = was.model_dump()
    if not has_key:
        del fields["classes"][0]["max_missed"]
    return TrainedFor.model_validate(fields).drift(now)


@pytest.mark.parametrize(
    ("trained", "here", "has_key", "expected"),
    [
        (BUDGET, BUDGET, False, []),
        (BUDGET, BUDGET | {"max_missed": 0.02}, False, []),
        (BUDGET, BUDGET | {"max_missed": 0.1}, False, []),
        (BUDGET, BUDGET | {"max_missed": 0.01}, False, ["c0 max_missed 0.02, not 0.01"]),
        ({}, {"max_missed": 0.01}, False, ["c0 max_missed None, not 0.01"]),
        (BUDGET, {"budget": 0.02}, True, ["c0 budget 0.01, not 0.02"]),
        (BUDGET, BUDGET | {"max_missed": 0.02}, True, []),
        (BUDGET, BUDGET | {"max_missed": 0.1}, True, ["c0 max_missed 0.02, not 0.1"]),
    ],
)
def test_only_a_real_change_is_drift(trained, here, has_key, expected):
    assert drift(trained, here, has_key) == expected
