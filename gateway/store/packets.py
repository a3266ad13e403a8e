"""A run of packets in one buffer, and checked access to their bytes. None becomes a Python object.

A packet of one frame is just its bytes. In a multipart one, each frame follows a little-endian
uint32 that holds its length and its flags: see `frames.py`.
"""

import mmap
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from gateway.core.records import PACKET, Flags, Records
from gateway.errors import GatewayError
from gateway.system.jit import kernel

WORD = 4
MAX_FRAMES = 4_096  # in one packet
SEGMENT_BYTES = 2 << 20  # of a log. A larger packet has a segment to itself
SPARE_SEGMENTS = 4

type Bytes = NDArray[np.uint8]

_ALL = np.zeros(0, bool)
JOINED_BYTES = 64 << 10  # the footprint at which `join` starts another run
_OBJECT_BYTES = 512
_memmove = types.ExternalFunction("memmove", types.intp(types.intp, types.intp, types.intp))


class Packets(NamedTuple):
    """Each record's bytes are in `data`, at its `start` less `base`.

    Where a sink takes pieces, it already has the first packet as far as `begun`, and is to take the
    last only as far as `unfinished`, if that is not zero.
    """

    records: Records
    data: Bytes
    base: int = 0
    begun: int = 0
    unfinished: int = 0
    origin: int = 0  # the run of the gateway that first took them in
    number: int = 0  # of the first, in that run. The others follow on

    def first(self, count: int) -> Packets:
        return Packets(self.records[:count], self.data, self.base, 0, 0, self.origin, self.number)

    def after(self, count: int) -> Packets:
        number = self.number + count
        return Packets(self.records[count:], self.data, self.base, 0, 0, self.origin, number)

    @property
    def end(self) -> int:
        return self.number + len(self.records)

    @property
    def footprint(self) -> int:
        """The memory that they take, if their buffer is their own."""
        return int(self.records.nbytes + self.data.nbytes) + _OBJECT_BYTES


def gather(packets: Packets, kept: Flags = _ALL) -> Packets:
    """A copy of those that `kept` marks, or of all, side by side in a buffer of their own."""
    records = packets.records[: len(kept)][kept] if kept is not _ALL else packets.records.copy()
    data = np.empty(int(records["size"].sum()) + WORD * int(records["frames"].sum()), np.uint8)
    _gather(records, packets.data, packets.base, data)
    return Packets(records, data, origin=packets.origin, number=packets.number)


def join(runs: list[Packets]) -> list[Packets]:
    """Gathered runs, with those that follow on from each other made one, up to a limit."""
    groups: list[list[Packets]] = []
    size = 0
    for each in runs:
        last = groups[-1][-1] if groups else None
        if last and (last.origin, last.end) == (each.origin, each.number) and size < JOINED_BYTES:
            groups[-1].append(each)
        else:
            groups.append([each])
            size = 0
        size += each.footprint
    return [
        first._replace(
            records=np.concatenate([first.records, *(each.records for each in rest)]),
            data=np.concatenate([first.data, *(each.data for each in rest)]),
        )
        if rest
        else first
        for first, *rest in groups
    ]


def blank(count: int, size: int) -> Packets:
    """`count` packets of `size` zeros."""
    records = np.zeros(count, PACKET)
    records["size"], records["start"] = size, size * np.arange(count)
    return Packets(records, np.zeros(count * size, np.uint8))


def reserve(size: int) -> Bytes:
    """Memory that becomes resident as it is written, and goes back to the system when dropped."""
    try:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    except OSError:
        raise GatewayError(f"cannot reserve {size >> 20:,} MiB; lower buffer_bytes") from None


def load_kernels() -> None:
    gather(blank(0, 0))


@kernel
def extent(packet: Any) -> int:
    """The bytes that a packet takes up."""
    return int(packet.size + WORD * packet.frames)


@kernel
def address(array: NDArray[Any], start: int, length: int) -> int:
    """Where some bytes are. Every access goes through here, so none can leave its buffer."""
    if start < 0 or length < 0 or start + length > array.nbytes:
        raise IndexError("a packet lies outside its buffer")
    return np.intp(array.ctypes.data) + start  # type: ignore[return-value]


@kernel
def copy(target: Bytes, to: int, source: Bytes, start: int, length: int) -> None:
    _memmove(address(target, to, length), address(source, start, length), length)


@kernel
def _gather(records: Records, source: Bytes, base: int, target: Bytes) -> None:
    to = 0
    for index in range(len(records)):
        copy(target, to, source, records[index].start - base, extent(records[index]))
        records[index].start = to
        to += extent(records[index])


@kernel
def word_at(data: Bytes, start: int) -> int:
    address(data, start, WORD)
    value = 0
    for index in range(WORD):
        value |= np.int64(data[np.uint64(start + index)]) << (8 * index)  # type: ignore[assignment]
    return value


@kernel
def set_word(data: Bytes, start: int, value: int) -> None:
    address(data, start, WORD)
    for index in range(WORD):
        data[np.uint64(start + index)] = (value >> (8 * index)) & 0xFF
