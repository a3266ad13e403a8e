"""Writes a spool's packets to a PUSH socket, without blocking."""

import errno
from typing import cast

import numba
import numpy as np
import zmq

from gateway.config.host import Framing
from gateway.core.records import Records
from gateway.jit import kernel, viewing_kernel
from gateway.wire import batch, libzmq
from gateway.wire.spool import MORE, WORD, Bytes, Spool, address, move_head, reach, word_at

_EINTR = errno.EINTR
_POLLOUT, _EVENTS = int(zmq.POLLOUT), int(zmq.EVENTS)
_NO_LABEL = np.zeros(0, np.uint8)


class Egress:
    """A socket that one or more classes send through."""

    def __init__(self, socket: zmq.Socket[bytes], framing: Framing) -> None:
        self.socket = socket
        self.descriptor = socket.fileno()
        self._handle = socket.underlying
        self._send = _send_batches if framing == "batch" else _send_plain
        empty = Spool(1)
        for send in _send_plain, _send_batches:  # both, so that any run fills the kernel cache
            send(self._handle, empty.cursors, empty.data, 0, _NO_LABEL)

    def send(self, spool: Spool, count: int, label: Bytes = _NO_LABEL) -> int:
        """Offer `count` packets from the head. Returns how many ZeroMQ took, and pops those.

        A `label` goes before each message, as a frame of its own.
        """
        return count and self._send(self._handle, spool.cursors, spool.data, count, label)

    def is_ready(self) -> bool:
        """Whether a consumer has room. Asking also clears up after those that have left."""
        return bool(cast(int, self.socket.get(_EVENTS)) & _POLLOUT)


@kernel
def _send_plain(socket: int, cursors: Records, data: Bytes, count: int, label: Bytes) -> int:
    at = cursors[0]
    for sent in range(count):
        if not _send_label(socket, label):
            return sent
        end = _send_message(socket, data, at.head, len(label) > 0)
        if end < 0:
            return sent
        move_head(at, end)
    return count


@kernel
def _send_label(socket: int, label: Bytes) -> bool:
    flags = libzmq.DONTWAIT | libzmq.SNDMORE
    return bool(len(label) == 0 or libzmq.send(socket, address(label, 0), len(label), flags) >= 0)


@kernel
def _send_message(socket: int, data: Bytes, head: int, begun: bool) -> int:
    """Send the packet at `head`. Returns where it ends, or -1 if it was not taken."""
    start, whole = head, True
    while True:
        header = word_at(data, start)
        length = header & ~MORE
        flags = libzmq.DONTWAIT | (libzmq.SNDMORE if header & MORE else 0)
        if libzmq.send(socket, address(data, start + WORD), length, flags) < 0:
            if libzmq.errno() == _EINTR:
                continue
            if start == head and not begun:
                return -1
            # The consumer left in mid-message. ZeroMQ discards up to the last frame, so go on.
            whole = False
        start += WORD + length
        if not header & MORE:
            return start if whole else -1


@viewing_kernel
def _send_batches(socket: int, cursors: Records, data: Bytes, count: int, label: Bytes) -> int:
    at = cursors[0]
    message, sent = address(at.message, 0), 0
    while sent < count:
        packets, end, _ = reach(data, at.head, count - sent, batch.FULL_BYTES)
        size = WORD + end - at.head
        if libzmq.msg_init_size(message, size) < 0:
            break
        batch.pack(data, at.head, packets, numba.carray(libzmq.msg_data(message), size))
        if not _send_label(socket, label) or libzmq.msg_send(message, socket, libzmq.DONTWAIT) < 0:
            libzmq.msg_close(message)
            break
        move_head(at, end)
        sent += packets
    return sent
