"""A class's packets as bytes on the uplink: each frame follows a word, as in a multipart packet."""

import struct

import numpy as np

from gateway.core.records import PACKET, Records
from gateway.store.frames import LENGTH, MORE
from gateway.store.packets import WORD, Bytes, Packets, blank, copy, extent, word_at
from gateway.system.jit import kernel

# Before a packet that does not follow on from the last: a word that no frame has, and its name.
NUMBER, _NUMBERED = struct.Struct("<4sQq"), b"\xff\xff\xff\x7f"


def number(packets: Packets) -> bytes:
    return NUMBER.pack(_NUMBERED, packets.origin, packets.number)


def is_numbered(data: bytearray) -> bool:
    return len(data) >= NUMBER.size and data.startswith(_NUMBERED)


def encode(packets: Packets) -> bytes:
    """Pieces are counted in the link's units, which may be more than a packet has bytes."""
    out = np.empty(_encode(*packets[:5], _NOWHERE), np.uint8)
    _encode(*packets[:5], out)
    return out.tobytes()


def decode(data: Bytes, max_frames: int) -> tuple[Records, int]:
    """The records of the whole packets that `data` starts with, and where they end.

    One with over `max_frames` frames has -1 in their place.
    """
    records = np.empty(_decode(data, max_frames, _NO_RECORDS)[0], PACKET)
    return records, _decode(data, max_frames, records)[1]


def load_kernels() -> None:
    encode(blank(0, 0))
    decode(_NOWHERE, 1)


_NOWHERE, _NO_RECORDS = np.zeros(0, np.uint8), np.zeros(0, PACKET)


@kernel
def _encode(
    packets: Records, data: Bytes, base: int, begun: int, unfinished: int, out: Bytes
) -> int:
    """Returns the length. With nowhere to write, it only measures."""
    to = 0
    for index in range(len(packets)):
        packet = packets[index]
        header = 0 if packet.frames else WORD
        length = header + extent(packet)
        start = min(begun, length - 1) if index == 0 else 0
        stop = min(unfinished, length - 1) if unfinished and index == len(packets) - 1 else length
        if len(out):
            for place in range(start, min(stop, header)):
                out[to + place - start] = (packet.size >> (8 * place)) & 0xFF
            body = max(start, header)
            if stop > body:
                copy(out, to + body - start, data, packet.start - base + body - header, stop - body)
        to += stop - start
    return to


@kernel
def _decode(data: Bytes, max_frames: int, packets: Records) -> tuple[int, int]:
    """With no records to fill in, it only counts."""
    count = start = position = frames = size = 0
    while position + WORD <= len(data):
        header = word_at(data, position)
        position += WORD + (header & LENGTH)
        size, frames = size + (header & LENGTH), frames + 1
        if position <= len(data) and not header & MORE:
            if count < len(packets):
                packet = packets[count]
                packet.start, packet.size = start + (WORD if frames == 1 else 0), size
                packet.frames = -1 if frames > max_frames else 0 if frames == 1 else frames
            count, start, frames, size = count + 1, position, 0, 0
    return count, start
