"""Messages in a stream of bytes: a type, a 16-bit length and a body."""

import struct
from enum import IntEnum

_HEADER = struct.Struct("!BH")
MAX_BODY_BYTES = 0xFFFF


class Type(IntEnum):
    # The handshake, on either carrier.
    HELLO = 1
    SEALED_HELLO = 2
    CHALLENGE = 3
    PROOF = 4
    WELCOME = 5
    # TCP only: QUIC has frames of its own for these.
    JOIN = 6
    DATA = 7
    NOTE = 8
    MARK = 9
    CLOSE = 10


def frame(kind: Type, body: bytes) -> bytes:
    return _HEADER.pack(kind, len(body)) + body


class Frames:
    """Takes bytes as they come, and gives whole messages."""

    def __init__(self) -> None:
        self._held = bytearray()

    @property
    def held_bytes(self) -> int:
        return len(self._held)

    def feed(self, data: bytes) -> None:
        self._held += data

    def next(self) -> tuple[int, bytes] | None:
        if len(self._held) < _HEADER.size:
            return None
        kind, length = _HEADER.unpack_from(self._held)
        if len(self._held) < (end := _HEADER.size + length):
            return None
        body = bytes(self._held[_HEADER.size : end])
        del self._held[:end]
        return kind, body

    def rest(self) -> bytes:
        """What follows the last message, where the stream goes on unframed."""
        rest = bytes(self._held)
        self._held.clear()
        return rest
