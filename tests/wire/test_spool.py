"""A spool against a deque, over real sockets."""

import random
from collections import deque

import numpy as np
import pytest
import zmq

from gateway.wire.egress import Egress
from gateway.wire.ingress import Ingress, Stop, read_margin
from gateway.wire.spool import Spool
from tests.support.live import pack, unpack


@pytest.fixture
def pipe():
    context, sockets = zmq.Context(), []

    def make():
        push, pull = context.socket(zmq.PUSH), context.socket(zmq.PULL)
        push.sndhwm = pull.rcvhwm = 0
        pull.bind(f"inproc://{len(sockets)}")
        push.connect(f"inproc://{len(sockets)}")
        sockets.extend([push, pull])
        return push, pull

    yield make
    context.destroy(linger=0)


@pytest.mark.parametrize("framing", ["plain", "batch"])
@pytest.mark.parametrize("seed", range(5))
def test_a_spool_behaves_as_a_deque(pipe, framing, seed):
    rng = random.Random(seed)
    (producer, inlet), (outlet, consumer) = pipe(), pipe()
    spool = Spool(read_margin(10_000) + 2 * 60 * 1_000)
    ingress, egress = Ingress(inlet, spool, framing, 10_000), Egress(outlet, framing)
    coming, queue = deque(), deque()

    def send(count, source):
        expected = [source.popleft() for _ in range(count)]
        assert egress.send(spool, count) == count
        got = []
        while consumer.poll(0):
            frames = consumer.recv_multipart()
            got += [frames] if framing == "plain" else [[each] for each in unpack(frames[0])]
        assert got == expected

    for _ in range(600):
        frames = [rng.randbytes(rng.choice([0, 1, 40, 200])) for _ in range(rng.randint(1, 4))]
        producer.send_multipart(frames if framing == "plain" else [pack(frames)])
        coming.extend([frames] if framing == "plain" else [[each] for each in frames])
        if rng.random() < 0.6:
            continue
        sizes, _ = ingress.read(rng.randint(1, 12))
        assert sizes.tolist() == [len(b"".join(coming[k])) for k in range(len(sizes))]
        early = 0 if queue else rng.randint(0, len(sizes))
        send(early, coming)
        kept = [rng.random() < 0.8 for _ in range(rng.randint(0, len(sizes) - early))]
        queue.extend(packet for packet, keep in [(coming.popleft(), k) for k in kept] if keep)
        evicted = max(len(queue) - 40, rng.randint(0, len(queue) // 4))
        spool.settle(np.array(kept, bool), evicted)
        for _ in range(evicted):
            queue.popleft()
        send(rng.randint(0, len(queue)), queue)


def test_a_full_spool_stops_reading_and_loses_nothing(pipe):
    (producer, inlet), (outlet, consumer) = pipe(), pipe()
    spool = Spool(read_margin(100))
    ingress, egress = Ingress(inlet, spool, "plain", 100), Egress(outlet, "plain")
    for _ in range(100):
        producer.send_multipart([b""] * 4_000)
    delivered, stops = 0, []
    while delivered < 100:
        queued, stop = 0, Stop.LIMIT
        while stop == Stop.LIMIT:
            sizes, stop = ingress.read()
            spool.settle(np.ones(len(sizes), bool), 0)
            queued += len(sizes)
        stops.append(stop)
        delivered += egress.send(spool, queued)
    assert stops == [Stop.NO_ROOM, Stop.DRAINED]
    assert all(len(consumer.recv_multipart()) == 4_000 for _ in range(100))
