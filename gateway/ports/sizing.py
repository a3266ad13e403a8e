"""How much each class may hold, in its log, in its journal and inside ZeroMQ."""

import math

from gateway.config import ClassConfig, Config
from gateway.config.host import Framing, Host, Outbound
from gateway.config.values import MIB
from gateway.core.build import ring_length
from gateway.core.records import FRONT_BYTES, FRONT_PACKETS, PACKET
from gateway.store.journal import FILE_BYTES, READ_AHEAD_BYTES
from gateway.store.keeper import MOST_STRANDED_BYTES
from gateway.store.packets import MAX_FRAMES, SEGMENT_BYTES, SPARE_SEGMENTS, WORD, blank

READ_BYTES = MIB  # a read stops once it has this much
FULL_BATCH_BYTES = 256 << 10  # one that is sent stays within this, unless it holds just one packet
# A class that is behind takes no more new producers once this many have come, and ZeroMQ's buffers
# have grown by this much.
NEWCOMERS, NEWCOMER_BYTES = 8, 64 * MIB
JOURNAL_PACKET_BYTES = blank(1, 0).footprint  # beside its payload, for one that arrives alone

_MAX_BATCH_BYTES = 16 * MIB
_LEAST_SEND_MARK = 256
_MESSAGE_BYTES = 256  # ZeroMQ's own record of a message


def max_message_bytes(config: Config, framing: Framing) -> int:
    """The largest message that is looked into. A larger one is dropped as oversize."""
    if framing == "plain":
        return config.max_packet_bytes
    words = 2 + (MAX_FRAMES if framing == "acknowledged" else 0)
    return max(_MAX_BATCH_BYTES, config.max_packet_bytes + words * WORD)


def max_frames(each: Outbound) -> int:
    """In a packet that the class's egress can carry."""
    return 1 if each.framing_out == "batch" else MAX_FRAMES


def backstop_bytes(config: Host) -> int:
    """The largest frame that ZeroMQ reads at all. It disconnects the sender of a larger one."""
    return max(64 * MIB, 4 * config.max_packet_bytes)


def staging_bytes(max_bytes: int) -> int:
    """The most that one read can hold."""
    return READ_BYTES + max_bytes + WORD * MAX_FRAMES


def receive_mark(framing: Framing) -> int:
    """The messages that ZeroMQ holds from each producer."""
    return 1_000 if framing == "plain" else 64


def send_mark(config: Config, sender: ClassConfig, peak_capacity: float) -> int:
    """The messages that ZeroMQ holds for each consumer on the egress of `sender`.

    Two slots' bursts, since ZeroMQ frees room only half a mark at a time. Any more would be a
    queue that nothing schedules.
    """
    if sender.framing_out != "plain":
        return _LEAST_SEND_MARK
    buffered = sum(each.buffer_packets for each in config.classes if each.egress == sender.egress)
    burst = min(buffered, math.ceil(peak_capacity / (1 + config.link.overhead_bytes)))
    return max(_LEAST_SEND_MARK, 2 * burst)


def delivery_mark(config: Host) -> int:
    """The messages that ZeroMQ holds for each of a receiver's consumers: 256 MiB at most."""
    return min(max(256 * MIB // config.max_packet_bytes, 8), 4_096)


def largest_packet_bytes(config: Config, each: ClassConfig) -> int:
    return min(config.max_packet_bytes, each.buffer_bytes)


def payload_bytes(config: Config, each: ClassConfig) -> int:
    """The most that a full queue holds."""
    return min(each.buffer_bytes, each.buffer_packets * largest_packet_bytes(config, each))


def queue_bytes(config: Config, each: ClassConfig, flying: int = 0) -> int:
    """The most memory that a class takes: its log, its records, its journal, and a read.

    `flying` is the bytes that its sink may have yet to acknowledge, which stay in the log.
    """
    largest, payloads = largest_packet_bytes(config, each), payload_bytes(config, each)
    staging, journal = staging_bytes(max_message_bytes(config, each.framing_in)), 0
    if each.is_on_disk:  # each limit is checked before a read, so one read can pass it
        whole = payloads + each.buffer_packets * JOURNAL_PACKET_BYTES
        payloads = min(payloads, FRONT_BYTES + staging, FRONT_PACKETS * largest + staging)
        # The front is copied to be written, even to a journal that takes no more arrivals.
        unwritten = MOST_STRANDED_BYTES + staging + payloads
        # A file is read whole, and its last write may have doubled it.
        journal = min(whole, unwritten) + min(whole, READ_AHEAD_BYTES + 2 * FILE_BYTES + staging)
    payloads += flying
    # A segment is closed when a packet does not fit, with less than that packet's size to spare.
    unused = payloads * min(1, largest / max(1, SEGMENT_BYTES - largest))
    segments = payloads + unused + (SPARE_SEGMENTS + 2) * SEGMENT_BYTES
    confirms = bool(config.uplink) or each.framing_out == "acknowledged"
    records = ring_length(each, confirms, logged=True) * PACKET.itemsize
    return math.ceil(segments) + records + journal + staging


def peer_bytes(config: Config, each: ClassConfig, peak_capacity: float) -> tuple[int, int]:
    """The most that ZeroMQ holds for a producer and for a consumer, with packets of the usual size.

    That is the class's `traffic`, or else the size at which its two buffer bounds agree.
    """
    size = usual_packet_bytes(config, each)
    incoming = size + _MESSAGE_BYTES if each.framing_in == "plain" else max(size, FULL_BATCH_BYTES)
    outgoing = size + _MESSAGE_BYTES if each.framing_out == "plain" else max(size, FULL_BATCH_BYTES)
    return (
        (receive_mark(each.framing_in) + 1) * incoming,
        (send_mark(config, each, peak_capacity) + 1) * outgoing,
    )


def usual_packet_bytes(config: Config, each: ClassConfig) -> int:
    stated = getattr(each.traffic, "packet_bytes", each.buffer_bytes // each.buffer_packets)
    return min(stated, config.max_packet_bytes)
