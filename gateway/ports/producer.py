"""A producer for Python programs, on a class framed `batch` or `acknowledged`."""

import contextlib
import math
import os
import termios
import threading
import time
from collections.abc import Iterable, Sequence

import zmq

from gateway.ports.batches import Multipart, pack
from gateway.ports.client import Client, Framing, KeyFiles, Packet
from gateway.ports.connection import queued_bytes
from gateway.ports.safety import Unsafe

_MAX_BATCH_BYTES = 8 << 20  # half of what a gateway accepts
_MAX_OFFER_BYTES = 63 << 20  # a gateway may hang up on more, and it would be sent again for ever
_GLANCE_MS, _RECEIPTS_MS = 50, 5
_NOT_TAKEN = "the gateway did not take every packet, so some may be lost"


def _as_packet(frames: Sequence[bytes]) -> bytes:
    if not frames:
        raise ValueError("a packet needs a frame")
    copies = [memoryview(each).tobytes() for each in frames]
    return Multipart.of(copies) if copies[1:] else copies[0]


class Producer(Client):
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
