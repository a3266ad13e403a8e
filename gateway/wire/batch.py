"""Batch framing: a count, that many lengths (all little-endian uint32), then the payloads."""

from gateway.jit import kernel
from gateway.wire.spool import WORD, Bytes, Cursors, append, copy, set_word, word_at

# A frame that the gateway sends stays within this size, unless it holds just one packet.
FULL_BYTES = 256 << 10


@kernel
def unpack(at: Cursors, data: Bytes, frame: Bytes) -> int:
    """Add a batch to a spool's arrivals. Returns its count, or -1 if it is malformed."""
    if len(frame) < WORD:
        return -1
    count = word_at(frame, 0)
    start = end = WORD * (1 + count)
    if start > len(frame):
        return -1
    for index in range(count):
        end += word_at(frame, WORD * (1 + index))
    if end != len(frame):
        return -1
    for index in range(count):
        length = word_at(frame, WORD * (1 + index))
        append(at, data, frame, start, length, False)
        start += length
    return count


@kernel
def pack(data: Bytes, head: int, count: int, frame: Bytes) -> None:
    """Write `count` one-frame packets from `head` into `frame`."""
    set_word(frame, 0, count)
    to = WORD * (1 + count)
    for index in range(count):
        length = word_at(data, head)
        set_word(frame, WORD * (1 + index), length)
        copy(frame, to, data, head + WORD, length)
        to += length
        head += WORD + length
