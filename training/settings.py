"""The `[training]` table of a configuration. Every key is optional."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from gateway.config import Config
from gateway.config.links import FixedLink, TraceLink, UniformLink
from gateway.config.loading import validate
from gateway.config.values import Table
from gateway.core.records import MAX_WINDOW
from gateway.policy.metadata import FeatureName

DEEP_BUFFER_BYTES = 1_000_000
MOST_LOSS = 0.5

SimulatedLink = Annotated[FixedLink | UniformLink | TraceLink, Field(discriminator="source")]

# Algorithm 1 as published. The paper's parameter table is lost, so the figures are our choices.
_PAPER: dict[str, Any] = {
    **{"features": ["backlog", "violation", "capacity"], "window": 4, "beta": 5, "by_claim": False},
    **{"reward": "throughput", "reward_scale": 1, "missed_cost": 0, "load_spread": 0},
    **{"steps": 10_000, "environments": 1, "episode_slots": 200, "warmup_steps": 1_000},
    **{"updates_per_step": 1, "batch_size": 128, "critic_sees": "action", "gamma": 0.95},
    **{"tau": 0.005, "learning_rate": 1e-3, "initial_temperature": 0.2, "target_entropy": -1},
    **{"multiplier_update": "episode", "budget_share": 1, "initial_multiplier": 0},
    **{"max_multiplier": 20, "multiplier_rate": 0.01, "action": "sending"},
    **{"actor_rate_share": 1, "rules_compete": False, "checkpoints": 15, "trim_rounds": 0},
}
_PRESETS = {"paper": _PAPER, "sac": _PAPER | {"beta": 1, "multiplier_update": "never"}}


class StatedPath(Table):
    """The way to an uplink's receiver."""

    round_trip_ms: float = Field(gt=0, le=10_000)  # with no queue
    buffer_bytes: int = Field(DEEP_BUFFER_BYTES, ge=1_500, le=1 << 30)  # the modem's
    loss: float = Field(0.0, ge=0, le=MOST_LOSS)  # each way


class Settings(Table):
    """Hyperparameters. None has a unit of the site's, so the defaults carry from site to site."""

    link: SimulatedLink | None = None  # stands in for one that is reported or measured
    path: StatedPath | None = None  # to an uplink's receiver

    preset: Literal["default", "paper", "sac"] = "default"  # changes the defaults below

    features: list[FeatureName] = Field(
        ["backlog", "capacity", "due", "age", "arrivals"], min_length=1
    )
    window: int = Field(1, ge=1, le=MAX_WINDOW)
    action: Literal["waiting", "sending"] = "waiting"  # which of them the actor shares out
    beta: float = Field(3.0, gt=0, le=50)
    by_claim: bool = True
    reward: Literal["loss", "throughput"] = "loss"
    reward_scale: float = Field(20.0, gt=0, le=1e6)  # for a mean slot's traffic, lost or sent
    missed_cost: float = Field(1.0, ge=0, le=1e6)  # of a mean slot's packets missed
    load_spread: float = Field(0.1, ge=0, lt=1)

    steps: int = Field(1_000, ge=1, le=100_000_000)  # each is a slot in every environment
    environments: int = Field(256, ge=1, le=4_096)
    episode_slots: int = Field(2_000, ge=1, le=1_000_000)
    warmup_steps: int = Field(100, ge=1, le=1_000_000)
    updates_per_step: int = Field(2, ge=1, le=1_000)
    batch_size: int = Field(256, ge=1, le=65_536)
    replay_size: int = Field(200_000, ge=4_096, le=10_000_000)

    width: int = Field(64, ge=1, le=512)
    critic_sees: Literal["allocation", "action"] = "allocation"
    gamma: float = Field(0.9, ge=0, lt=1)
    tau: float = Field(0.02, gt=0, le=1)
    learning_rate: float = Field(3e-3, gt=0, le=1)
    actor_rate_share: float = Field(0.5, gt=0, le=1)  # of that
    initial_temperature: float = Field(0.02, gt=0, le=100)
    target_entropy: float = Field(0.2, ge=-10, le=0.6)  # of each number; a uniform one has 0.69

    multiplier_update: Literal["step", "episode", "never"] = "step"
    budget_share: float = Field(0.8, gt=0, le=1)  # of each budget, that training aims to spend
    initial_multiplier: float = Field(0.2, ge=0, le=1e6)
    max_multiplier: float = Field(100.0, gt=0, le=1e6)
    multiplier_rate: float = Field(0.008, ge=0, le=1)

    rules_compete: bool = True
    trim_rounds: int = Field(30, ge=0, le=100_000)
    checkpoints: int = Field(5, ge=1, le=10_000)
    trial_runs: int = Field(64, ge=8, le=100_000)
    trial_slots: int = Field(5_000, ge=4, le=100_000_000)

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, keys: dict[str, Any]) -> dict[str, Any]:
        keys = _PRESETS.get(str(keys.get("preset")), {}) | keys
        if "imitation_steps" in keys:  # a released spelling
            keys["rules_compete"] = keys.pop("imitation_steps") != 0
        return keys

    @field_validator("features")
    @classmethod
    def _each_once(cls, features: list[FeatureName]) -> list[FeatureName]:
        if len(set(features)) < len(features):
            raise ValueError("name each feature once")
        return features


def read_settings(config: Config) -> Settings:
    """A site's hyperparameters. Raises `ConfigError`."""
    return validate(Settings, config.training, config.file, within="training")
