"""The path to the receiver, as `[training]` states it."""

from pydantic import Field

from gateway.config.values import Table


class StatedPath(Table):
    round_trip_ms: float = Field(gt=0, le=10_000)  # with no queue
    buffer_bytes: int = Field(1_000_000, ge=1_500, le=1 << 30)  # the modem's
    loss: float = Field(0.0, ge=0, le=0.5)  # each way
