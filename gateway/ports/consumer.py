"""A consumer for Python programs, on a class framed `batch` or `acknowledged`."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Iterator

import zmq

from gateway.ports.batches import Multipart, unpack
from gateway.ports.client import Client, Framing, KeyFiles, Packet
from gateway.ports.connection import Connection
from gateway.ports.receipts import LEASE

_ACKNOWLEDGING_MS, _PARTING_MS = 5, 500


def _as_seen(packet: bytes) -> Packet:
    if not isinstance(packet, Multipart):
        return packet
    frames = packet.open()[0]
    return tuple(frames) if frames[1:] else frames[0]


class Consumer(Client):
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
                    due = time.monotonic() + _ACKNOWLEDGING_MS / 1000
                    self.acknowledge()
            self._unread.extend(self.receive_batch())
