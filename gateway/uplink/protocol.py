"""The session's messages. Each starts with a letter, and integers are little-endian.

A gateway's *session* lasts as long as it runs, over any number of connections. Each class's packets
are counted through the session, so a count says which have been delivered. Every connection starts
with a `Hello` and a `Welcome`, which agree on those counts, and each class's stream goes on from
there. A packet's number, which is sent only where it does not follow on, outlasts the session.

Once it is welcome, a gateway also says how it fares: its `Setup`, first and whenever that changes,
and its `Figures`.

Messages on the control stream follow their length, as a uint16. *Notes* are prompt, but get lost.
"""

import struct
from collections.abc import Iterator
from itertools import batched
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from gateway.config.values import MAX_PACKET_BYTES, Fraction, Name
from gateway.core.records import MAX_CLASSES

MAX_WIRE_BYTES = MAX_PACKET_BYTES + (1 << 20)  # of a packet, with its frames' headers
MOST_UNACKNOWLEDGED = 32 << 20  # bytes of one class, beyond which its gateway sends no more
UNHURRIED_NS = 20_000_000  # that a report may wait, to cover more, when the gateway allows it

PING = b"?"  # a note, which the receiver answers with a `Report` if it can, or else `PONG`
PONG = b"!"  # the gateway's answer, and its keepalive where the carrier acknowledges notes
LEAVING = b"L"  # the receiver will deliver no more, and the gateway is to hang up

_LENGTH = struct.Struct("<H")
_PROGRESS, _DELIVERED = struct.Struct("<qIqB"), struct.Struct("<cBIq")
_STALLED, _REPORT, _COPY = struct.Struct("<cH"), struct.Struct("<c5q"), struct.Struct("<cBq")
COPY_HEADER_BYTES = _COPY.size
_MOST_SETUP_BYTES, _NUMBER_BITS = 2_048, 56


class Refusal(Exception):
    """A peer is turned away. `reason` is a metric's label, and the text is for both logs."""

    def __init__(self, reason: str, text: str) -> None:
        super().__init__(text)
        self.reason = reason


class Hello(BaseModel, strict=True):
    session: Name
    # Each class, in the order of its channels, and how many of its packets have been acknowledged.
    classes: Annotated[
        dict[Name, Annotated[int, Field(ge=0, lt=1 << 62)]],
        Field(min_length=1, max_length=MAX_CLASSES),
    ]
    splits: bool  # it can go on from the middle of a packet
    keepalive_s: Annotated[float, Field(gt=0, le=3_600)]

    def encode(self) -> bytes:
        return b"H" + self.model_dump_json().encode()


class Setup(BaseModel, strict=True):
    policy: Name
    is_fallback: bool
    is_disk_failing: bool = False
    is_broker_down: bool = False
    # Each class's `max_missed` and `budget`.
    limits: Annotated[list[tuple[Fraction | None, Fraction | None]], Field(max_length=MAX_CLASSES)]

    def encode(self) -> bytes:
        return b"U" + self.model_dump_json().encode()


class Counts(NamedTuple):
    received: int
    missed: int
    dropped: int
    queued: int
    active_slots: int  # 0 for a class with no `budget`, like the next
    violation_slots: int


class Figures(NamedTuple):
    """Totals for the gateway's run. Each number is sent as an unsigned LEB128."""

    uptime_s: int
    since_missed_s: int  # by a class with a budget, if any has
    rate: int  # of the link, in bytes a second
    sent_bytes: int  # as IP, like the next
    received_bytes: int
    classes: list[Counts]

    def encode(self) -> bytes:
        content = bytearray(b"F")
        for each in *self[:-1], *(number for counts in self.classes for number in counts):
            number = min(max(each, 0), (1 << _NUMBER_BITS) - 1)
            while number > 0x7F:
                content.append(number & 0x7F | 0x80)
                number >>= 7
            content.append(number)
        return bytes(content)


