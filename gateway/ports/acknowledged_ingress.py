"""A class's source on a ROUTER socket, which tells each producer when its packets are safe.

A producer sends again, on each new connection, whatever is not yet safe. So a batch is taken only
if it is that producer's next, and one that comes twice is only acknowledged twice.
"""

import contextlib
import logging
from collections import deque
from dataclasses import dataclass

import numpy as np
import zmq

from gateway.config import ClassConfig, Config
from gateway.core.records import PACKET, Drop, Ints, Records
from gateway.ports import sizing
from gateway.ports.batches import MULTIPART
from gateway.ports.monitor import Monitor
from gateway.ports.reader import MAX_ARRIVALS
from gateway.ports.receipts import OFFER, RECEIPT
from gateway.store.frames import HIDDEN, LENGTH, MORE
from gateway.store.packets import WORD, Bytes, Packets, blank, word_at
from gateway.system.jit import kernel

log = logging.getLogger(__name__)

_MOST_PRODUCERS = 10_000  # that are remembered. One that is forgotten may have a packet repeated
_MOST_READS = 64


@dataclass(eq=False)
class _Producer:
    route: bytes
    expected: int  # the number of its next packet
    safe: int
    dropped: int = 0  # and not yet told of


class AcknowledgedIngress:
    acknowledges, has_producers, discarded_bytes = True, False, 0  # they keep what is not safe

    def __init__(self, config: Config, each: ClassConfig, monitor: Monitor) -> None:
        peers = monitor.create(zmq.ROUTER, each.source, sizing.receive_mark(each.framing_in))
        self._socket, self._name = peers.socket, each.name
        self._socket.router_mandatory = True
        self._limit = sizing.max_message_bytes(config, each.framing_in)
        self._max_frames = sizing.max_frames(each)
        self.descriptor, self.more = self._socket.fileno(), True
        self.refusal: tuple[Drop, int] | None = None
        self.sizes: Ints = np.zeros(0, np.int64)
        self._producers: dict[bytes, _Producer] = {}
        self._batch, self._sender, self._dropped = blank(0, 0), _Producer(b"", 0, 0), 0
        # Each batch's producer, its end there, the log's tail after it, and its drops.
        self._unsafe: deque[tuple[_Producer, int, int, int]] = deque()
        self._owed: dict[_Producer, None] = {}
        self._is_open, self._has_ended, self._has_explained = True, False, False
        load_kernels()

    def read(self, packets: int, size: int) -> Packets:
        self.refusal, self.more = None, self._is_open or bool(len(self._batch.records))
        for _ in range(_MOST_READS if self._is_open else 0):
            if len(self._batch.records) or self.refusal:
                break
            try:
                self._consider(self._socket.recv_multipart(zmq.DONTWAIT, copy=False))
            except zmq.Again:
                self.more = False
                break
        arrivals = self._batch.first(MAX_ARRIVALS)
        if len(arrivals.records) and arrivals.records["frames"].min() < 0:
            arrivals = self._up_to_malformed(arrivals)
        self.sizes = arrivals.records["size"].astype(np.int64)
        return arrivals

    def take(self, count: int, is_behind: bool) -> None:
        self._batch = self._batch.after(count)
        self._has_ended |= count > 0 and not len(self._batch.records)

    def account(self, dropped: int, tail: int) -> None:
        self._dropped += dropped
        if self._has_ended:
            self._unsafe.append((self._sender, self._sender.expected, tail, self._dropped))
            self._has_ended, self._dropped = False, 0

    def confirm(self, safe: int) -> None:
        while self._unsafe and self._unsafe[0][2] <= safe:
            producer, number, _, dropped = self._unsafe.popleft()
            producer.safe = number
            producer.dropped += dropped
            self._owed[producer] = None
        for producer in list(self._owed):
            self.more = self._is_open  # a send can swallow the signal of a message
            # One that has gone will ask again, by sending a batch twice.
            with contextlib.suppress(zmq.ZMQError):
                receipt = RECEIPT.pack(producer.safe, producer.dropped)
                try:
                    self._socket.send_multipart([producer.route, receipt], zmq.DONTWAIT)
                except zmq.Again:
                    continue
                producer.dropped = 0
            del self._owed[producer]

    def send_away(self) -> None:
        self._is_open = False

    def _consider(self, frames: list[zmq.Frame]) -> None:
        if len(frames) != 3 or len(frames[1]) != OFFER.size:
            self._refuse(Drop.MALFORMED, sum(map(len, frames[1:])), "not a header and a batch")
            return
        name, first, count, oldest = OFFER.unpack(frames[1].bytes)
        if not (producer := self._producers.pop(name, None)):
            if first != oldest:
                return
            producer = _Producer(b"", first, first)
            if len(self._producers) >= _MOST_PRODUCERS:
                del self._producers[next(iter(self._producers))]
        self._producers[name], producer.route = producer, frames[0].bytes
        if first < producer.expected:
            self._owed[producer] = None
        elif first == producer.expected and 0 < count < (1 << 64) - first:
            self._sender, producer.expected = producer, first + count
            self._unpack(np.frombuffer(frames[2].buffer, np.uint8), count)

    def _unpack(self, data: Bytes, count: int) -> None:
        records = np.zeros(min(count, len(data) // WORD), PACKET)
        if len(data) > self._limit:
            self._refuse(Drop.OVERSIZE, len(data), f"over the limit of {self._limit:,}")
        elif len(records) < count or not _find_packets(data, self._max_frames, records):
            self._refuse(Drop.MALFORMED, len(data), "not a header and a batch")
        else:
            self._batch = Packets(records, data)
            return
        self._has_ended, self._dropped = True, count

    def _up_to_malformed(self, arrivals: Packets) -> Packets:
        """Those before the first such packet. When it comes first, it is dropped."""
        if not (count := int(arrivals.records["frames"].argmin())):
            cause = f"multipart, but not 2 to {self._max_frames:,} sound frames"
            cause = (
                cause if self._max_frames > 1 else "multipart, which a batch egress cannot carry"
            )
            self._refuse(Drop.MALFORMED, int(arrivals.records["size"][0]), cause)
            self.take(1, False)
            self._dropped += 1
        return arrivals.first(count)

    def _refuse(self, reason: Drop, size: int, cause: str) -> None:
        self.refusal = reason, size
        if not self._has_explained:
            self._has_explained = True
            log.warning(
                "class %r dropped a message of %s bytes: %s; more like it are only counted",
                *(self._name, f"{size:,}", cause),
            )


def load_kernels() -> None:
    _find_packets(np.zeros(0, np.uint8), 1, blank(0, 0).records)


@kernel
def _find_packets(batch: Bytes, max_frames: int, packets: Records) -> bool:
    """Whether it is a batch of that many. A packet whose frames are unsound has -1 for them."""
    start = WORD * (1 + len(packets))
    if start > len(batch) or word_at(batch, 0) != len(packets):
        return False
    for index in range(len(packets)):
        packet, word = packets[index], word_at(batch, WORD * (1 + index))
        end = start + (word & ~MULTIPART)
        if end > len(batch):
            return False
        frames = _count_frames(batch, start, end, max_frames) if word & MULTIPART else 0
        packet.start, packet.size, packet.frames = (
            start,
            end - start - WORD * max(frames, 0),
            frames,
        )
        start = end
    return start == len(batch)


@kernel
def _count_frames(data: Bytes, start: int, end: int, most: int) -> int:
    frames, word = 0, MORE
    while word & MORE:
        if start + WORD > end or frames == most:
            return -1
        word = word_at(data, start)
        if frames and word & HIDDEN:
            return -1
        start, frames = start + WORD + (word & LENGTH), frames + 1
    return frames if start == end and frames > 1 else -1
