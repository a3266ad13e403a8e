"""The `[link]` table: where each slot's capacity comes from."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from gateway.config.values import (
    BitRate,
    FilePath,
    Milliseconds,
    PacketRate,
    Table,
    Text,
    ZmqEndpoint,
)

BYTES_PER_MEGABIT = 125_000

RateUnit = Literal["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "B/s", "kB/s", "MB/s"]
BYTES_PER_SECOND: dict[RateUnit, float] = dict(
    zip(get_args(RateUnit), (1 / 8, 125, 125e3, 125e6, 1, 1e3, 1e6), strict=True)
)
_OTHER_SPELLINGS = {
    spelling: f"{prefix}bit/s"
    for prefix in ("", "k", "M", "G")
    for letter in (prefix.lower(), prefix.upper())
    for spelling in (f"{letter}bps", f"{letter}bit/s", f"{letter}bit", f"{letter}b/s")
}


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
    column: Text | None = None  # of a table of rates
    unit: RateUnit | None = None  # of a cell that names none
    time_column: Text | None = None

    @field_validator("unit", mode="before")
    @classmethod
    def _one_spelling(cls, unit: object) -> object:
        return _OTHER_SPELLINGS.get(str(unit), unit)

    @model_validator(mode="after")
    def _column_has_a_unit(self) -> Self:
        if (self.column is None) != (self.unit is None):
            raise ValueError('a table needs column and unit, such as "UL_bitrate" and "kbit/s"')
        if self.time_column and not self.column:
            raise ValueError("time_column is for a table, which needs column and unit too")
        return self


class RecordedLink(TraceLink):
    """A recording's capacity, which the trainer puts in the place of the link that it was of."""

    in_bytes: bool

    @property
    def counts_bytes(self) -> bool:
        return self.in_bytes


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
