"""Reads a PULL socket into a spool, without blocking."""

import errno
from enum import IntEnum
from typing import Any

import numba
import numpy as np
import zmq

from gateway.config.host import Framing
from gateway.core.records import Drop, Ints, Records
from gateway.jit import kernel, viewing_kernel
from gateway.wire import batch, libzmq
from gateway.wire.spool import (
    MAX_ARRIVALS,
    WORD,
    Bytes,
    Cursors,
    Spool,
    address,
    append,
    make_room,
    measure,
)

MAX_FRAMES = 4_096  # in one multipart message
READ_BYTES = 1 << 20  # a read stops once it has this much

_EINTR = errno.EINTR
_READER = np.dtype(
    [
        (name, "i8")
        for name in (
            "socket",
            "batched",
            "max_frames",
            "max_bytes",
            "reason",
            "refused_bytes",
            "messages",
        )
    ]
)


class Stop(IntEnum):
    """Why a read ended."""

    DRAINED = 0  # the socket's descriptor will signal the next message
    LIMIT = 1  # there may be more, and no signal will say so
    REFUSED = 2  # likewise, and the last message was dropped: see `Ingress.refusal`
    NO_ROOM = 3  # the spool is full until something is sent


class Ingress:
    """Messages over `max_bytes` or `max_frames`, and malformed batches, never reach the spool."""

    def __init__(
        self,
        socket: zmq.Socket[bytes],
        spool: Spool,
        framing: Framing,
        max_bytes: int,
        max_frames: int = MAX_FRAMES,
    ) -> None:
        self.socket = socket
        self.descriptor = socket.fileno()
        self._spool = spool
        batched = framing == "batch"
        fields = (socket.underlying, batched, 1 if batched else max_frames, max_bytes, 0, 0, 0)
        self._reader = np.array([fields], _READER)
        self.read(packets=0)  # loads the kernel now, and not in mid-slot

    def read(self, packets: int = MAX_ARRIVALS, size: int = READ_BYTES) -> tuple[Ints, int]:
        """The sizes of the spool's next arrivals, and a `Stop`.

        If there were none, it first reads until it has `packets` packets or `size` bytes.
        """
        spool = self._spool
        count, stop = _read(self._reader, spool.cursors, spool.data, packets, size)
        return spool.sizes[:count], stop

    @property
    def messages(self) -> int:
        return int(self._reader["messages"].item())

    @property
    def refusal(self) -> tuple[Drop, int]:
        """Why the last refused message was dropped, and its size."""
        return Drop(self._reader["reason"].item()), self._reader["refused_bytes"].item()


def read_margin(max_bytes: int) -> int:
    """The most that one read can add to a spool."""
    return READ_BYTES + max_bytes + WORD * MAX_FRAMES


@kernel
def _read(
    readers: Records, cursors: Records, data: Bytes, packets: int, size: int
) -> tuple[int, int]:
    reader, at, stop = readers[0], cursors[0], Stop.LIMIT.value
    if at.arrivals_start == at.tail:
        make_room(at, data)
        message = address(at.message, 0)
        libzmq.msg_init(message)
        stop = _fill(reader, at, data, message, min(packets, MAX_ARRIVALS), min(size, READ_BYTES))
        libzmq.msg_close(message)
    return measure(at, data), stop


@kernel
def _fill(reader: Any, at: Cursors, data: Bytes, message: int, packets: int, size: int) -> int:
    while packets > 0 and at.tail - at.arrivals_start < size:
        if at.tail + reader.max_bytes + WORD * reader.max_frames > len(data):
            return Stop.NO_ROOM.value
        if not _receive(reader.socket, message):
            return Stop.DRAINED.value
        reader.messages += 1
        count = _take_message(reader, at, data, message)
        if count < 0:
            return Stop.REFUSED.value
        packets -= max(1, count)
    return Stop.LIMIT.value


@viewing_kernel
def _take_message(reader: Any, at: Cursors, data: Bytes, message: int) -> int:
    """Spool a message whose first frame has been received. Returns its packets, or -1."""
    start, frames, size, count = at.tail, 0, 0, 1
    while True:
        frame = numba.carray(libzmq.msg_data(message), libzmq.msg_size(message))
        more = libzmq.msg_more(message) != 0
        frames += 1
        size += len(frame)
        if size > reader.max_bytes or frames > reader.max_frames:
            count = -1
        elif reader.batched:
            count = batch.unpack(at, data, frame)
        else:
            append(at, data, frame, 0, len(frame), more)
        if not more:
            break
        if not _receive(reader.socket, message):  # ZeroMQ delivers all frames or none
            count = -1
            break
    if count < 0:
        at.tail = start
        reader.reason = Drop.OVERSIZE.value if size > reader.max_bytes else Drop.MALFORMED.value
        reader.refused_bytes = size
    return count


@kernel
def _receive(socket: int, message: int) -> bool:
    while libzmq.msg_recv(message, socket, libzmq.DONTWAIT) < 0:
        if libzmq.errno() != _EINTR:
            return False
    return True
