"""A producer's side of the acknowledged framing: the batches that are not yet safe."""

import secrets
from collections import deque

import zmq

from gateway.ports.receipts import OFFER, RECEIPT

_MOST_BYTES = 32 << 20


class Unsafe:
    """One thread at a time may use it."""

    def __init__(self, socket: zmq.Socket[bytes]) -> None:
        self.offered = self.settled = self.dropped = 0  # packets
        self._socket, self._name = socket, secrets.token_bytes(16)
        # Each batch's first number, count and content: on this connection, and yet to go on it.
        self._sent: deque[tuple[int, int, bytes]] = deque()
        self._unsent: deque[tuple[int, int, bytes]] = deque()
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return self._bytes < _MOST_BYTES

    def add(self, count: int, batch: bytes) -> bool:
        """False if too much is unsafe already."""
        self.exchange()
        if not self.has_room:
            return False
        self._unsent.append((self.offered, count, batch))
        self.offered, self._bytes = self.offered + count, self._bytes + len(batch)
        self.exchange()
        return True

    def start_over(self) -> None:
        """There is a new connection, and perhaps a new gateway."""
        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()

    def exchange(self) -> None:
        """Take in receipts, and send what there is room for."""
        while self._socket.poll(0):
            if len(receipt := self._socket.recv()) == RECEIPT.size:
                settled, dropped = RECEIPT.unpack(receipt)
                self.dropped += dropped
                self.settled = max(self.settled, min(settled, self.offered))
        for line in self._sent, self._unsent:
            while line and line[0][0] + line[0][1] <= self.settled:
                self._bytes -= len(line.popleft()[2])
        while self._unsent:
            first, count, batch = self._unsent[0]
            try:
                offer = OFFER.pack(self._name, first, count, self.settled)
                self._socket.send_multipart([offer, batch], zmq.DONTWAIT)
            except zmq.Again:
                return
            self._sent.append(self._unsent.popleft())
