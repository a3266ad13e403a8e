"""A producer and a consumer for Python programs, on classes framed `batch` or `acknowledged`.

They load neither numba nor onnxruntime. Any ZeroMQ client can do the same: see docs/wire.md.
"""

import contextlib
import math
import os
import socket as system
import struct
import termios
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Literal, Self, get_args

import zmq

from gateway.config.addresses import Endpoint, HostPort
from gateway.ports.batches import Multipart, pack, unpack
from gateway.ports.connection import Connection, queued_bytes
from gateway.ports.keys import Keys, read_key
from gateway.ports.names import look_up
from gateway.ports.receipts import LEASE
from gateway.ports.safety import Unsafe

Framing = Literal["batch", "acknowledged"]
Packet = bytes | tuple[bytes, ...]  # a tuple is a multipart one's frames: (topic, payload), say
KeyFiles = tuple[str | PathLike[str], str | PathLike[str]]

_MAX_BATCH_BYTES = 8 << 20  # half of what a gateway accepts
_MAX_OFFER_BYTES = 63 << 20  # a gateway may hang up on more, and it would be sent again for ever
_MARK = 64
_GLANCE_MS = 50
_RECEIPTS_MS, _PARTING_MS = 5, 500
_NOT_TAKEN = "the gateway did not take every packet, so some may be lost"
_OPENED = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH


def _as_packet(frames: Sequence[bytes]) -> bytes:
    if not frames:
        raise ValueError("a packet needs a frame")
    copies = [memoryview(each).tobytes() for each in frames]
    return Multipart.of(copies) if copies[1:] else copies[0]


def _as_seen(packet: bytes) -> Packet:
    if not isinstance(packet, Multipart):
        return packet
    frames = packet.open()[0]
    return tuple(frames) if frames[1:] else frames[0]


def _choose_address(peer: Endpoint) -> tuple[str, bool]:
    """An address, and whether it is IPv6. Of a name's addresses, ZeroMQ tries only the first."""
    if not peer.needs_lookup or not isinstance(peer.place, HostPort):
        return peer.address, "[" in peer.address or "*" in peer.address
    try:
        places = look_up(peer.place)
    except OSError:  # ZeroMQ goes on asking
        return peer.address, False
    usual = next((each for each in places if ":" not in each.host), places[0])
    for place in [usual, *(each for each in places if each != usual)] if places[1:] else []:
        with contextlib.suppress(OSError), system.create_connection((place.host, place.port), 4):
            if place != usual:
                return f"tcp://{place}", ":" in place.host
            break
    return peer.address, ":" in usual.host


