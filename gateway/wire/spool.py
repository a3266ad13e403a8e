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

from gateway.core.records import Flags, Ints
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
        cursors = np.zeros(1, _CURSORS)
        self.at: Cursors = cursors[0]
        self.sizes: Ints = cursors["sizes"][0]  # as `measure` last found them
        self.settle(np.zeros(0, bool), 0)  # loads the kernels now, and not in mid-slot
        self.drop(0)
        self.drop_queued()

    def settle(self, kept: Flags, evicted: int) -> None:
        """Queue the arrivals that `kept` marks, drop those that it does not, then evict."""
        _settle(self.at, self.data, kept, evicted)

    def drop(self, count: int) -> None:
        """Forget packets from the head."""
        pop(self.at, self.data, count)

    def drop_queued(self) -> None:
        move_head(self.at, self.at["queued_end"])

    def take(self, most_packets: int, most_bytes: int) -> tuple[memoryview, int, int]:
        """Pop packets until either limit is reached. Returns them, their number and their size."""
        head = self.head
        packets, end, size = reach(self.data, head, most_packets, most_bytes)
        move_head(self.at, end)
        return self.data[head:end].copy().data, packets, size

    @property
    def head(self) -> int:
        return int(self.at["head"])

    def view(self, data: Bytes, head: int) -> None:
        """Take as the contents the packets that `data` holds from `head` on."""
        self.data, self.at["head"] = data, head
        self.at["queued_end"] = self.at["arrivals_start"] = self.at["tail"] = len(data)

    def fill_blank(self, count: int, size: int) -> None:
        """Replace the contents with `count` packets of `size` zeros."""
        packets = self.data[: count * (WORD + size)].reshape(count, -1)
        packets[:] = 0
        packets[:, :WORD] = tuple(size.to_bytes(WORD, "little"))
        self.at["head"] = 0
        self.at["queued_end"] = self.at["arrivals_start"] = self.at["tail"] = packets.size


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
    """Go through packets until either limit is reached. Returns their number, end and size."""
    count, end, size = 0, head, 0
    while count < most_packets and end - head < most_bytes:
        end, own = span(data, end)
        count, size = count + 1, size + own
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
def pop(at: Cursors, data: Bytes, count: int) -> None:
    """Remove packets from the head."""
    move_head(at, reach(data, at.head, count, len(data))[1])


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
def _settle(at: Cursors, data: Bytes, kept: Flags, evicted: int) -> None:
    for index in range(len(kept)):
        start = at.arrivals_start
        at.arrivals_start, _ = span(data, start)
        if kept[index]:
            if at.queued_end != start:
                copy(data, at.queued_end, data, start, at.arrivals_start - start)
            at.queued_end += at.arrivals_start - start
    pop(at, data, evicted)
