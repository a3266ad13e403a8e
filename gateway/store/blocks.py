"""Queue format 1. A file is blocks, end to end; a block is a header, its records, then its bytes.

Integers are little-endian. A block's packets have consecutive numbers, and one checksum covers it
all. Headers carry the file's running totals, so what a damaged block held is a subtraction.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gateway.core.records import PACKET
from gateway.store.packets import WORD, Packets

FORMAT = 1

_MAGIC = b"\x89CSACQ\n"
_SEAL = struct.Struct("<7sBI")  # the magic, the format, and the checksum of all that follows
_HEADER = struct.Struct("<IQQqqqq16sqq")
_RECORD = np.dtype([("arrived_ns", "<i8"), ("size", "<u4"), ("frames", "<u2")])

BLOCK_BYTES, RECORD_BYTES = _SEAL.size + _HEADER.size, _RECORD.itemsize


class Clock(NamedTuple):
    """What a time on the monotonic clock meant."""

    boot: bytes  # names the clock, which starts again at each boot
    now_ns: int
    calendar_ns: int  # at that moment


class Block(NamedTuple):
    packets: Packets  # side by side from the start of their buffer
    packets_before: int  # in its file
    bytes_before: int
    released: int  # every packet below this number had been delivered or dropped
    clock: Clock


def encode(block: Block) -> list[bytes | memoryview]:
    packets = block.packets
    records = np.empty(len(packets.records), _RECORD)
    for field in "arrived_ns", "size", "frames":
        records[field] = packets.records[field]
    own = len(records), len(packets.data), packets.origin, packets.number
    header = _HEADER.pack(*own, *block[1:4], *block.clock)
    parts: list[bytes | memoryview] = [header, records.tobytes(), packets.data.data]
    checksum = 0
    for part in parts:
        checksum = zlib.crc32(part, checksum)
    return [_SEAL.pack(_MAGIC, FORMAT, checksum), *parts]


def decode(content: bytearray) -> Iterator[tuple[Block, int]]:
    """Each sound block, and where it ends."""
    start = content.find(_MAGIC)
    while 0 <= start <= len(content) - BLOCK_BYTES:
        found = _block_at(content, start)
        if found:
            yield found
        start = content.find(_MAGIC, found[1] if found else start + 1)


def _block_at(content: bytearray, start: int) -> tuple[Block, int] | None:
    _, version, checksum = _SEAL.unpack_from(content, start)
    count, length, origin, number, *rest = _HEADER.unpack_from(content, start + _SEAL.size)
    data_start = start + BLOCK_BYTES + count * RECORD_BYTES
    end = data_start + length
    if end > len(content) or zlib.crc32(memoryview(content)[start + _SEAL.size : end]) != checksum:
        return None
    if version != FORMAT:
        return None
    stored = np.frombuffer(content, _RECORD, count, start + BLOCK_BYTES)
    records = np.zeros(count, PACKET)
    for field in "arrived_ns", "size", "frames":
        records[field] = stored[field]
    extents = stored["size"] + WORD * stored["frames"].astype(np.int64)
    records["start"] = extents.cumsum() - extents
    data = np.frombuffer(content, np.uint8, length, data_start)
    packets = Packets(records, data, origin=origin, number=number)
    return Block(packets, rest[0], rest[1], rest[2], Clock(*rest[3:])), end
