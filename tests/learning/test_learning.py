"""What only learning can do: no rule competes, nothing is trimmed, and any seed should pass."""

import pytest

from gateway.config import load_config
from gateway.core.records import Rule
from training.recipe import make_recipe
from training.trainer import train

# Each class offers all that the link can carry, so whatever one sends, the other loses.
LINK = 'source = "fixed", rate_pps = 1_000'
BRIEF = {"steps": 150, "environments": 32, "episode_slots": 100, "batch_size": 64, "width": 32}


@pytest.fixture
def learn(write_site):
    def on(*classes, **keys):
        file = write_site(*classes, link=LINK, rules_compete="false", trim_rounds=0, **BRIEF | keys)
        file.write_text(f"guard = false\n{file.read_text()}")
        return train(make_recipe(load_config(file), seed=0))

    return on


def test_it_learns_which_class_is_dear(learn):
    """Both runs start from the same network, so a lucky start cannot win them both."""
    first, second = learn("weight = 10", ""), learn("", "weight = 10")
    best = first.baselines.rules[Rule.STRICT].loss
    assert first.baselines.rules[Rule.STATIC].loss > 4 * best
    assert max(first.score.loss, second.score.loss) < 1.5 * best


def test_its_multiplier_makes_it_keep_max_missed_at_a_cost_in_loss(learn):
    """Reward alone would starve the cheap class, and the multiplier starts too low to stop that."""
    trained = learn(
        "weight = 3",
        "deadline_ms = 100\nmax_missed = 0.2",
        initial_multiplier=0.05,
        multiplier_rate=0.1,
        steps=300,
    )
    assert not trained.baselines.rules[Rule.STRICT].classes[1].keeps_budget
    assert trained.score.classes[1].keeps_budget
