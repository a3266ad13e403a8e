"""Packets at the far end, from when they are acknowledged until a consumer takes them."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

from gateway.config.host import Framing
from gateway.config.values import MIB
from gateway.ports.egress import Egress
from gateway.store.packets import MAX_FRAMES, Bytes
from gateway.store.packets import Packets as Run
from gateway.uplink.protocol import MAX_WIRE_BYTES, Packets, Piece, Refusal
from gateway.uplink.stream import decode, load_kernels

_PATIENCE_SECONDS = 0.05  # with a consumer that has no room, before its class is told to wait
_STALL_BYTES = 4 * MIB
_MOST_HELD_BYTES = MAX_WIRE_BYTES + 64 * MIB  # more than a gateway that heeds a stall can send


@dataclass(eq=False)
class Stream:
    """One class of one site. Received = delivered + dropped + held."""

    label: Bytes  # the frame that goes before each delivery, if any
    received: int = 0
    received_bytes: int = 0
    delivered: int = 0
    malformed: int = 0  # multipart, which a batch egress cannot carry
    incomplete: int = 0  # its first pieces went to an earlier receiver
    held_bytes: int = 0
    held: deque[Run] = field(default_factory=deque)
    partial: bytearray = field(default_factory=bytearray)

    @property
    def held_packets(self) -> int:
        return self.received - self.delivered - self.malformed - self.incomplete


class Delivery:
    """One class's egress, which the sites take turns at."""

    def __init__(self, egress: Egress, framing: Framing) -> None:
        self.egress = egress
        self._max_frames = 1 if framing == "batch" else MAX_FRAMES
        self._turns: deque[Stream] = deque()
        self._held_bytes = 0
        self._last_ready = -math.inf
        self.is_blocked, self.stalled = True, True
        load_kernels()

    @property
    def is_empty(self) -> bool:
        return not self._turns

    def accept(self, stream: Stream, message: Packets | Piece) -> None:
        """Raises `Refusal`, and then nothing of the message has been taken."""
        if stream.held_bytes + len(message.content) > _MOST_HELD_BYTES:
            raise Refusal("limit", "it goes on sending a class that was told to wait")
        if isinstance(message, Packets):
            self._hold(stream, bytearray(message.content))
            return
        if message.offset == 0:
            stream.partial = bytearray()
        if in_step := message.offset == len(stream.partial):
            stream.partial += message.content
        if message.offset + len(message.content) == message.total:
            whole, stream.partial = stream.partial, bytearray()
            if in_step:
                self._hold(stream, whole)
            else:
                stream.received += 1
                stream.incomplete += 1

    def deliver(self, now: float) -> None:
        """Hand over what the consumer has room for, and note whether it is keeping up."""
        if not self.is_blocked:
            self._last_ready = now
        while self._turns and self._send(self._turns[0]):
            if (stream := self._turns.popleft()).held:
                self._turns.append(stream)
        self.is_blocked = not self.egress.is_ready()
        waited = self.is_blocked and now - self._last_ready > _PATIENCE_SECONDS
        self.stalled = waited or self._held_bytes > _STALL_BYTES

    def _hold(self, stream: Stream, content: bytearray) -> None:
        packets, end = decode(np.frombuffer(content, np.uint8), self._max_frames)
        if end < len(content):
            raise Refusal("malformed", "its packets' lengths do not add up to their message")
        kept = packets.records[packets.records["frames"] >= 0]
        stream.received += len(packets.records)
        stream.received_bytes += int(packets.records["size"].sum())
        stream.malformed += len(packets.records) - len(kept)
        if len(kept):
            if not stream.held:
                self._turns.append(stream)
            stream.held.append(Run(kept, packets.data))
            stream.held_bytes += end
            self._held_bytes += end

    def _send(self, stream: Stream) -> bool:
        """Whether all of the stream's oldest message went."""
        sent = self.egress.send(stream.held[0], stream.label)
        stream.delivered += sent
        held = stream.held[0] = stream.held[0].after(sent)
        if not len(held.records):
            stream.held.popleft()
            stream.held_bytes -= len(held.data)
            self._held_bytes -= len(held.data)
        return not len(held.records)
