"""A batch of packets as Python objects: a count, that many lengths, then the packets.

Under the acknowledged framing, a length may be marked `MULTIPART`. Its bytes are then frames as a
log stores them.
"""

import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise

from gateway.store.frames import HIDDEN, LENGTH, MORE

MULTIPART = 1 << 31

_WORD = struct.Struct("<I")


class Multipart(bytes):
    """A packet of several frames, each after its word."""

    __slots__ = ()

    @classmethod
    def of(cls, frames: Sequence[bytes], metadata: bytes = b"") -> Multipart:
        parts = [_WORD.pack(len(metadata) | HIDDEN | MORE), metadata] if metadata else []
        for frame in frames[:-1]:
            parts += _WORD.pack(len(frame) | MORE), frame
        return cls(b"".join([*parts, _WORD.pack(len(frames[-1])), frames[-1]]))

    def open(self) -> tuple[list[bytes], bytes]:
        """Its frames, and its metadata."""
        frames, start = [], 0
        while start < len(self):
            end = start + _WORD.size + (_WORD.unpack_from(self, start)[0] & LENGTH)
            frames.append(self[start + _WORD.size : end])
            start = end
        return (frames[1:], frames[0]) if _WORD.unpack_from(self)[0] & HIDDEN else (frames, b"")


def pack(packets: Sequence[bytes]) -> bytes:
    lengths = [len(each) | MULTIPART if type(each) is Multipart else len(each) for each in packets]
    return b"".join([struct.pack(f"<{len(packets) + 1}I", len(packets), *lengths), *packets])


def unpack(frame: bytes) -> list[bytes]:
    """Raises `ValueError` if it is not a batch."""
    count = int.from_bytes(frame[:4], "little")
    if len(frame) >= 4 + 4 * count:
        words = struct.unpack_from(f"<{count}I", frame, 4)
        is_mixed = max(words, default=0) & MULTIPART
        lengths = [word & ~MULTIPART for word in words] if is_mixed else words
        ends = list(accumulate(lengths, initial=4 + 4 * count))
        if ends[-1] == len(frame):
            packets = [frame[start:end] for start, end in pairwise(ends)]
            for index, word in enumerate(words if is_mixed else ()):
                if word & MULTIPART:
                    packets[index] = Multipart(packets[index])
            return packets
    raise ValueError('not a batch; does this class have egress_framing = "batch"?')
