"""The `[training]` table of a configuration. Every key is optional."""

from typing import Annotated

from pydantic import Field, field_validator

from gateway.config import Config
from gateway.config.links import FixedLink, MeasuredLink, ReportedLink, TraceLink, UniformLink
from gateway.config.loading import validate
from gateway.config.values import Table
from gateway.core.records import MAX_WINDOW
from gateway.errors import ConfigError
from gateway.policy.metadata import FeatureName

SimulatedLink = Annotated[FixedLink | UniformLink | TraceLink, Field(discriminator="source")]


class Settings(Table):
    """Hyperparameters. None has a unit of the site's, so the defaults carry from site to site."""

    link: SimulatedLink | None = None  # stands in for one that is reported or measured

    features: list[FeatureName] = Field(["backlog", "violation", "capacity"], min_length=1)
    window: int = Field(2, ge=1, le=MAX_WINDOW)
    beta: float = Field(5.0, gt=0, le=50)
    reward_scale: float = Field(20.0, gt=0, le=1e6)  # the penalty for losing a mean slot's traffic

    steps: int = Field(2_000, ge=1, le=100_000_000)  # each is a slot in every environment
    environments: int = Field(128, ge=1, le=4_096)
    episode_slots: int = Field(200, ge=1, le=1_000_000)
    warmup_steps: int = Field(100, ge=1, le=1_000_000)
    updates_per_step: int = Field(4, ge=1, le=1_000)
    batch_size: int = Field(256, ge=1, le=65_536)
    replay_size: int = Field(200_000, ge=4_096, le=10_000_000)

    width: int = Field(64, ge=1, le=512)
    gamma: float = Field(0.9, ge=0, lt=1)
    tau: float = Field(0.01, gt=0, le=1)
    learning_rate: float = Field(3e-3, gt=0, le=1)
    initial_temperature: float = Field(0.05, gt=0, le=100)
    target_entropy: float = Field(0.3, ge=-10, le=0.6)  # for each class; uniform actions have 0.69

    budget_share: float = Field(0.7, gt=0, le=1)  # of each budget, that training aims to spend
    initial_multiplier: float = Field(1.0, gt=0, le=1e6)
    max_multiplier: float = Field(100.0, gt=0, le=1e6)
    multiplier_rate: float = Field(0.002, ge=0, le=1)

    checkpoints: int = Field(20, ge=1, le=10_000)
    validation_episodes: int = Field(400, ge=1, le=1_000_000)
    test_episodes: int = Field(2_000, ge=1, le=1_000_000)

    @field_validator("features")
    @classmethod
    def _each_once(cls, features: list[FeatureName]) -> list[FeatureName]:
        if len(set(features)) < len(features):
            raise ValueError("name each feature once")
        return features


def read_settings(config: Config) -> Settings:
    """A site's hyperparameters. Raises `ConfigError`."""
    return validate(Settings, config.training, config.file, within="training")


def simulated(config: Config, guard: bool) -> Config:
    """The site as it is simulated: with a link that can be drawn, and the guard only if `guard`."""
    link, stand_in = config.link, read_settings(config).link
    if isinstance(link, ReportedLink | MeasuredLink):
        suffix = "mbps" if link.counts_bytes else "pps"
        if stand_in is None or stand_in.counts_bytes != link.counts_bytes:
            raise ConfigError(
                f"{config.file}: training.link: a {link.source} link cannot be simulated without "
                f"one that also counts {config.unit}; under [training], write, say, "
                f'link = {{ source = "uniform", min_{suffix} = 5, max_{suffix} = 20 }}'
            )
        overhead = stand_in.overhead_bytes or link.overhead_bytes
        link = stand_in.model_copy(update={"overhead_bytes": overhead})
    return config.model_copy(update={"link": link, "guard": config.guard and guard})
