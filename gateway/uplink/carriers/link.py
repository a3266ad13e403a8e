"""The life of a connection on either carrier: shaking hands, open, then ended."""

from abc import ABC, abstractmethod
from typing import Protocol

from gateway.uplink.carriers.handshake import Handshake
from gateway.uplink.carriers.interface import CONTROL, Arrival, Handler, OnOpen, Problem
from gateway.uplink.carriers.problems import code_of, from_code
from gateway.uplink.carriers.reactor import Reactor

# Five round trips of 4 s, with time to send several of them again.
HANDSHAKE_NS = 60_000_000_000
# Control bytes held for a peer that does not take them, or behind a gap that it does not fill.
MAX_HELD_BYTES = 4 << 20


class Owner(Protocol):
    """The dialler or the listener."""

    reactor: Reactor
    on_open: OnOpen

    def opened(self, link: Link, now_ns: int) -> None: ...

    def ended(self, link: Link, problem: Problem, now_ns: int) -> None: ...


class Link(ABC):
    """A `Connection`, from before the session sees it."""

    handler: Handler
    sends_copies: bool
    max_note_bytes: int

    def __init__(self, owner: Owner, handshake: Handshake, peer: str, now_ns: int) -> None:
        self.handshake, self.peer, self.site = handshake, peer, ""
        self.handshake_ns = 0
        self.began_ns = self.heard_ns = self._now_ns = now_ns
        # Each implies those before it, except that it may end at any stage.
        self.is_answered = self.is_secure = self.is_open = self.has_ended = False
        self._owner, self._reactor = owner, owner.reactor
        self._asked_ns: int | None = None
        self._control_offset = 0
        self._marks: list[tuple[int, int]] = []
        self._latest: Arrival | None = None

    @abstractmethod
    def write(self, channel: int, data: bytes) -> None: ...

    @abstractmethod
    def post(self, note: bytes) -> None: ...

    @abstractmethod
    def has_room(self, channel: int) -> bool: ...

    def flush(self, now_ns: int) -> list[tuple[int, int]]:
        if not self.has_ended:
            self._send(now_ns)
        marks, self._marks = self._marks, []
        return marks

    def latest(self) -> Arrival | None:
        return self._latest

    def close(self, kind: str, text: str) -> None:
        self._end(from_code(code_of(kind), text), self._now_ns, tell_peer=True)

    def fail(self, problem: Problem, now_ns: int, tell_peer: bool = True) -> None:
        """End it for a reason that the session does not know yet."""
        tell_session = self.is_open and not self.has_ended
        self._end(problem, now_ns, tell_peer)
        if tell_session:
            self.handler.on_closed(problem, now_ns)

    @abstractmethod
    def _send(self, now_ns: int) -> None: ...

    @abstractmethod
    def _say(self, message: bytes) -> None:
        """Queue a message of the handshake."""

    @abstractmethod
    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        """Give up the sockets and timers, after sending what is pending and any farewell."""

    def _end(self, problem: Problem, now_ns: int, tell_peer: bool) -> None:
        if not self.has_ended:
            self.has_ended = True
            self._release(problem if tell_peer else None, now_ns)
            self._owner.ended(self, problem, now_ns)

    def _secured(self, binding: bytes, now_ns: int) -> None:
        self.is_secure = True
        self._ask(self.handshake.start(binding), now_ns)

    def _shake(self, kind: int, body: bytes, now_ns: int) -> None:
        if self._asked_ns is not None:
            trip_ns = max(1, now_ns - self._asked_ns)
            self.handshake_ns = min(trip_ns, self.handshake_ns or trip_ns)
        self._ask(self.handshake.receive(kind, body), now_ns)

    def _ask(self, message: bytes, now_ns: int) -> None:
        if message:
            self._asked_ns = now_ns
            self._say(message)

    def _open(self, now_ns: int) -> None:
        self.site, self.is_open = self.handshake.site, True
        self._owner.opened(self, now_ns)
        self.handler = self._owner.on_open(self, now_ns)

    def _deliver_control(self, data: bytes, now_ns: int) -> None:
        offset = self._control_offset
        self._control_offset += len(data)
        if data and not self.has_ended:
            self.handler.on_data(CONTROL, offset, data, now_ns)

    def _check_note(self, note: bytes) -> None:
        if len(note) > self.max_note_bytes:
            raise ValueError(f"a note of {len(note)} bytes is over {self.max_note_bytes}")
