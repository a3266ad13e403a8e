"""A class's stream on the link: chunks, each deflated or as it was.

A chunk follows three little-endian bytes, which hold four times its length, plus its flags. The
deflated ones of a connection are one raw deflate stream (RFC 1951), so each can refer to those
before. Each ends in a sync flush, whose last four bytes are left out, as in RFC 7692.
"""

import math
import zlib
from collections.abc import Callable, Iterator

from gateway.uplink.protocol import Refusal

BLOCK_BYTES = 16 << 10  # the most that a chunk inflates to

_HEADER_BYTES, _MOST_BYTES = 3, 1 << 21
_DEFLATED, _UNHURRIED = 1, 2  # the second says that its report can wait
_FLUSHED = b"\x00\x00\xff\xff"
_WORTHWHILE = 0.95
# Data that does not shrink is passed over for twice as long each time, between small trials.
_TRIAL_BYTES, _MOST_SKIPPED_BYTES = 2 << 10, 256 << 10
_MEMORY_BYTES = 4_000  # on the link, so that a change for the worse is seen at once
_LEAST_RATIO = 1 / 32
_TIME_SHARE, _MOST_SAVED_NS = 0.25, 2_000_000


class Effort:
    """Keeps compression to a share of the time, so that it holds up no slot, and no fast link."""

    def __init__(self, clock: Callable[[], int]) -> None:
        self._clock, self._spent_until_ns = clock, 0.0

    def deflate(self, stream: zlib._Compress, block: memoryview) -> bytes | None:
        if (began_ns := self._clock()) < self._spent_until_ns:
            return None
        deflated = stream.compress(block) + stream.flush(zlib.Z_SYNC_FLUSH)
        since_ns = max(self._spent_until_ns, began_ns - _MOST_SAVED_NS / _TIME_SHARE)
        self._spent_until_ns = since_ns + (self._clock() - began_ns) / _TIME_SHARE
        return deflated[: -len(_FLUSHED)]


class Packer:
    def __init__(self, effort: Effort) -> None:
        self.compresses = False
        self.ratio = 1.0  # of late: the bytes on the link, for each of the stream's
        self._effort, self._plain, self._packed = effort, 0.0, 0.0
        self.restart()

    def restart(self) -> None:
        """For a new connection."""
        self._stream: zlib._Compress | None = None
        self._tried = self._skip = self._to_skip = 0  # bytes

    def pack(self, content: bytes, is_unhurried: bool = False) -> bytes:
        parts: list[bytes | memoryview] = []
        rest = memoryview(content)
        while rest:
            taken, deflated = self._next(rest)
            body = rest[:taken] if deflated is None else deflated
            flags = _DEFLATED * (deflated is not None) | _UNHURRIED * is_unhurried
            parts += (4 * len(body) + flags).to_bytes(_HEADER_BYTES, "little"), body
            rest = rest[taken:]
        packed = b"".join(parts)
        kept = math.exp(-len(packed) / _MEMORY_BYTES)
        self._plain, self._packed = (
            kept * self._plain + len(content),
            kept * self._packed + len(packed),
        )
        self.ratio = min(1.0, max(_LEAST_RATIO, self._packed / self._plain))
        return packed

    def _next(self, rest: memoryview) -> tuple[int, bytes | None]:
        """How much goes in the next chunk, and that deflated, if it is to be."""
        if self._to_skip:
            self._to_skip -= (taken := min(len(rest), self._to_skip))
            return taken, None
        block, deflated = rest[: _TRIAL_BYTES if self._skip else BLOCK_BYTES], None
        if self.compresses:
            self._stream = self._stream or zlib.compressobj(wbits=-zlib.MAX_WBITS)
            deflated = self._effort.deflate(self._stream, block)
        if deflated is None:
            return min(len(rest), _MOST_BYTES), None
        if len(deflated) < _WORTHWHILE * len(block):
            self._tried = self._skip = 0
        elif (tried := self._tried + len(block)) < _TRIAL_BYTES:
            self._tried = tried
        else:
            self._tried = 0
            self._skip = self._to_skip = min(max(2 * self._skip, tried), _MOST_SKIPPED_BYTES)
        return len(block), deflated


class Unpacker:
    """For one connection. It is fed the link's bytes in order, cut anywhere."""

    def __init__(self) -> None:
        self._stream: zlib._Decompress | None = None
        self._header, self._left, self._flags, self._room = b"", 0, 0, 0

    @property
    def is_unhurried(self) -> bool:
        return bool(self._flags & _UNHURRIED)

    def unpack(self, data: bytes) -> Iterator[bytes | memoryview]:
        """Raises `Refusal`."""
        rest = memoryview(data)
        while rest:
            if not self._left:
                taken = _HEADER_BYTES - len(self._header)
                self._header, rest = self._header + rest[:taken], rest[taken:]
                if len(self._header) == _HEADER_BYTES:
                    self._left, self._flags = divmod(int.from_bytes(self._header, "little"), 4)
                    self._header, self._room = b"", BLOCK_BYTES
                continue
            body, rest = rest[: self._left], rest[self._left :]
            self._left -= len(body)
            yield self._inflate(body) if self._flags & _DEFLATED else body

    def _inflate(self, body: memoryview) -> bytes:
        self._stream = self._stream or zlib.decompressobj(-zlib.MAX_WBITS)
        try:
            ending = b"" if self._left else _FLUSHED
            content = self._stream.decompress(bytes(body) + ending, self._room + 1)
        except zlib.error:
            raise Refusal("malformed", "it sent a chunk that cannot be inflated") from None
        self._room -= len(content)
        if self._room < 0 or self._stream.eof:
            raise Refusal("limit", f"it sent a chunk that is not one block of {BLOCK_BYTES} bytes")
        return content
