"""One class's payloads, first in, first out, in step with its queue in the core.

    ... | queued packets | ... | arrivals, not yet admitted | ...
       head         queued_end arrivals_start              tail

Each frame is stored as a little-endian uint32, holding its length and a flag for "more frames
follow", and then its bytes. So any framing can come in and any can go out, and no packet ever
becomes a Python object.
"""

import mmap
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Flags, Ints, Records
from gateway.errors import GatewayError
from gateway.jit import kernel
from gateway.wire import libzmq

WORD = 4
MORE = 1 << 31
MAX_ARRIVALS = 2_048  # handled at a time, so that a flood cannot make a slot late

_CURSORS = np.dtype(
    [(name, "i8") for name in ("head", "queued_end", "arrivals_start", "tail")]
    + [("sizes", "i8", MAX_ARRIVALS), ("message", *libzmq.MESSAGE)],
    align=True,
)

_NONE = np.zeros(0, bool)

Cursors: TypeAlias = Any
Bytes: TypeAlias = NDArray[np.uint8]


class Spool:
    """`size` bytes of address space, of which only the part in use becomes resident."""

    def __init__(self, size: int) -> None:
        try:
            self.data: Bytes = np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
        except OSError:
            raise GatewayError(
                f"cannot reserve {size >> 20:,} MiB for a queue; lower its buffer_bytes"
            ) from None
        self.cursors: Records = np.zeros(1, _CURSORS)  # an array, which is quicker to pass
        self.sizes: Ints = self.cursors["sizes"][0]  # as `measure` last found them
        self._head = self.cursors["head"]
        self.drop(0)  # loads the kernels now, and not in mid-slot
        _seek(self.cursors, 0, 0)

    def settle(self, kept: Flags, evicted: int) -> None:
        """Queue the arrivals that `kept` marks, drop those that it does not, then evict."""
        _settle(self.cursors, self.data, kept, evicted)

    def drop(self, count: int) -> None:
        """Forget packets from the head."""
        _settle(self.cursors, self.data, _NONE, count)

    def drop_queued(self) -> None:
        _seek(self.cursors, self.cursors["queued_end"].item(), -1)

    def take(self, most_packets: int, most_bytes: int) -> tuple[memoryview, int, int]:
        """Pop packets, as `reach` finds them. Returns them, their number and their size."""
        head = self.head
        packets, end, size = reach(self.data, head, most_packets, most_bytes)
        _seek(self.cursors, end, -1)
        return self.data[head:end].copy().data, packets, size

    @property
    def head(self) -> int:
        return int(self._head.item())

    def view(self, data: Bytes, head: int) -> None:
        """Take as the contents the packets that `data` holds from `head` on."""
        self.data = data
        _seek(self.cursors, head, len(data))

    def fill_blank(self, count: int, size: int) -> None:
        """Replace the contents with `count` packets of `size` zeros."""
        packets = self.data[: count * (WORD + size)].reshape(count, -1)
        packets[:] = 0
        packets[:, :WORD] = tuple(size.to_bytes(WORD, "little"))
        _seek(self.cursors, 0, packets.size)


@kernel
def word_at(data: Bytes, start: int) -> int:
    value = 0
    for index in range(WORD):
        value |= np.int64(data[start + index]) << (8 * index)  # type: ignore[assignment]
    return value


@kernel
def set_word(data: Bytes, start: int, value: int) -> None:
    for index in range(WORD):
        data[start + index] = (value >> (8 * index)) & 0xFF


@kernel
def copy(target: Bytes, to: int, source: Bytes, start: int, length: int) -> None:
    if to + length > len(target) or start + length > len(source):
        raise IndexError("a copy would overrun its buffer")
    libzmq.memmove(address(target, to), address(source, start), length)


@kernel
def address(array: NDArray[Any], offset: int) -> int:
    return np.intp(array.ctypes.data) + offset  # type: ignore[return-value]


@kernel
def append(at: Cursors, data: Bytes, source: Bytes, start: int, length: int, more: bool) -> None:
    """Add a frame to the arrivals."""
    copy(data, at.tail + WORD, source, start, length)
    set_word(data, at.tail, length | (MORE if more else 0))
    at.tail += WORD + length


@kernel
def span(data: Bytes, start: int) -> tuple[int, int]:
    """Where the packet at `start` ends, and its size over all of its frames."""
    size = 0
    while True:
        header = word_at(data, start)
        size += header & ~MORE
        start += WORD + (header & ~MORE)
        if not header & MORE:
            return start, size


@kernel
def reach(data: Bytes, head: int, most_packets: int, most_bytes: int) -> tuple[int, int, int]:
    """Go through as many packets as the limits allow, but at least one if any is asked for.

    Returns their number, where they end, and their size.
    """
    count, end, size = 0, head, 0
    while count < most_packets:
        further, own = span(data, end)
        if count and further - head > most_bytes:
            break
        count, end, size = count + 1, further, size + own
    return count, end, size


@kernel
def sift(data: Bytes, max_frames: int) -> tuple[int, int, int, int]:
    """Check packets from outside, and close up the gaps left by those with too many frames.

    Returns how many are kept, or -1 if `data` is not whole packets; how many are dropped; the size
    of them all; and where the kept ones end.
    """
    kept = dropped = size = start = position = end = frames = 0
    while position + WORD <= len(data):
        header = word_at(data, position)
        position += WORD + (header & ~MORE)
        size, frames = size + (header & ~MORE), frames + 1
        if position <= len(data) and not header & MORE:
            if frames > max_frames:
                dropped += 1
            else:
                if end < start:
                    copy(data, end, data, start, position - start)
                kept, end = kept + 1, end + position - start
            start, frames = position, 0
    return kept if start == len(data) else -1, dropped, size, end


@kernel
def measure(at: Cursors, data: Bytes) -> int:
    """Put the sizes of the next arrivals in `at.sizes`, and return how many there are."""
    start, count = at.arrivals_start, 0
    while start < at.tail and count < MAX_ARRIVALS:
        start, size = span(data, start)
        at.sizes[count] = size
        count += 1
    return count


@kernel
def move_head(at: Cursors, start: int) -> None:
    """With nothing queued, the head is the first arrival, which `send_early` sends from there."""
    at.head = start
    if start >= at.queued_end:
        at.head = at.queued_end = at.arrivals_start = max(start, at.arrivals_start)


@kernel
def make_room(at: Cursors, data: Bytes) -> None:
    """With no arrivals pending, slide the queue to the front once that costs less than it frees."""
    length = at.queued_end - at.head
    if at.head >= length:
        copy(data, 0, data, at.head, length)
        at.head, at.queued_end = 0, length
    at.arrivals_start = at.tail = at.queued_end


@kernel
def _seek(cursors: Records, head: int, end: int) -> None:
    """Move the head, and unless `end` is negative, make everything up to there the queue."""
    at = cursors[0]
    if end >= 0:
        at.queued_end = at.arrivals_start = at.tail = end
    move_head(at, head)


@kernel
def _settle(cursors: Records, data: Bytes, kept: Flags, evicted: int) -> None:
    at = cursors[0]
    for index in range(len(kept)):
        start = at.arrivals_start
        at.arrivals_start, _ = span(data, start)
        if kept[index]:
            if at.queued_end != start:
                copy(data, at.queued_end, data, start, at.arrivals_start - start)
            at.queued_end += at.arrivals_start - start
    move_head(at, reach(data, at.head, evicted, len(data))[1])
