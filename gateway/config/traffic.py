"""A class's `traffic` table: what the simulator and the load generator offer it."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.config.values import MAX_PACKET_BYTES, FilePath, Milliseconds, PacketRate, Table, Text


class _Model(Table):
    packet_bytes: int = Field(200, ge=0, le=MAX_PACKET_BYTES)


class SteadyTraffic(_Model):
    model: Literal["poisson", "periodic"]
    rate_pps: PacketRate


class MmppTraffic(_Model):
    model: Literal["mmpp"]
    normal_pps: PacketRate
    burst_pps: PacketRate
    mean_normal_ms: Milliseconds
    mean_burst_ms: Milliseconds

    @property
    def burst_share(self) -> float:
        """The share of time spent in bursts."""
        return self.mean_burst_ms / (self.mean_normal_ms + self.mean_burst_ms)

    @property
    def mean_pps(self) -> float:
        return self.normal_pps + (self.burst_pps - self.normal_pps) * self.burst_share


class TraceTraffic(Table):
    model: Literal["trace"]
    file: FilePath
    dscp: list[Annotated[int, Field(ge=0, le=63)]] = Field(default_factory=list)
    ports: list[Annotated[int, Field(ge=0, le=65_535)]] = Field(default_factory=list)
    # Of a table. They are the file's, so one of the classes that share it may give them for all.
    time_column: Text | None = None
    size_column: Text | None = None


Traffic = Annotated[SteadyTraffic | MmppTraffic | TraceTraffic, Field(discriminator="model")]
