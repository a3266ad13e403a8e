"""A connection over TCP: a pipe for control, and one for each class, so that none holds up another.

Control's pipe is framed throughout. A class's has one frame, to join, and then the class's bytes.
"""

import struct
from abc import abstractmethod

from gateway.uplink.carriers import problems
from gateway.uplink.carriers.frames import MAX_BODY_BYTES, Frames, Type, frame
from gateway.uplink.carriers.handshake import Handshake
from gateway.uplink.carriers.interface import CONTROL, Problem
from gateway.uplink.carriers.link import MAX_HELD_BYTES, Link, Owner
from gateway.uplink.carriers.problems import Failure
from gateway.uplink.carriers.tcp_pipe import Pipe

MARK = struct.Struct("!Q")
SEGMENT_BYTES, _HEADER_BYTES = 1448, 52
# Pipes end in any order. This is the wait for the reason on control, or a class's last bytes.
_GRACE_NS = 2_000_000_000


def ip_bytes(stream_bytes: int, marks: int) -> int:
    """An estimate on which both ends agree: full segments, and two short ones for each mark."""
    return stream_bytes + _HEADER_BYTES * (stream_bytes // SEGMENT_BYTES + 2 * marks)


class TcpLink(Link):
    sends_copies = False
    max_note_bytes = MAX_BODY_BYTES

    def __init__(self, owner: Owner, handshake: Handshake, peer: str, now_ns: int) -> None:
        super().__init__(owner, handshake, peer, now_ns)
        self._pipes: dict[int, Pipe] = {}
        self._frames = Frames()
        self._unflushed: set[int] = set()
        # Why it is about to end: as said or decided, and failing that, as a class's pipe broke.
        self._ending: Problem | None = None
        self._broken = problems.UNREAD

    def write(self, channel: int, data: bytes) -> None:
        if channel != CONTROL:
            self._queue(channel, data)
            return
        for start in range(0, len(data), MAX_BODY_BYTES):
            self._say(frame(Type.DATA, data[start : start + MAX_BODY_BYTES]))

    def post(self, note: bytes) -> None:
        self._check_note(note)
        self._say(frame(Type.NOTE, note))

    def has_room(self, channel: int) -> bool:
        return not self.has_ended and self._pipes[channel].has_room()

    @abstractmethod
    def _advance(self, now_ns: int) -> None:
        """Take the steps towards opening that the pipes' states allow."""

    @abstractmethod
    def _on_other(self, kind: int, body: bytes, now_ns: int) -> None:
        """A message that is neither data, a note nor a farewell."""

    def _awaits_data(self) -> bool:
        return False

    def _queue(self, channel: int, data: bytes) -> None:
        if data and not self.has_ended:
            self._pipes[channel].write(data)
            self._unflushed.add(channel)

    def _say(self, message: bytes) -> None:
        self._queue(CONTROL, message)

    def _send(self, now_ns: int) -> None:
        self._now_ns = now_ns
        if not self._unflushed:
            return
        for channel in sorted(self._unflushed):
            self._pipes[channel].flush()
        self._unflushed.clear()
        if self._pipes[CONTROL].held_bytes > MAX_HELD_BYTES:
            self._end_by(0, problems.UNREAD)

    def _on_control(self, pipe: Pipe, data: bytes, now_ns: int) -> None:
        self._now_ns, was_open = now_ns, self.is_open
        if data or not self.is_secure:
            self.heard_ns = now_ns
        self._frames.feed(data)
        try:
            self._digest(now_ns)
        except Failure as failure:
            self.fail(failure.problem, now_ns)
        if pipe.problem and not self._awaits_data():
            self.fail(self._ending or pipe.problem, now_ns, tell_peer=False)
        elif pipe.problem:
            self._end_by(now_ns + _GRACE_NS, self._ending or pipe.problem)
        elif not (was_open or self.has_ended):
            self._send(now_ns)

    def _digest(self, now_ns: int) -> None:
        self._advance(now_ns)
        # Between the welcome and the last pipe's being ready, messages wait.
        while not self.has_ended and (self.is_open or not self.handshake.is_complete):
            if not (message := self._frames.next()):
                return
            kind, body = message
            if kind == Type.CLOSE and body:
                said = problems.from_code(body[0], body[1:].decode(errors="replace"))
                self._end_by(now_ns + _GRACE_NS, self.handshake.believe(said))
                if not self._awaits_data():
                    self._finish(now_ns)
            elif kind == Type.DATA and self.is_open:
                self._deliver_control(body, now_ns)
            elif kind == Type.NOTE and self.is_open:
                self.handler.on_note(body, now_ns)
            else:
                self._on_other(kind, body, now_ns)
                self._advance(now_ns)
        if self._frames.held_bytes > MAX_HELD_BYTES:
            raise Failure(problems.foreign("too much data before the connection was open"))

    def _on_class_ended(self, problem: Problem, now_ns: int) -> None:
        if self._ending and not self._awaits_data():
            self._finish(now_ns)
        else:
            self._broken = problem
            self._reactor.call_by(now_ns + _GRACE_NS, self._finish)

    def _end_by(self, due_ns: int, problem: Problem) -> None:
        if not self.has_ended:
            self._ending = problem
            self._reactor.call_by(due_ns, self._finish)

    def _finish(self, now_ns: int) -> None:
        self.fail(self._ending or self._broken, now_ns, tell_peer=False)

    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        self._reactor.cancel(self._finish)
        if farewell and self.is_secure:
            body = bytes([problems.code_of(farewell.kind)]) + farewell.text.encode()
            self._pipes[CONTROL].write(frame(Type.CLOSE, body))
        for pipe in self._pipes.values():
            if farewell:
                pipe.leave(now_ns)
            else:
                pipe.close()