class _Client:
    def __init__(self, kind: int, endpoint: str, keys: KeyFiles | None, framing: Framing) -> None:
        if framing not in get_args(Framing):
            raise ValueError('framing should be "batch" or "acknowledged", as the class has it')
        self._acknowledges = framing == "acknowledged"
        peer, secure = Endpoint.parse(endpoint).peer(), None
        if keys:
            secret = read_key(Path(keys[0]), secret=True)
            secure = Keys(zmq.curve_public(secret), secret, read_key(Path(keys[1]), secret=False))
            if not peer.connects:
                raise ValueError("keys are for an endpoint that the gateway binds")
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(zmq.DEALER if self._acknowledges else kind)
        if self._acknowledges:  # nothing is kept for a connection that is not there
            socket.immediate, socket.probe_router = True, kind == zmq.PULL
        address, socket.ipv6 = _choose_address(peer)
        socket.hwm, socket.linger = _MARK, 0
        if self._acknowledges and kind == zmq.PULL:  # a dropped acknowledgement might be the last
            socket.sndhwm = 0
        if secure:
            secure.visit(socket, secure.server)
        # After a refusal ZeroMQ drops what it holds, and says nothing. A stranger's does no harm.
        watched = zmq.EVENT_HANDSHAKE_SUCCEEDED | _OPENED | zmq.EVENT_DISCONNECTED
        socket.monitor("inproc://monitor", watched | (_REFUSED if peer.connects else 0))
        self._monitor = self._context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # ZeroMQ's thread would wait for a full monitor
        self._monitor.connect("inproc://monitor")
        self._has_met = self._is_refused = False
        self._connections = 0
        self._peer, self._descriptors = peer, set[int]()
        (socket.connect if peer.connects else socket.bind)(address)

    def close(self) -> None:
        self._release(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _release(self, linger_ms: int) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._context.destroy(linger_ms)

    def _check_welcome(self, wait_ms: int = 0) -> None:
        while self._monitor.poll(0 if self._has_met else wait_ms):
            event, descriptor = struct.unpack("=HI", self._monitor.recv_multipart()[0])
            if event & _OPENED:
                self._descriptors.add(descriptor)
            elif event == zmq.EVENT_DISCONNECTED:
                self._descriptors.discard(descriptor)
                wait_ms = 0
            else:
                self._connections += 1
                self._has_met, self._is_refused = True, self._is_refused or bool(event & _REFUSED)
        if self._is_refused:
            raise ConnectionError(
                "the gateway refused this client, and anything sent is lost: check its keys, "
                "which only an endpoint beyond loopback takes, and its framing"
            )


class Producer(_Client):
    """Sends a batch once it has `max_bytes`, or once its first packet is `max_age_ms` old.

    `endpoint` is a class's `ingress`, as the configuration writes it. `keys` are this client's
    secret key file and the gateway's public one. Any thread may send.
    """

    def __init__(
        self,
        endpoint: str,
        *,
        max_bytes: int = 64 << 10,
        max_age_ms: float = 1.0,
        keys: KeyFiles | None = None,
        framing: Framing = "batch",
    ) -> None:
        if not 0 < max_bytes <= _MAX_BATCH_BYTES or not 0 <= max_age_ms <= 86_400_000:
            raise ValueError("max_bytes should be from 1 to 8 MiB, and max_age_ms up to a day")
        super().__init__(zmq.PUSH, endpoint, keys, framing)
        self._unsafe, self._served = Unsafe(self._socket) if self._acknowledges else None, 0
        self._max_bytes, self._max_age = max_bytes, max_age_ms / 1000
        self._batch: list[bytes] = []
        self._size, self._due, self._closed = 0, math.inf, False
        self._has_sent, self._give_up = False, math.inf
        self._lock = threading.Lock()
        self._started = threading.Condition(self._lock)
        self._timer = threading.Thread(target=self._send_by_age, daemon=True)
        self._timer.start()

    def send(self, payload: Packet) -> None:
        """Add a packet. It waits while the gateway is away or behind, once ZeroMQ is full."""
        if type(payload) is not bytes:  # a buffer may change before it is sent
            if isinstance(payload, tuple) and not self._unsafe:
                raise ValueError('a packet has several frames only under framing="acknowledged"')
            payload = _as_packet(payload if isinstance(payload, tuple) else [payload])
        with self._lock:
            size = self._size + len(payload) + 4
            if size > self._max_bytes or not self._batch:
                if self._unsafe and len(payload) > _MAX_OFFER_BYTES:
                    raise ValueError("the acknowledged framing takes packets of up to 63 MiB")
                self._flush()
                size, self._due = len(payload) + 4, time.monotonic() + self._max_age
                self._started.notify_all()
            self._batch.append(payload)
            self._size = size

    def send_all(self, payloads: Iterable[Packet]) -> None:
        for payload in payloads:
            self.send(payload)

    def flush(self) -> None:
        """Send the batch now."""
        with self._lock:
            self._flush()

    @property
    def safe(self) -> int:
        """Under the acknowledged framing: how many packets, from the first, need no more keeping.

        They are on the gateway's disk or delivered, but for the `dropped`.
        """
        return self._require_receipts().settled

    @property
    def dropped(self) -> int:
        """Those that the gateway turned away: oversize, or met by a full `drop_newest` queue."""
        return self._require_receipts().dropped

    def wait(self, timeout: float | None = None) -> None:
        """Wait until every packet so far is `safe`. Raises `TimeoutError`."""
        unsafe = self._require_receipts()
        until = time.monotonic() + (math.inf if timeout is None else timeout)
        with self._lock:
            wanted = unsafe.offered + len(self._batch)
            self._due = 0 if self._batch else self._due
            self._started.notify_all()
            while unsafe.settled < wanted:
                if self._closed or time.monotonic() > until:
                    raise TimeoutError(f"{wanted - unsafe.settled:,} packets are not yet safe")
                self._check_welcome()
                self._started.wait(_RECEIPTS_MS / 1000)

    def close(self, timeout: float = 5.0) -> None:
        """Send what is left. Raises `TimeoutError` if the gateway has not taken it all in time."""
        self._give_up = time.monotonic() + timeout  # which also frees any thread that is waiting
        with self._lock:
            if self._closed:
                return
            try:
                self._flush()
                if self._unsafe:
                    self._await_safety(self._unsafe)
                elif self._has_sent:
                    self._part()
            finally:
                self._release(0)
                self._batch, self._closed = [], True
                self._started.notify_all()

    def _require_receipts(self) -> Unsafe:
        if not self._unsafe:
            raise ValueError('a producer is told only under framing="acknowledged"')
        return self._unsafe

    def _exchange(self, unsafe: Unsafe) -> None:
        self._check_welcome()
        if self._connections != self._served:
            self._served = self._connections
            unsafe.start_over()
        unsafe.exchange()

    def _await_safety(self, unsafe: Unsafe) -> None:
        self._exchange(unsafe)
        while unsafe.settled < unsafe.offered:
            if time.monotonic() > self._give_up:
                raise TimeoutError(
                    f"the last {unsafe.offered - unsafe.settled:,} packets are not safe"
                )
            self._socket.poll(_RECEIPTS_MS)
            self._exchange(unsafe)

    def _part(self) -> None:
        """ZeroMQ lingers only until the kernel has everything, and there it is not yet safe.

        Over ipc, a gateway that is behind discards what it has not read when its peer hangs up.
        Over TCP, the kernel gives up on a closed connection after a few minutes. So a second
        descriptor keeps the connection open until the kernel has nothing left of it.
        """
        self._check_welcome(self._spare_ms())
        with contextlib.ExitStack() as stack:
            kept = []
            for descriptor in self._descriptors:
                with contextlib.suppress(OSError):  # it has just been closed
                    kept.append(os.dup(descriptor))
                    stack.callback(os.close, kept[-1])
            linger_ms, started = self._spare_ms(), time.monotonic()
            deadline = started + (linger_ms - 2) / 1000  # ZeroMQ's timer can be a little early
            self._release(linger_ms)
            while time.monotonic() < deadline:
                if not any(queued_bytes(each, termios.TIOCOUTQ) for each in kept):
                    return
                time.sleep(0.001)
        raise TimeoutError(_NOT_TAKEN)

    def _spare_ms(self) -> int:
        return max(_GLANCE_MS, round(1000 * (self._give_up - time.monotonic())))

    def _flush(self) -> None:
        if self._closed:
            raise ValueError("the producer is closed")
        while self._batch and not self._offer():
            if time.monotonic() > self._give_up:
                raise TimeoutError(_NOT_TAKEN)
            self._socket.poll(
                *((_RECEIPTS_MS, zmq.POLLIN) if self._unsafe else (_GLANCE_MS, zmq.POLLOUT))
            )

    def _offer(self) -> bool:
        if self._unsafe:
            self._exchange(self._unsafe)
            if not self._unsafe.add(len(self._batch), pack(self._batch)):
                return False
        else:
            self._check_welcome()
            try:
                self._socket.send(pack(self._batch), zmq.DONTWAIT)
            except zmq.Again:
                return False
        self._batch, self._size, self._due, self._has_sent = [], 0, math.inf, True
        return True

    def _send_by_age(self) -> None:
        with self._lock, contextlib.suppress(ConnectionError):  # the next call will raise it too
            while not self._closed:
                wait = self._due - time.monotonic()
                if (unsafe := self._unsafe) and unsafe.settled < unsafe.offered:
                    self._exchange(unsafe)
                    wait = min(wait, _RECEIPTS_MS / 1000)
                if wait > 0:
                    self._started.wait(wait if wait < math.inf else None)
                elif not self._offer():
                    self._due = time.monotonic() + max(self._max_age, 0.001)


class Consumer(_Client):
    """Takes packets from a class's `egress`, for one thread. Its arguments are a `Producer`'s."""

    def __init__(
        self, endpoint: str, *, keys: KeyFiles | None = None, framing: Framing = "batch"
    ) -> None:
        super().__init__(zmq.PULL, endpoint, keys, framing)
        self._lease = self._received = self._acknowledged = 0
        self.site: str | None = None  # that the last packet came from, under `site_frame`
        self._unread: deque[Packet] = deque()
        self._is_probing = False

    def receive(self, timeout: float | None = None) -> Packet:
        """The next packet. Raises `TimeoutError` if none comes within `timeout` seconds."""
        while not self._unread:
            self._unread.extend(self.receive_batch(timeout))
        return self._unread.popleft()

    def receive_batch(self, timeout: float | None = None) -> list[Packet]:
        """The packets that came together, which is quicker than taking them one at a time."""
        if self._unread:
            rest, self._unread = list(self._unread), deque()
            return rest
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while (frames := self._next_message(deadline)) == [b""] and self._acknowledges:
            pass  # the gateway only wanted to know whether anyone is here
        if frames is None:
            raise TimeoutError(f"no packet within {timeout:g} s")
        packets = unpack(frames.pop())
        if self._acknowledges:
            lease, first = LEASE.unpack(frames.pop())
            self._acknowledged = self._acknowledged if lease == self._lease else 0
            self._lease, self._received = lease, first + len(packets)
        self.site = frames[0].decode(errors="replace") if frames else None
        return list(map(_as_seen, packets) if Multipart in map(type, packets) else packets)

    def acknowledge(self) -> None:
        """Under the acknowledged framing: every packet returned so far has been dealt with."""
        if not self._acknowledges:
            raise ValueError('a consumer acknowledges only under framing="acknowledged"')
        if (count := self._received - len(self._unread)) > self._acknowledged:
            with contextlib.suppress(zmq.Again):  # the gateway has gone, and will send them again
                self._socket.send(LEASE.pack(self._lease, count), zmq.DONTWAIT)
                self._acknowledged = count

    def close(self) -> None:
        self._release(_PARTING_MS if self._acknowledges else 0)

    def _next_message(self, deadline: float) -> list[bytes] | None:
        while not self._socket.poll(math.ceil(1000 * min(1, max(0, deadline - time.monotonic())))):
            self._probe(True)
            if time.monotonic() >= deadline:
                return None
        if self._is_probing:
            self._probe(False)
        return self._socket.recv_multipart()

    def _probe(self, probing: bool) -> None:
        """A consumer sends nothing, so only a probe shows that the gateway has given up on it.

        It probes only while it is waiting, since a reset also discards whatever is unread.
        """
        self._check_welcome()
        self._is_probing = probing
        for descriptor in self._descriptors:
            if connection := Connection.adopt(descriptor, self._peer):
                with contextlib.closing(connection):
                    connection.keep_alive(probing)

    def __iter__(self) -> Iterator[Packet]:
        """Under the acknowledged framing, asking for the next packet acknowledges the last."""
        due = 0.0
        while True:
            while self._unread:
                yield self._unread.popleft()
                if self._acknowledges and (not self._unread or time.monotonic() > due):
                    due = time.monotonic() + _RECEIPTS_MS / 1000
                    self.acknowledge()
            self._unread.extend(self.receive_batch())
