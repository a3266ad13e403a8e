"""What a session and its carrier ask of each other. Times are monotonic nanoseconds."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from gateway.config.addresses import HostPort

# Both ways. Channels 1 to n are the classes, from the gateway to the receiver only.
CONTROL = 0
MAX_CHANNELS = 255

Scheme = Literal["quic", "tcp"]
Place = HostPort | Path
Kind = Literal[
    "lookup", "silence", "key", "revoked", "name", "protocol", "refused", "reset", "closed"
]


class Problem(NamedTuple):
    """Why there is no connection. The text is printable, and says the cure."""

    kind: Kind
    text: str


class Arrival(NamedTuple):
    """The highest mark seen, and the running totals at the moment when it arrived.

    `marks_received` equals `mark` until one is lost. Bytes include the handshake's.
    """

    mark: int
    arrived_ns: int
    marks_received: int
    ip_bytes_received: int


class Handler(Protocol):
    """The session's side of one connection."""

    def on_data(self, channel: int, offset: int, data: bytes, now_ns: int) -> None:
        """Reliable. On QUIC a class's bytes come in any order, repeated, and at any offset."""

    def on_note(self, note: bytes, now_ns: int) -> None:
        """What the peer gave `post`."""

    def on_closed(self, problem: Problem, now_ns: int) -> None:
        """Called once, and not after this end's own `close` or `drop`."""


class Connection(Protocol):
    """An authenticated connection. Once it has closed, what is given to it is discarded."""

    handler: Handler
    peer: str
    site: str
    # A round trip, measured in the handshake.
    handshake_ns: int
    # When the last authentic thing was received.
    heard_ns: int
    # Whether notes may be lost, and wait behind nothing.
    sends_copies: bool
    max_note_bytes: int

    def write(self, channel: int, data: bytes) -> None:
        """Add to a channel's bytes, which leave at the next `flush`."""

    def post(self, note: bytes) -> None:
        """Send a message at the next `flush`. Raises `ValueError` above `max_note_bytes`."""

    def has_room(self, channel: int) -> bool:
        """False while more than a little of the channel is still unsent."""

    def flush(self, now_ns: int) -> list[tuple[int, int]]:
        """Send what is pending. Returns each mark since the last call, with the IP bytes so far.

        Those leave out the handshake, which would pass for a first mark that was slow to send.
        """

    def latest(self) -> Arrival | None:
        """At the receiver's end, the highest mark so far."""

    def close(self, kind: str, text: str) -> None:
        """The peer gets this problem, after what was written, unless it is lost."""


OnOpen = Callable[[Connection, int], Handler]
