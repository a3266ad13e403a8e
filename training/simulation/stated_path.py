"""The path to the receiver, as `[training]` states it."""

from pydantic import Field

from gateway.config.values import Table

DEEP_BUFFER_BYTES = 1_000_000
MOST_LOSS = 0.5


class StatedPath(Table):
    round_trip_ms: float = Field(gt=0, le=10_000)  # with no queue
    buffer_bytes: int = Field(DEEP_BUFFER_BYTES, ge=1_500, le=1 << 30)  # the modem's
    loss: float = Field(0.0, ge=0, le=MOST_LOSS)  # each way
