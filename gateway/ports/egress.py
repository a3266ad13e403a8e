"""A sink on a PUSH socket. ZeroMQ confirms nothing, so a packet that it takes is handed over."""

import errno
from typing import Any, cast

import numba
import numpy as np
import zmq

from gateway.config.host import Framing
from gateway.core.records import Ints, Records
from gateway.ports import libzmq
from gateway.ports.batches import MULTIPART
from gateway.ports.sizing import FULL_BATCH_BYTES
from gateway.store.frames import HIDDEN, LENGTH
from gateway.store.packets import (
    WORD,
    Bytes,
    Packets,
    address,
    blank,
    copy,
    extent,
    set_word,
    word_at,
)
from gateway.system.jit import kernel, viewing_kernel

_EINTR = errno.EINTR
_POLLOUT, _EVENTS = int(zmq.POLLOUT), int(zmq.EVENTS)
_NO_LABEL = np.zeros(0, np.uint8)


class Egress:
    """One or more classes may send through it."""

    is_hung = False

    def __init__(self, socket: zmq.Socket[bytes], framing: Framing, labels: bool = True) -> None:
        self.socket, self._labels = socket, labels
        self.descriptor: int | None = socket.fileno()
        self._handle, self._message = socket.underlying, np.zeros(libzmq.MESSAGE_WORDS, np.int64)
        self._send = _send_batches if framing == "batch" else _send_plain
        load_kernels()

    def send(self, packets: Packets, label: Bytes = _NO_LABEL) -> int:
        """A `label` goes before each message, as a frame of its own, if this egress has labels."""
        label = label if self._labels else _NO_LABEL
        return self._send(self._handle, self._message, *packets[:3], label)

    def is_ready(self) -> bool:
        """Asking also frees what was held for consumers that have left."""
        return bool(cast(int, self.socket.get(_EVENTS)) & _POLLOUT)


def pack(packets: Packets) -> bytes:
    """One batch of them all, for the acknowledged framing: multipart ones keep their frames."""
    frame = np.empty(_batch_bytes(*packets[:3], True), np.uint8)
    _pack(*packets[:3], True, frame)
    return frame.tobytes()


def load_kernels() -> None:
    for send in _send_plain, _send_batches:  # with no packets, neither touches the socket
        send(0, np.zeros(libzmq.MESSAGE_WORDS, np.int64), *blank(0, 0)[:3], _NO_LABEL)


@kernel
def _send_plain(
    socket: int, _: Ints, packets: Records, data: Bytes, base: int, label: Bytes
) -> int:
    for sent in range(len(packets)):
        packet = packets[sent]
        if len(label) and not _send_frame(socket, label, 0, len(label), True):
            return sent
        if packet.frames:
            if not _send_multipart(socket, packet, data, packet.start - base, len(label) > 0):
                return sent
        elif not _send_frame(socket, data, packet.start - base, packet.size, False):
            return sent
    return len(packets)


@kernel
def _send_multipart(socket: int, packet: Any, data: Bytes, start: int, begun: bool) -> bool:
    whole, hidden = True, _hidden_bytes(data, start)
    start, first = start + hidden, min(hidden, 1)
    for frame in range(first, packet.frames):
        length = word_at(data, start) & LENGTH
        if not _send_frame(socket, data, start + WORD, length, frame < packet.frames - 1):
            if frame == first and not begun:
                return False
            # The consumer left in mid-message. ZeroMQ discards up to the last frame, so go on.
            whole = False
        start += WORD + length
    return whole


@kernel
def _send_frame(socket: int, data: Bytes, start: int, length: int, more: bool) -> bool:
    flags = libzmq.DONTWAIT | (libzmq.SNDMORE if more else 0)
    while libzmq.send(socket, address(data, start, length), length, flags) < 0:
        if libzmq.errno() != _EINTR:
            return False
    return True


@viewing_kernel
def _send_batches(
    socket: int, scratch: Ints, packets: Records, data: Bytes, base: int, label: Bytes
) -> int:
    message, sent = address(scratch, 0, scratch.nbytes), 0
    while sent < len(packets):
        batch = packets[sent : sent + batch_of(packets[sent:])[0]]
        size = _batch_bytes(batch, data, base, False)
        if libzmq.msg_init_size(message, size) < 0:
            break
        _pack(batch, data, base, False, numba.carray(libzmq.msg_data(message), size))
        labelled = len(label) == 0 or _send_frame(socket, label, 0, len(label), True)
        if not labelled or libzmq.msg_send(message, socket, libzmq.DONTWAIT) < 0:
            libzmq.msg_close(message)
            break
        sent += len(batch)
    return sent


@kernel
def batch_of(packets: Records) -> tuple[int, int]:
    """How many go in the next batch, and about its size."""
    size = WORD
    for count in range(len(packets)):
        if count and size + packets[count].size > FULL_BATCH_BYTES:
            return count, size
        size += WORD + packets[count].size
    return len(packets), size


@kernel
def _hidden_bytes(data: Bytes, start: int) -> int:
    """Those that a multipart packet starts with, and a stock consumer is not sent."""
    word = word_at(data, start)
    return WORD + (word & LENGTH) if word & HIDDEN else 0


@kernel
def _packed_bytes(packet: Any, data: Bytes, base: int, keeps_frames: bool) -> int:
    if keeps_frames or not packet.frames:
        return extent(packet)
    return int(packet.size) - max(0, _hidden_bytes(data, packet.start - base) - WORD)


@kernel
def _batch_bytes(packets: Records, data: Bytes, base: int, keeps_frames: bool) -> int:
    size = WORD
    for index in range(len(packets)):
        size += WORD + _packed_bytes(packets[index], data, base, keeps_frames)
    return size


@kernel
def _pack(packets: Records, data: Bytes, base: int, keeps_frames: bool, frame: Bytes) -> None:
    """A batch is a count, that many lengths (all little-endian uint32), then the payloads."""
    set_word(frame, 0, len(packets))
    to, start, length = WORD * (1 + len(packets)), 0, 0
    for index in range(len(packets)):
        packet = packets[index]
        mark = MULTIPART if packet.frames and keeps_frames else 0
        set_word(frame, WORD * (1 + index), _packed_bytes(packet, data, base, keeps_frames) | mark)
        # Where frames are not kept, it was stored under another framing, and is joined up.
        joins = packet.frames > 0 and not keeps_frames
        hidden = _hidden_bytes(data, packet.start - base) if joins else 0
        at = packet.start - base + hidden
        for _ in range(packet.frames - min(hidden, 1) if joins else 1):
            size = word_at(data, at) & LENGTH if joins else extent(packet)
            at += WORD if joins else 0
            if at != start + length:  # neighbours are copied together
                copy(frame, to, data, start, length)
                to, start, length = to + length, at, 0
            at, length = at + size, length + size
    copy(frame, to, data, start, length)