class Progress(NamedTuple):
    packets: int  # delivered
    offset: int  # bytes of the next that the receiver has
    age_ns: int  # of the last delivery
    is_acknowledged: int = 0  # by its consumer, and not just handed over


class Welcome(NamedTuple):
    classes: list[Progress]

    def encode(self) -> bytes:
        return b"W" + b"".join(_PROGRESS.pack(*each) for each in self.classes)


class Delivered(NamedTuple):
    """A class's next packets were handed to its consumer at this time, by the receiver's clock."""

    channel: int
    packets: int
    time_ns: int

    def encode(self) -> bytes:
        return _DELIVERED.pack(b"D", *self)


class Stalled(NamedTuple):
    classes: int  # a bit for each that is to wait at the gateway

    def encode(self) -> bytes:
        return _STALLED.pack(b"S", *self)


class Report(NamedTuple):
    """A note for rate control: the carrier's latest mark, and what had come by then."""

    mark: int
    arrived_ns: int
    reported_ns: int
    marks: int
    size: int

    def encode(self) -> bytes:
        return _REPORT.pack(b"R", *self)


class Copy(NamedTuple):
    """A note that repeats part of a class's stream, in case that was lost."""

    channel: int
    offset: int
    content: bytes

    def encode(self) -> bytes:
        return _COPY.pack(b"C", self.channel, self.offset) + self.content


type Message = Hello | Welcome | Setup | Figures | Delivered | Stalled | Report | Copy | bytes


def frame(message: Message) -> bytes:
    content = message if isinstance(message, bytes) else message.encode()
    return _LENGTH.pack(len(content)) + content


def unframe(buffer: bytearray) -> Iterator[Message]:
    """Take the whole messages from the front of a control stream. Raises `Refusal`."""
    while len(buffer) >= _LENGTH.size:
        if len(buffer) < (end := _LENGTH.size + _LENGTH.unpack_from(buffer)[0]):
            return
        content = bytes(buffer[_LENGTH.size : end])
        del buffer[:end]
        yield parse(content)


def parse(content: bytes) -> Message:
    """Raises `Refusal`, and nothing else, whatever it is given."""
    kind, length = content[:1], len(content)
    if kind == b"R" and length == _REPORT.size:
        return Report(*_REPORT.unpack(content)[1:])
    if kind == b"D" and length == _DELIVERED.size:
        return Delivered(*_DELIVERED.unpack(content)[1:])
    if kind == b"C" and length > _COPY.size:
        _, channel, offset = _COPY.unpack_from(content)
        return Copy(channel, offset, content[_COPY.size :])
    if kind == b"S" and length == _STALLED.size:
        return Stalled(*_STALLED.unpack(content)[1:])
    if kind == b"W" and (length - 1) % _PROGRESS.size == 0:
        return Welcome([Progress(*each) for each in _PROGRESS.iter_unpack(content[1:])])
    if content in (PING, PONG, LEAVING):
        return content
    if kind == b"F" and (figures := _figures(content[1:])):
        return figures
    if kind == b"H" or (kind == b"U" and length <= _MOST_SETUP_BYTES):
        model = Hello if kind == b"H" else Setup
        try:
            return model.model_validate_json(content[1:])
        except ValidationError:
            raise Refusal("malformed", f"its {model.__name__.lower()} cannot be read") from None
    raise Refusal("malformed", "it sent something that is not an uplink message")


def _figures(content: bytes) -> Figures | None:
    head, width = len(Figures._fields) - 1, len(Counts._fields)
    numbers: list[int] = []
    number = shift = 0
    for byte in content:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
        if shift > _NUMBER_BITS or len(numbers) == head + MAX_CLASSES * width:
            return None
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    if shift or len(numbers) < head or (len(numbers) - head) % width:
        return None
    classes = list(map(Counts._make, batched(numbers[head:], width, strict=True)))
    return Figures._make([*numbers[:head], classes])
