"""The gateway's end of a connection over TCP, or over a Unix socket."""

import contextlib
import math
import socket
from pathlib import Path

from gateway.uplink.carriers import problems
from gateway.uplink.carriers.frames import Type, frame
from gateway.uplink.carriers.handshake import Handshake
from gateway.uplink.carriers.interface import CONTROL, Place, Problem
from gateway.uplink.carriers.link import Owner
from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.problems import Failure
from gateway.uplink.carriers.sockets import numeric
from gateway.uplink.carriers.tcp_link import MARK, SEGMENT_BYTES, TcpLink, ip_bytes
from gateway.uplink.carriers.tcp_pipe import Pipe
from gateway.uplink.carriers.tls import client_context

_PROBE_SECONDS = 5
# Rate control knows of bytes only by their marks, and until then would allow them again. So only
# fewer than its least burst may wait to share a mark.
_MARK_GAP_NS, _FEW_BYTES = 4_000_000, 256
# A longer burst has a mark at each end. Only that shows the link's rate through others' queue.
_TIMED_BYTES = 2 * SEGMENT_BYTES


class DialledTcp(TcpLink):
    def __init__(
        self,
        owner: Owner,
        handshake: Handshake,
        place: Place,
        meter: Meter,
        keepalive_s: float,
        now_ns: int,
    ) -> None:
        """Raises `OSError`."""
        super().__init__(owner, handshake, str(place), now_ns)
        self._mark = self._next_mark_ns = self._unmarked_bytes = self._shown_resent = 0
        self._handshake_bytes = 0
        try:
            for channel in range(handshake.channels + 1):
                on_event = self._on_class if channel else self._on_control
                made = connecting(place, meter)
                if channel and not isinstance(place, Path):
                    _keep_alive(made, keepalive_s)
                self._pipes[channel] = Pipe(self._reactor, made, client_context(), on_event)
        except OSError:
            self._release(None, now_ns)
            raise

    def write(self, channel: int, data: bytes) -> None:
        super().write(channel, data)
        if channel != CONTROL:
            self._unmarked_bytes += len(data)

    def _send(self, now_ns: int) -> None:
        segments = self._unmarked_bytes // SEGMENT_BYTES + 2  # with a short one, and the mark's own
        if self._unmarked_bytes > _TIMED_BYTES:
            segments //= 2
            self._send_mark(segments)
        super()._send(now_ns)
        if not self._unmarked_bytes:
            return
        if now_ns < self._next_mark_ns and self._unmarked_bytes < _FEW_BYTES:
            self._reactor.call_by(self._next_mark_ns, self._send)
            return
        self._unmarked_bytes, self._next_mark_ns = 0, now_ns + _MARK_GAP_NS
        self._send_mark(segments)

    def _send_mark(self, segments: int) -> None:
        """It follows what has been flushed, and stands for so many segments."""
        first = self._mark + 1
        self._mark = first + self._loses_mark(segments)
        self._say(frame(Type.MARK, MARK.pack(self._mark)))
        self._pipes[CONTROL].flush()
        total = ip_bytes(self._sent_bytes() - self._handshake_bytes, self._mark)
        self._marks.extend((mark, total) for mark in range(first, self._mark + 1))

    def _open(self, now_ns: int) -> None:
        self._handshake_bytes = self._sent_bytes()
        super()._open(now_ns)

    def _sent_bytes(self) -> int:
        return sum(pipe.sent_bytes for pipe in self._pipes.values())

    def _loses_mark(self, segments: int) -> bool:
        """TCP loses no marks, so to tell of loss, as large a share is left out as is resent."""
        resent = sum(pipe.resent_segments for pipe in self._pipes.values())
        if resent - self._shown_resent < segments:
            return False
        self._shown_resent += segments
        return True

    def _advance(self, now_ns: int) -> None:
        control = self._pipes[CONTROL]
        self.is_answered = control.is_connected
        if control.is_secure and not self.is_secure:
            self._secured(control.peer_binding(), now_ns)
        if self.is_open or not self.handshake.is_complete:
            return
        if all(pipe.is_secure for pipe in self._pipes.values()):
            self._join(control.peer_binding())
            self._open(now_ns)

    def _join(self, binding: bytes) -> None:
        # The token goes only to the holder of the certificate that the handshake vouched for.
        if any(pipe.peer_binding() != binding for pipe in self._pipes.values()):
            text = (
                "this site's connections reached different receivers, or one was intercepted; "
                "a load balancer must send all of a site's connections to one receiver"
            )
            raise Failure(Problem("key", text))
        for channel in range(1, len(self._pipes)):
            self._queue(channel, frame(Type.JOIN, bytes([channel]) + self.handshake.token))

    def _on_other(self, kind: int, body: bytes, now_ns: int) -> None:
        self._shake(kind, body, now_ns)

    def _on_class(self, pipe: Pipe, data: bytes, now_ns: int) -> None:
        if data:
            self.fail(problems.foreign("data the wrong way"), now_ns)
        elif pipe.problem:
            self._on_class_ended(pipe.problem, now_ns)
        elif not self.is_open and self.handshake.is_complete:
            self._on_control(self._pipes[CONTROL], b"", now_ns)

    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        self._reactor.cancel(self._send)
        super()._release(farewell, now_ns)


def _keep_alive(made: socket.socket, seconds: float) -> None:
    """The session checks only control's pipe, and a NAT forgets each of the others by itself."""
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in [
        (socket.TCP_KEEPIDLE, math.ceil(seconds)),
        (socket.TCP_KEEPINTVL, _PROBE_SECONDS),
        (socket.TCP_USER_TIMEOUT, round(1000 * (seconds + 3 * _PROBE_SECONDS))),
    ]:
        made.setsockopt(socket.IPPROTO_TCP, option, value)


def connecting(place: Place, meter: Meter) -> socket.socket:
    """Raises `OSError`."""
    family, to = (socket.AF_UNIX, str(place)) if isinstance(place, Path) else numeric(place)
    with contextlib.ExitStack() as on_failure:
        made = on_failure.enter_context(meter.stream(family))
        try:
            made.connect(to)
        except BlockingIOError:
            if isinstance(place, Path):  # there it means that the queue is full
                raise
        on_failure.pop_all()
    return made
