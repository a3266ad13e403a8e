"""The uplink's messages. Each is one ZeroMQ frame that starts with a letter; integers are
little-endian. Packets are laid out as in a spool.

A gateway numbers its `Packets` and `Piece`s in one series for as long as it lives, and the receiver
acknowledges the highest number that it has taken. So a number that it has seen is a repeat.
"""

import json
import struct
from typing import Annotated, NamedTuple, TypeAlias

from pydantic import BaseModel, Field, ValidationError

from gateway.config.values import MAX_PACKET_BYTES, Name

VERSION = 1
SILENCE_SECONDS = 3.0  # after which either end takes the other for gone
MAX_WIRE_BYTES = MAX_PACKET_BYTES + (1 << 20)  # of a packet, with its frame headers
MAX_MESSAGE_BYTES = 1 << 20

PROMPT = b""  # from the receiver, on a new connection or to a peer that it does not know
PING = b"?"
BYE = b"B"

_PACKETS, _PIECE, _ACK = struct.Struct("<cBQ"), struct.Struct("<cBQII"), struct.Struct("<cQH")
_MAX_HELLO_BYTES = 16 << 10


class Refusal(Exception):
    """A peer is turned away. `reason` is a metric's label, and the text is for both logs."""

    REASONS = ("protocol", "malformed", "name", "class", "duplicate", "limit")

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class Hello(BaseModel, strict=True):
    protocol: int = VERSION
    site: Name
    session: Name  # new each time that the gateway starts
    classes: Annotated[list[Name], Field(min_length=1, max_length=16)]

    def encode(self) -> bytes:
        return b"H" + self.model_dump_json().encode()


class Packets(NamedTuple):
    """Whole packets of the class that is at `channel` in the hello."""

    channel: int
    serial: int
    content: memoryview

    def encode(self) -> bytes:
        return _PACKETS.pack(b"D", self.channel, self.serial) + self.content


class Piece(NamedTuple):
    """Part of one packet, which is `total` bytes with its frame headers."""

    channel: int
    serial: int
    offset: int
    total: int
    content: memoryview

    def encode(self) -> bytes:
        return _PIECE.pack(b"P", self.channel, self.serial, self.offset, self.total) + self.content


class Ack(NamedTuple):
    """The answer to a hello, to a ping, and to packets."""

    serial: int
    stalled: int  # a bit for each class whose consumer is not taking packets

    def encode(self) -> bytes:
        return _ACK.pack(b"A", *self)


class Refused(NamedTuple):
    text: str

    def encode(self) -> bytes:
        return b"R" + self.text.encode()


Message: TypeAlias = Hello | Packets | Piece | Ack | Refused | bytes


def parse(frame: memoryview) -> Message:
    """Raises `Refusal`, and nothing else, whatever the frame holds."""
    kind = bytes(frame[:1])
    if kind == b"D" and len(frame) > _PACKETS.size:
        _, channel, serial = _PACKETS.unpack_from(frame)
        return Packets(channel, serial, frame[_PACKETS.size :])
    if kind == b"A" and len(frame) == _ACK.size:
        return Ack(*_ACK.unpack(frame)[1:])
    if kind == b"P" and len(frame) > _PIECE.size:
        _, channel, serial, offset, total = _PIECE.unpack_from(frame)
        if offset + len(frame) - _PIECE.size <= total <= MAX_WIRE_BYTES:
            return Piece(channel, serial, offset, total, frame[_PIECE.size :])
    if kind in (PROMPT, PING, BYE) and len(frame) <= 1:
        return kind
    if kind == b"H" and len(frame) <= _MAX_HELLO_BYTES:
        return _hello(bytes(frame[1:]))
    if kind == b"R":
        text = bytes(frame[1:1_000]).decode(errors="replace")
        return Refused("".join(each if each.isprintable() else "?" for each in text))
    raise Refusal("malformed", "it sent something that is not an uplink message")


def _hello(content: bytes) -> Hello:
    try:
        fields = json.loads(content)
        if (version := fields["protocol"]) != VERSION:
            raise Refusal(
                "protocol",
                f"the gateway speaks uplink protocol {version!r:.20}, and the receiver {VERSION}; "
                "run the same release at both ends",
            )
        return Hello.model_validate(fields)
    except (ValidationError, ValueError, KeyError, TypeError, RecursionError):
        raise Refusal("malformed", "its hello cannot be read") from None
