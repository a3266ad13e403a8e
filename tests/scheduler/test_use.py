"""What a scheduler takes as its policy, and what it refuses."""

import pytest

from gateway import Scheduler
from gateway.config.rules import RULES
from gateway.core.records import Rule
from gateway.errors import PolicyError
from gateway.policy.actor import Actor
from gateway.policy.loading import policy_name
from tests.support import policies
from tests.support.sites import BYTES, site

CONFIG = site(*[{}] * 8, fallback="drr")
OTHER_SITES = {
    "fewer classes": site(*[{}] * 3),
    "more classes": site(*[{}] * 9),
    "other names": site(*[{}] * 7, {"name": "x"}),
    "other slot": site(*[{}] * 8, slot_ms=5),
    "other unit": site(*[{}] * 8, link=BYTES),
}


def serves(scheduler):
    scheduler.admit(7, [1] * 3, 0)
    scheduler.start_slot(0, 100)
    return scheduler.plan() == [0] * 7 + [3]


@pytest.mark.parametrize("other", OTHER_SITES)
def test_an_actor_for_another_site_is_refused(other):
    actor = Actor(policies.build(OTHER_SITES[other]), "foreign")
    with pytest.raises(PolicyError, match="policy foreign: trained for"):
        Scheduler(CONFIG, actor)
    scheduler = Scheduler(CONFIG, "edf")
    with pytest.raises(PolicyError, match="policy foreign: trained for"):
        scheduler.use(actor)
    assert scheduler.in_service is Rule.EDF
    assert serves(scheduler)


@pytest.mark.parametrize("name", [*RULES, "mine.onnx"])
def test_use_takes_the_names_that_the_constructor_does(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.onnx").write_bytes(policies.build(CONFIG))
    scheduler = Scheduler(CONFIG)
    scheduler.use(name)
    assert serves(scheduler)
    assert policy_name(scheduler.in_service) == name.removesuffix(".onnx")


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ("efd", PolicyError),
        ("missing.onnx", PolicyError),
        ("paper", PolicyError),
        (Rule.ACTOR, PolicyError),
        (4, TypeError),
        (None, TypeError),
    ],
)
def test_a_bad_argument_leaves_the_scheduler_as_it_was(bad, error):
    scheduler = Scheduler(CONFIG, "edf")
    scheduler.fall_back("a reason")
    before = scheduler.cores.tobytes()
    with pytest.raises(error):
        scheduler.use(bad)
    assert (scheduler.policy, scheduler.failure) == (Rule.EDF, "a reason")
    assert scheduler.cores.tobytes() == before
    assert serves(scheduler)
