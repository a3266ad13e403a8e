"""An MQTT message as a packet: its topic, then its payload.

Unless it has QoS 1, no retain flag and no properties, a hidden frame comes first. That is a byte,
`qos << 1 | retain`, and then the properties as MQTT 5 encodes them (section 3.3.2.3).
"""

from collections.abc import Iterator
from typing import NamedTuple

from paho.mqtt.exception import MalformedPacket
from paho.mqtt.properties import VariableByteIntegers

from gateway.config.topics import is_topic
from gateway.ports.batches import Multipart

_USUAL = bytes([1 << 1])
_RESPONSE_TOPIC, _SUBSCRIPTION = 8, 11
# The properties that travel with a message: their bytes, or how many counted strings they hold.
_FIXED = {1: 1, 2: 4}
_STRINGS = {3: 1, _RESPONSE_TOPIC: 1, 9: 1, 38: 2}


class Unfit(Exception):
    """A message cannot be carried."""

    def __init__(self, reason: str, cause: str) -> None:
        super().__init__(cause)
        self.reason = reason


class Message(NamedTuple):
    topic: bytes
    payload: bytes
    qos: int = 1
    retain: bool = False
    properties: bytes = b""


def to_packet(message: Message) -> Multipart:
    metadata = bytes([message.qos << 1 | message.retain]) + message.properties
    return Multipart.of(message[:2], b"" if metadata == _USUAL else metadata)


def from_packet(packet: bytes, prefix: bytes) -> Message:
    """The packet comes from a site, so nothing in it is trusted. Raises `Unfit`."""
    frames, metadata = packet.open() if isinstance(packet, Multipart) else ([packet], b"")
    if len(frames) != 2:
        raise Unfit("malformed", f"it should be a topic and a payload, not {len(frames)} frame(s)")
    topic = _confined(frames[0], prefix, "topic")
    if not metadata:
        return Message(topic, frames[1])
    qos, retain = divmod(metadata[0], 2)
    if qos > 2:
        raise Unfit("malformed", f"its QoS is {qos}")
    properties: list[bytes] = []
    for kind, value in _each_property(metadata[1:]):
        if kind == _RESPONSE_TOPIC:  # or a site could have a responder publish anywhere for it
            reply = _confined(value[2:], prefix, "Response Topic")
            value = len(reply).to_bytes(2) + reply
        if kind != _SUBSCRIPTION:
            properties += bytes([kind]), value
    return Message(topic, frames[1], qos, bool(retain), b"".join(properties))


def part_subscriptions(properties: bytes) -> tuple[tuple[int, ...], bytes]:
    """The Subscription Identifiers, which a broker adds, and the rest. Raises `Unfit`."""
    identifiers, rest = list[int](), list[bytes]()
    for kind, value in _each_property(properties):
        if kind == _SUBSCRIPTION:
            identifiers.append(read_number(value, 0)[0])
        else:
            rest += bytes([kind]), value
    return tuple(identifiers), b"".join(rest)


def read_number(data: bytes | bytearray, start: int) -> tuple[int, int]:
    """A Variable Byte Integer, and where it ends. Raises `Unfit`."""
    try:
        value, length = VariableByteIntegers.decode(data[start : start + 4])
    except MalformedPacket:
        raise Unfit("malformed", "its properties are cut short") from None
    return value, start + length


def _confined(topic: bytes, prefix: bytes, what: str) -> bytes:
    if not topic or not is_topic(whole := prefix + topic):
        raise Unfit("bad_topic", f"its {what}, {topic[:80]!r}, is not one that MQTT allows")
    return whole


def _each_property(data: bytes) -> Iterator[tuple[int, bytes]]:
    end = 0
    while end < len(data):
        kind, start = data[end], end + 1
        if kind == _SUBSCRIPTION:
            end = read_number(data, start)[1]
        elif kind in _FIXED or kind in _STRINGS:
            end = start + _FIXED.get(kind, 0)
            for _ in range(_STRINGS.get(kind, 0)):
                end += 2 + int.from_bytes(data[end : end + 2])
        else:
            raise Unfit(
                "malformed", f"it has property {kind}, which does not travel with a message"
            )
        if end > len(data):
            raise Unfit("malformed", "its properties are cut short")
        yield kind, data[start:end]
