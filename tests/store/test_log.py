"""A log, under the real core and between real sockets, against a deque."""

import random
from collections import deque

import numpy as np
import pytest
import zmq

from gateway import Scheduler
from gateway.core.records import NEVER
from gateway.daemon.route import Route
from gateway.ports.egress import Egress
from gateway.ports.reader import Reader
from gateway.store import log as log_module
from gateway.store.log import Log
from gateway.store.packets import Packets, blank
from gateway.uplink.stream import decode, encode
from tests.support.live import pack, unpack
from tests.support.sites import BYTES, MS, site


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


@pytest.fixture(autouse=True)
def small_segments(monkeypatch):
    monkeypatch.setattr(log_module, "SEGMENT_BYTES", 1_000)


class Inlet(Reader):
    acknowledges = False

    def take(self, count, is_behind):
        super().take(count)


def route_to(sink, source, keys, **more):
    config = site(keys, link=BYTES, send_early=True)
    scheduler = Scheduler(config, logged=True, **more)
    return scheduler, Route(scheduler, 0, source, Log(scheduler.cores, scheduler.ring, 0), sink)


def play(scheduler, route, slot, capacity):
    scheduler.start_slot(10 * MS * slot, capacity)
    route.paused = False
    scheduler.commit([route.send(scheduler.plan()[0])], 10 * MS * slot)
    route.log.tidy(NEVER)
    route.receive(10 * MS * slot)


def numbered_frames(rng, number):
    sizes = rng.choices([0, 1, 40, 200, 1_500], [5, 5, 5, 5, 1], k=rng.choice([1, 1, 3]))
    return [b"%6d" % number + rng.randbytes(sizes[0]), *map(rng.randbytes, sizes[1:])]


@pytest.mark.parametrize("when_full", ["drop_newest", "drop_oldest", "block"])
@pytest.mark.parametrize("framing", ["plain", "batch"])
@pytest.mark.parametrize("seed", range(3))
def test_what_comes_out_is_what_went_in_less_what_was_counted(pipe, when_full, framing, seed):
    rng = random.Random(seed)
    (producer, inlet), (outlet, consumer) = pipe(), pipe()
    keys = {"when_full": when_full, "buffer_packets": 30, "buffer_bytes": 4_000, "expire_ms": 150}
    scheduler, route = route_to(Egress(outlet, framing), Inlet(inlet, framing, 10_000), keys)
    offered, got = [], []
    for slot in range(700):
        for _ in range(rng.choice([0, 1, 2, 9]) if slot < 500 else 0):
            frames = numbered_frames(rng, len(offered))
            offered.append(frames if framing == "plain" else frames[:1])
            producer.send_multipart(frames if framing == "plain" else [pack(frames[:1])])
        play(scheduler, route, slot, rng.choice([0, 0, 300, 2_000]) if slot < 500 else 10**6)
        assert len(route.log._segments) <= 10
    while consumer.poll(0):
        frames = consumer.recv_multipart()
        got += [frames] if framing == "plain" else [[each] for each in unpack(frames[0])]
    numbers = [int(each[0][:6]) for each in got]
    assert got == [offered[number] for number in sorted(set(numbers))]
    report = scheduler.report()[0]
    assert (report.sent, report.dropped) == (len(got), len(offered) - len(got))
    assert report.dropped > 0


class FarEnd:
    """A sink that takes pieces, and whose connection may break with bytes still on their way."""

    def __init__(self):
        self.on_the_way, self.partial, self.delivered = deque(), b"", []

    def is_ready(self):
        return True

    def send(self, packets):
        self.on_the_way.append(encode(packets))
        return len(packets.records) - (packets.unfinished > 0)

    def arrive(self):
        self.partial += self.on_the_way.popleft()
        data = np.frombuffer(bytearray(self.partial), np.uint8)
        records, end = decode(data, 10)
        packets = Packets(records, data)
        self.delivered += [encode(packets.after(k).first(1)) for k in range(len(packets.records))]
        self.partial = self.partial[end:]
        return len(packets.records)


def on_the_wire(frames):
    more = [1 << 31] * (len(frames) - 1) + [0]
    pairs = zip(frames, more, strict=True)
    return b"".join((len(frame) | flag).to_bytes(4, "little") + frame for frame, flag in pairs)


