"""Reads a PULL socket, in either framing, without blocking."""

import errno
import functools
import mmap
from enum import IntEnum
from typing import Any, cast

import numba
import numpy as np
import zmq

from gateway.config.host import Framing
from gateway.core.records import PACKET, Drop, Ints, Records
from gateway.ports import libzmq
from gateway.ports.sizing import READ_BYTES, staging_bytes
from gateway.store.frames import MORE
from gateway.store.packets import (
    MAX_FRAMES,
    WORD,
    Bytes,
    Packets,
    address,
    copy,
    reserve,
    set_word,
    word_at,
)
from gateway.system.jit import kernel, viewing_kernel

MAX_ARRIVALS = 2_048  # handled at a time, so that a flood cannot make a slot late

_EINTR = errno.EINTR
_SETTINGS = ["socket", "batched", "max_frames", "max_bytes"]
_BATCH = ["unpacked", "batch_packets", "batch_start", "payload_start"]  # the one being unpacked
_STATE = ["count", "used", "messages", "refused_bytes"]
_READER = np.dtype(
    [(name, "i8") for name in _SETTINGS + _BATCH + _STATE]
    + [("message", "i8", libzmq.MESSAGE_WORDS)]
)


class Stop(IntEnum):
    """Why a read ended."""

    DRAINED = 0  # the socket's descriptor will signal the next message
    LIMIT = 1  # there may be more, and no signal will say so
    OVERSIZE = 2  # likewise, and the last message was dropped
    MALFORMED = 3


_REASONS = {Stop.OVERSIZE.value: Drop.OVERSIZE, Stop.MALFORMED.value: Drop.MALFORMED}


class Reader:
    """Messages over `max_bytes` or `max_frames`, and malformed batches, are refused."""

    def __init__(
        self,
        socket: zmq.Socket[bytes],
        framing: Framing,
        max_bytes: int,
        max_frames: int = MAX_FRAMES,
    ) -> None:
        self.socket, self.descriptor = socket, socket.fileno()
        self.more = True
        self.refusal: tuple[Drop, int] | None = None
        self._reader, batched = np.zeros(1, _READER), framing == "batch"
        self._reader[_SETTINGS] = (
            socket.underlying,
            batched,
            1 if batched else max_frames,
            max_bytes,
        )
        self._records, self._data = (
            np.zeros(MAX_ARRIVALS, PACKET),
            reserve(staging_bytes(max_bytes)),
        )
        self._sizes, self._used = np.zeros(MAX_ARRIVALS, np.int64), 0
        self.sizes, self._taken, self._count = self._sizes[:0], 0, 0
        self._view = functools.lru_cache(256)(self._make_view)  # a read's main cost in Python
        load_kernels()

    def read(self, packets: int = MAX_ARRIVALS, size: int = READ_BYTES) -> Packets:
        self.refusal = None
        if self._taken == self._count:
            count, stop, used = _read(
                self._reader, self._records, self._sizes, self._data, packets, size
            )
            self._taken, self._count, self.more = 0, count, stop != 0
            if stop in _REASONS:
                self.refusal = _REASONS[stop], self._reader["refused_bytes"].item()
            if self._used > 4 * READ_BYTES > 2 * used:  # a large message has gone
                memory = cast(Any, self._data.base).obj
                memory.madvise(mmap.MADV_DONTNEED, 2 * READ_BYTES)
            self._used = used
        arrivals, self.sizes = self._view(self._taken, self._count)
        return arrivals

    def take(self, count: int) -> None:
        self._taken += count
        if self._taken < self._count:
            self.more = True

    def _make_view(self, start: int, stop: int) -> tuple[Packets, Ints]:
        return Packets(self._records[start:stop], self._data), self._sizes[start:stop]

    @property
    def messages(self) -> int:
        return int(self._reader["messages"].item())


def load_kernels() -> None:
    nowhere = np.zeros(0, PACKET), np.zeros(0, np.int64), np.zeros(0, np.uint8)
    _read(np.zeros(1, _READER), *nowhere, 0, 0)  # with no room, it does not touch the socket


@kernel
def _read(
    readers: Records, packets: Records, sizes: Ints, data: Bytes, most: int, size: int
) -> tuple[int, int, int]:
    """Returns how many packets there are, a `Stop`, and the bytes in use."""
    reader, stop = readers[0], Stop.LIMIT.value
    reader.count = 0
    if reader.unpacked == reader.batch_packets:
        reader.used = 0
    _unpack(reader, packets, data)
    message = address(reader.message, 0, 0)
    libzmq.msg_init(message)
    for _ in range(len(packets)):
        if reader.count >= min(most, len(packets)) or reader.used >= min(size, READ_BYTES):
            break
        if not _receive(reader.socket, message):
            stop = Stop.DRAINED.value
        else:
            stop = _take_message(reader, packets, data, message)
        if stop != Stop.LIMIT.value:
            break
    libzmq.msg_close(message)
    for index in range(reader.count):
        sizes[index] = packets[index].size
    return reader.count, stop, reader.used


@viewing_kernel
def _take_message(reader: Any, packets: Records, data: Bytes, message: int) -> int:
    """Copy a message whose first frame has been received."""
    end, frames, size, more = reader.used, 0, 0, True
    while more and (frames == 0 or _receive(reader.socket, message)):  # all frames come, or none
        frame = numba.carray(libzmq.msg_data(message), libzmq.msg_size(message))
        more, frames, size = libzmq.msg_more(message) != 0, frames + 1, size + len(frame)
        if size <= reader.max_bytes and frames <= reader.max_frames:
            if more or frames > 1:
                set_word(data, end, len(frame) | (MORE if more else 0))
                end += WORD
            copy(data, end, frame, 0, len(frame))
            end += len(frame)
    reader.messages, reader.refused_bytes = reader.messages + 1, size
    if size > reader.max_bytes:
        return Stop.OVERSIZE.value
    if (
        more
        or frames > reader.max_frames
        or (reader.batched and not is_batch(data[reader.used : end]))
    ):
        return Stop.MALFORMED.value
    if reader.batched:
        reader.unpacked, reader.batch_packets = 0, word_at(data, reader.used)
        reader.batch_start = reader.used + WORD
        reader.payload_start = reader.batch_start + WORD * reader.batch_packets
        _unpack(reader, packets, data)
    else:
        packet = packets[reader.count]
        packet.start, packet.size, packet.frames = reader.used, size, frames if frames > 1 else 0
        reader.count += 1
    reader.used = end
    return Stop.LIMIT.value


@kernel
def is_batch(frame: Bytes) -> bool:
    """Whether it is a count, that many lengths, and just as many bytes as those add up to."""
    end = WORD * (1 + word_at(frame, 0)) if len(frame) >= WORD else WORD
    if end > len(frame):
        return False
    for start in range(WORD, end, WORD):
        end += word_at(frame, start)
    return end == len(frame)


@kernel
def _unpack(reader: Any, packets: Records, data: Bytes) -> None:
    """Add as many of the batch's packets as there are records for."""
    count = min(reader.batch_packets - reader.unpacked, len(packets) - reader.count)
    start, lengths = reader.payload_start, reader.batch_start + WORD * reader.unpacked
    own = packets[reader.count :]
    for index in range(count):
        own[index].start, own[index].size = start, word_at(data, lengths + WORD * index)
        start += own[index].size
    reader.count += count
    reader.unpacked += count
    reader.payload_start = start


@kernel
def _receive(socket: int, message: int) -> bool:
    while libzmq.msg_recv(message, socket, libzmq.DONTWAIT) < 0:
        if libzmq.errno() != _EINTR:
            return False
    return True
