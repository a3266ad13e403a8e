"""How much each class may hold, in its spool and inside ZeroMQ."""

import math

from gateway.config import ClassConfig, Config
from gateway.config.schema import Framing
from gateway.config.values import MIB
from gateway.wire.ingress import read_margin
from gateway.wire.spool import WORD

_MAX_BATCH_BYTES = 16 * MIB
_MEAN_FRAMES = 16  # a spool has room for the headers of this many frames a packet
_LEAST_SEND_MARK = 256


def max_message_bytes(config: Config, framing: Framing) -> int:
    """The largest message that is looked into. A larger one is dropped as oversize."""
    if framing == "plain":
        return config.max_packet_bytes
    return max(_MAX_BATCH_BYTES, config.max_packet_bytes + 2 * WORD)


def backstop_bytes(config: Config) -> int:
    """The largest frame that ZeroMQ reads at all. It disconnects the sender of a larger one."""
    return max(64 * MIB, 4 * config.max_packet_bytes)


def spool_bytes(config: Config, each: ClassConfig) -> int:
    """Twice a full queue, since a spool reclaims its front only when that is half of it."""
    payloads = min(each.buffer_bytes, each.buffer_packets * config.max_packet_bytes)
    headers = each.buffer_packets * _MEAN_FRAMES * WORD
    return 2 * (payloads + headers) + read_margin(max_message_bytes(config, each.framing))


def receive_mark(framing: Framing) -> int:
    """The messages that ZeroMQ holds from each producer."""
    return 1_000 if framing == "plain" else 64


def send_mark(config: Config, first: ClassConfig, peak_capacity: float) -> int:
    """The messages that ZeroMQ holds for each consumer on the egress of `first`.

    Two slots' bursts, since ZeroMQ frees room only half a mark at a time. Any more would be a
    queue that nothing schedules.
    """
    if first.framing_out == "batch":
        return _LEAST_SEND_MARK
    buffered = sum(each.buffer_packets for each in config.classes if each.egress == first.egress)
    burst = min(buffered, math.ceil(peak_capacity / (1 + config.link.overhead_bytes)))
    return max(_LEAST_SEND_MARK, 2 * burst)