@pytest.mark.parametrize(
    "keys", [{"when_full": "block"}, {"when_full": "drop_oldest"}, {"expire_ms": 100}]
)
@pytest.mark.parametrize("seed", range(5))
def test_rewinding_repeats_nothing_and_loses_only_what_is_counted(pipe, keys, seed):
    rng, far, (producer, inlet) = random.Random(seed), FarEnd(), pipe()
    keys = {"buffer_packets": 20, "deadline_ms": 60, **keys}
    scheduler, route = route_to(
        far, Inlet(inlet, "plain", 10_000), keys, splits=True, confirms=True
    )
    scheduler.cores["news_ns"] = 30 * MS
    offered = []
    for slot in range(1_000):
        for _ in range(rng.choice([0, 1, 2, 9]) if slot < 700 else 0):
            producer.send_multipart(frames := numbered_frames(rng, len(offered)))
            offered.append(on_the_wire(frames))
        play(scheduler, route, slot, rng.choice([0, 300, 2_000]) if slot < 700 else 10**6)
        while far.on_the_way and (rng.random() < 0.6 or slot > 700):
            route.log.acknowledge(far.arrive(), 10 * MS * slot)
        if slot < 700 and rng.random() < 0.05:
            far.on_the_way.clear()
            far.partial = far.partial[: max(0, len(far.partial) - 20)]
            route.log.rewind(len(far.partial))
    numbers = [int(each[4:10]) for each in far.delivered]
    assert far.delivered == [offered[number] for number in sorted(set(numbers))]
    totals, report = scheduler.snapshot()["queues"]["totals"][0, 0], scheduler.report()[0]
    assert (totals["acknowledged"], report.unconfirmed, report.queued) == (len(numbers), 0, 0)
    assert report.dropped + totals["lapsed"] == len(offered) - len(numbers)
    assert report.sent == len(numbers) + totals["lapsed"]
    assert totals["received_bytes"] == totals["sent_bytes"] + totals["dropped_bytes"]
    assert totals["resent"] > 0
    if keys.get("when_full") != "block":
        assert report.missed == report.late + len(offered) - len(numbers)


def holding(count, size, keys, **more):
    scheduler = Scheduler(site(keys, link=BYTES), logged=True, **more)
    log = Log(scheduler.cores, scheduler.ring, 0)

    def add(count):
        log.append(blank(count, size), 0, scheduler.admit(0, [size] * count, 0).kept, 0)

    add(count)
    return scheduler, log, add


def test_a_packet_in_flight_keeps_only_its_own_segment_through_a_flood():
    keys = {"when_full": "drop_oldest", "buffer_packets": 20}
    scheduler, log, add = holding(1, 100, keys, confirms=True)
    scheduler.start_slot(0, 100)
    scheduler.commit(scheduler.plan(), 0)
    for _ in range(20_000):  # more than its ring holds
        add(15)
    assert log.flying == 1
    assert len(log._segments) <= 6
    log.rewind()
    assert next(log.next(1)).records["start"].tolist() == [0]


def test_a_wrong_count_cannot_lead_outside_a_segment(pipe):
    _, log, _ = holding(3, 100, {})
    with pytest.raises(IndexError):
        list(log.next(4))
    with pytest.raises(ValueError, match="acknowledged"):
        log.acknowledge(1, 0)
    packets = blank(2, 10)
    packets.records["size"][1] = 11
    for framing in "plain", "batch":
        with pytest.raises(IndexError):
            Egress(pipe()[0], framing).send(packets)


def test_a_backlog_that_expires_at_once_is_dropped_in_steps_and_none_of_it_sent():
    scheduler, log, _ = holding(600_000, 0, {"buffer_packets": 600_000, "expire_ms": 5})
    for slot, expected in enumerate([250_000, 250_000, 100_000], 1):
        assert (scheduler.start_slot(10 * MS * slot, 10), scheduler.plan()) == ([expected], [0])
    log.tidy(NEVER)
    assert not log._touched


def test_a_large_packets_segment_goes_with_it():
    scheduler, log, _ = holding(1, 50_000, {})
    scheduler.start_slot(0, 100_000)
    scheduler.commit(scheduler.plan(), 0)
    log.tidy(NEVER)
    assert [len(each) for each in log._segments] == [1_000]
