"""The bytes of QUIC's streams: the classes' on the way out, and control's on the way in."""

import heapq
from collections import defaultdict, deque

from aioquic.buffer import encode_uint_var

# A channel, an offset and the bytes there.
Piece = tuple[int, int, bytes]

# STREAM frames with an offset, without and with a length (RFC 9000, 19.8).
_TO_THE_END, _WITH_LENGTH = b"\x0c", b"\x0e"
_MIN_FRAME_BYTES = 32
# What may be sent again at once, and how much more for each byte that gets through.
_BURST_BYTES, _GROWTH = 12_000, 1.5
_PIECE_COST_BYTES = 128
# Written and not yet flushed; lost and not yet sent again.
_LITTLE_BYTES, _LITTLE_PIECES = 256 << 10, 8


def stream_of(channel: int) -> int:
    """The client's unidirectional streams are 2, 6, 10 and so on."""
    return 4 * channel - 2


class Outbox:
    """New bytes leave at once, in the order written. Lost ones are clocked by acknowledgements.

    So all that an outage swallowed comes back as a rising flow and not as one burst, and the
    channels take turns in it.
    """

    def __init__(self) -> None:
        self.ready: deque[tuple[int, int, memoryview]] = deque()
        self._unsent: defaultdict[int, int] = defaultdict(int)
        self._written: defaultdict[int, int] = defaultdict(int)
        self._lost: dict[int, deque[Piece]] = {}
        self._credit: float = _BURST_BYTES

    def write(self, channel: int, data: bytes) -> None:
        if data:
            self.ready.append((channel, self._written[channel], memoryview(bytes(data))))
            self._written[channel] += len(data)
            self._unsent[channel] += len(data)

    def has_room(self, channel: int) -> bool:
        is_resending = len(self._lost.get(channel, ())) > _LITTLE_PIECES
        return not is_resending and self._unsent[channel] < _LITTLE_BYTES

    def settle(self, pieces: list[Piece], arrived: bool) -> None:
        for piece in pieces:
            if arrived:
                self._credit += _GROWTH * len(piece[2])
            else:
                self._lost.setdefault(piece[0], deque()).append(piece)
                self._unsent[piece[0]] += len(piece[2])

    def release_lost(self, path_is_empty: bool) -> None:
        if path_is_empty:  # no acknowledgement is coming to earn more
            self._credit = max(self._credit, _BURST_BYTES / 4)
        released = []
        while self._lost and self._credit > 0:
            channel = next(iter(self._lost))
            waiting = self._lost.pop(channel)
            _, offset, data = waiting.popleft()
            released.append((channel, offset, memoryview(data)))
            self._credit -= len(data)
            if waiting:
                self._lost[channel] = waiting
        self.ready.extendleft(reversed(released))
        self._credit = min(self._credit, _BURST_BYTES)

    def fill(self, room: int) -> tuple[bytes, list[Piece]]:
        """Frames for the rest of a packet, and what they carry."""
        frames, pieces, ready = b"", [], self.ready
        while ready and room >= _MIN_FRAME_BYTES:
            channel, offset, view = ready.popleft()
            place = encode_uint_var(stream_of(channel)) + encode_uint_var(offset)
            fits = room - 1 - len(place)
            data = bytes(view[:fits])
            if len(view) > fits:
                ready.appendleft((channel, offset + fits, view[fits:]))
            if ready and len(data) + 2 + _MIN_FRAME_BYTES <= fits:
                made = _WITH_LENGTH + place + encode_uint_var(len(data)) + data
                room -= len(made)
            else:
                made, room = _TO_THE_END + place + data, 0
            frames += made
            pieces.append((channel, offset, data))
            self._unsent[channel] -= len(data)
        return frames, pieces


class InOrder:
    """Puts a stream in order. It minds the memory held, and not the number of gaps."""

    def __init__(self) -> None:
        self.held_bytes = self._offset = 0
        self._held: list[tuple[int, bytes]] = []

    def add(self, offset: int, data: bytes) -> bytes:
        """The bytes that now follow on."""
        heapq.heappush(self._held, (offset, data))
        self.held_bytes += len(data) + _PIECE_COST_BYTES
        parts = []
        while self._held and self._held[0][0] <= self._offset:
            offset, data = heapq.heappop(self._held)
            self.held_bytes -= len(data) + _PIECE_COST_BYTES
            parts.append(data[self._offset - offset :])
            self._offset += len(parts[-1])
        return b"".join(parts)
