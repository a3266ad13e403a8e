"""The `[link]` table: where each slot's capacity comes from."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from gateway.config.values import (
    BitRate,
    FilePath,
    Milliseconds,
    PacketRate,
    Table,
    ZmqEndpoint,
)

BYTES_PER_MEGABIT = 125_000


class _Link(Table):
    overhead_bytes: int = Field(0, ge=0, le=65_535)

    @property
    def counts_bytes(self) -> bool:
        return True

    @model_validator(mode="after")
    def _overhead_needs_bytes(self) -> Self:
        if self.overhead_bytes and not self.counts_bytes:
            raise ValueError("overhead_bytes needs a link that counts bytes; use the _mbps keys")
        return self


class FixedLink(_Link):
    source: Literal["fixed"]
    rate_pps: PacketRate | None = Field(None, gt=0)
    rate_mbps: BitRate | None = Field(None, gt=0)

    @property
    def counts_bytes(self) -> bool:
        return self.rate_pps is None

    @property
    def rate(self) -> float:
        """Units a second."""
        return self.rate_pps or (self.rate_mbps or 0) * BYTES_PER_MEGABIT

    @model_validator(mode="after")
    def _one_rate(self) -> Self:
        if (self.rate_pps is None) == (self.rate_mbps is None):
            raise ValueError("give one of rate_pps and rate_mbps")
        return self


class _RangeLink(_Link):
    min_pps: PacketRate | None = None
    max_pps: PacketRate | None = Field(None, gt=0)
    min_mbps: BitRate | None = None
    max_mbps: BitRate | None = Field(None, gt=0)

    @property
    def counts_bytes(self) -> bool:
        return self.max_pps is None

    @property
    def rates(self) -> tuple[float, float]:
        """The least and the most units a second."""
        if self.max_pps is not None:
            return self.min_pps or 0, self.max_pps
        return (self.min_mbps or 0) * BYTES_PER_MEGABIT, (self.max_mbps or 0) * BYTES_PER_MEGABIT

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        keys = ("min_pps", "max_pps", "min_mbps", "max_mbps")
        given = tuple(key for key in keys if getattr(self, key) is not None)
        if given not in (keys[:2], keys[2:]):
            raise ValueError("give min_pps and max_pps, or min_mbps and max_mbps")
        if self.rates[0] > self.rates[1]:
            raise ValueError(f"{given[0]} is above {given[1]}; swap them")
        return self


class UniformLink(_RangeLink):
    source: Literal["uniform"]


class TraceLink(_Link):
    source: Literal["trace"]
    file: FilePath


class ReportedLink(_RangeLink):
    source: Literal["reported"]
    endpoint: ZmqEndpoint
    stale_ms: Milliseconds = 5_000


class MeasuredLink(_Link):
    source: Literal["measured"]
    max_mbps: BitRate = Field(gt=0)


Link = Annotated[
    FixedLink | UniformLink | TraceLink | ReportedLink | MeasuredLink,
    Field(discriminator="source"),
]
