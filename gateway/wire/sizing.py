"""How much each class may hold, in its spool and inside ZeroMQ."""

import math

from gateway.config import ClassConfig, Config
from gateway.config.host import Framing, Host
from gateway.config.values import MIB
from gateway.core.records import PACKET
from gateway.wire.batch import FULL_BYTES
from gateway.wire.ingress import read_margin
from gateway.wire.spool import WORD

# A class that is behind takes no more new producers once this many have come, and ZeroMQ's buffers
# have grown by this much.
NEWCOMERS, NEWCOMER_BYTES = 8, 64 * MIB

_MAX_BATCH_BYTES = 16 * MIB
_MEAN_FRAMES = 16  # a spool has room for the headers of this many frames a packet
_LEAST_SEND_MARK = 256
_READ_BUFFER_BYTES = 20 << 10  # a received message keeps alive the buffer that it was read into
_MESSAGE_BYTES = 256  # ZeroMQ's own record of a message


def max_message_bytes(config: Config, framing: Framing) -> int:
    """The largest message that is looked into. A larger one is dropped as oversize."""
    if framing == "plain":
        return config.max_packet_bytes
    return max(_MAX_BATCH_BYTES, config.max_packet_bytes + 2 * WORD)


def backstop_bytes(config: Host) -> int:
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


def send_mark(config: Config, sender: ClassConfig, peak_capacity: float) -> int:
    """The messages that ZeroMQ holds for each consumer on the egress of `sender`.

    Two slots' bursts, since ZeroMQ frees room only half a mark at a time. Any more would be a
    queue that nothing schedules.
    """
    if sender.framing_out == "batch":
        return _LEAST_SEND_MARK
    buffered = sum(each.buffer_packets for each in config.classes if each.egress == sender.egress)
    burst = min(buffered, math.ceil(peak_capacity / (1 + config.link.overhead_bytes)))
    return max(_LEAST_SEND_MARK, 2 * burst)


def delivery_mark(config: Host) -> int:
    """The messages that ZeroMQ holds for each of a receiver's consumers: 256 MiB at most."""
    return min(max(256 * MIB // config.max_packet_bytes, 8), 4_096)


def queue_bytes(config: Config, each: ClassConfig) -> int:
    """The most memory that a class takes: its spool, and its stretch of the core's ring."""
    return spool_bytes(config, each) + 2 * each.buffer_packets * PACKET.itemsize


def peer_bytes(config: Config, each: ClassConfig, peak_capacity: float) -> tuple[int, int]:
    """The most that ZeroMQ holds for a producer whose messages are in bounds, and a consumer."""
    incoming = max_message_bytes(config, each.framing) + _READ_BUFFER_BYTES
    outgoing = config.max_packet_bytes + (FULL_BYTES if each.framing_out == "batch" else 0)
    return (
        (receive_mark(each.framing) + 1) * incoming,
        (send_mark(config, each, peak_capacity) + 1) * (outgoing + _MESSAGE_BYTES),
    )
