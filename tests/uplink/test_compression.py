"""Compression, and the sharing of datagrams, alone and under the real slot loop."""

import json
import random
import zlib
from functools import partial
from itertools import count

import numpy as np
import pytest

from gateway.uplink.packing import BLOCK_BYTES, Effort, Packer, Unpacker
from gateway.uplink.protocol import Refusal
from gateway.uplink.receiver.inbox import Inbox
from tests.support.sessions import World
from tests.support.sites import MS

BULK = {"when_full": "block", "buffer_packets": 1_000}


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch)


def reading(rng):
    fields = {"sensor": f"pump-{rng.randrange(40)}", "value": round(rng.gauss(50, 5), 1)}
    return json.dumps(fields | {"unit": "kPa", "quality": "good", "source": "plc-north"}).encode()


def packer(clock=lambda: 0):
    made = Packer(Effort(clock))
    made.compresses = True
    return made


def deflated(content, ending=zlib.Z_SYNC_FLUSH):
    stream = zlib.compressobj(wbits=-15)
    body = (stream.compress(content) + stream.flush(ending))[: -4 if ending == 2 else None]
    return (4 * len(body) + 1).to_bytes(3, "little") + body


def link_bytes(world):
    near = world.uplink.dialler.end
    return near._bytes + near.other._bytes


@pytest.mark.parametrize("seed", range(5))
def test_any_mixture_comes_out_as_it_went_in_however_it_is_cut(seed):
    rng, ticks = random.Random(seed), count(0, 400_000)
    makers = [reading, lambda r: r.randbytes(r.randrange(1, 50_000)), lambda _: bytes(70_000)]
    contents = [rng.choice(makers)(rng) for _ in range(200)] + [rng.randbytes(5 << 20)]
    packed = b"".join(map(packer(lambda: next(ticks)).pack, contents))
    unpacker, found, start = Unpacker(), bytearray(), 0
    while start < len(packed):
        for part in unpacker.unpack(packed[start : (start := start + rng.choice([1, 2, 999]))]):
            found += part
    assert found == b"".join(contents)


def test_the_context_is_kept_from_packet_to_packet():
    rng, shared = random.Random(0), packer()
    readings = [reading(rng) for _ in range(500)]
    alone = sum(len(packer().pack(each)) for each in readings)
    assert 3 * sum(len(shared.pack(each)) for each in readings) < alone


def test_it_stops_for_data_that_does_not_shrink_and_starts_again_by_itself():
    rng, asked = random.Random(0), count()
    made = packer(lambda: 0 * next(asked))
    sizes = [len(made.pack(rng.randbytes(1_000))) for _ in range(5_000)]
    assert next(asked) / 2 < 0.02 * len(sizes)
    assert sum(sizes) < 1.004 * 5_000_000
    for _ in range(4_000):
        made.pack(reading(rng))
    assert made.ratio < 0.3


def test_on_a_slow_processor_most_goes_as_it_is():
    ticks = count(0, 5 * MS)
    assert len(packer(lambda: next(ticks)).pack(bytes(1 << 20))) > 1_000_000


@pytest.mark.parametrize(
    "chunk", [deflated(bytes(BLOCK_BYTES + 1)), deflated(b"a", zlib.Z_FINISH), b"\x05\x00\x00\xff"]
)
def test_a_chunk_that_is_not_one_small_block_is_refused(chunk):
    assert b"".join(Unpacker().unpack(deflated(bytes(BLOCK_BYTES)))) == bytes(BLOCK_BYTES)
    with pytest.raises(Refusal):
        list(Unpacker().unpack(chunk))


def test_a_receiver_inflates_no_more_than_it_would_hold(monkeypatch):
    monkeypatch.setattr("gateway.uplink.receiver.inbox._MOST_BYTES", 1 << 20)
    inbox = Inbox(None, 1, None)
    with pytest.raises(Refusal):
        inbox.add(0, deflated(bytes(BLOCK_BYTES)) * 10_000)
    assert len(inbox._buffer) <= (1 << 20) + BLOCK_BYTES


@pytest.mark.parametrize("link", [{"source": "measured", "max_mbps": 50}, {"rate_mbps": 1}])
@pytest.mark.parametrize("policy", ["drr", "dynamic"])
def test_a_class_is_charged_what_it_puts_on_the_link(world, link, policy):
    link = {"source": "fixed", **link}
    world = world(BULK, BULK, mbps=2, link=link, policy=policy)

    def each_slot():
        for index, make in enumerate([reading, lambda rng: rng.randbytes(100)]):
            while len(world.sources[index].waiting) < 600:
                world.offer(index, make(world.rng))

    world.run(6, each_slot)
    spent = world.scheduler.cores["queues"]["totals"]["spent_units"][0, :2]
    carried = np.array([each.offset for each in world.uplink.session.outflows])
    assert spent == pytest.approx(carried, rel=0.1)
    assert 0.75 < carried.sum() * 8e-6 / 6 / link.get("rate_mbps", 2) < 1.06
    if policy == "drr":
        assert carried[0] == pytest.approx(carried[1], rel=0.15)
        assert len(world.consumers[0].got) > 5 * len(world.consumers[1].got)


def test_a_class_can_be_left_as_it_is(world):
    world = world(BULK | {"compress": False}, BULK)
    offered = [[world.offer(index, bytes(50_000))] for index in range(2)]
    world.run(2)
    assert [each.packets for each in world.consumers] == offered
    plain, compressed = (each.offset for each in world.uplink.session.outflows)
    assert plain > 50_000 > 20 * compressed


@pytest.mark.parametrize("link", [{"source": "measured", "max_mbps": 50}, {"rate_mbps": 1.8}])
def test_a_class_that_suddenly_stops_shrinking_holds_up_no_alarm(world, link):
    alarm = {"deadline_ms": 100, "max_missed": 0.01}
    world, slots = world(alarm, BULK, mbps=2, link={"source": "fixed", **link}), count()
    offered = []

    def each_slot():
        world.offer(0, b"%20d" % world.now_ns)
        if next(slots) % 200 == 0:
            contents = bytes(1_000_000), world.rng.randbytes(200_000)
            offered.extend(world.offer(1, each) for each in contents)

    world.run(8, each_slot)
    world.run(2)
    assert world.consumers[1].packets == offered
    delays = [when - int(packet[4:]) for when, _, packet in world.consumers[0].got]
    assert max(delays[50:]) < 70 * MS


def test_classes_with_slack_share_datagrams_and_one_without_waits_for_none(world):
    sizes, delays = {}, {}
    for deadline_ms in 200, 5_000:
        made = world(*[{"deadline_ms": deadline_ms}] * 2, mbps=2, trip_ms=60)
        made.run(1)
        made.run(10, lambda m=made: [m.offer(k, b"%20d" % m.now_ns) for k in range(2)])
        made.run(1)
        got = made.consumers[0].got
        assert len(got) == len(made.consumers[1].got) >= 1_000
        sizes[deadline_ms] = link_bytes(made)
        delays[deadline_ms] = [(when - int(packet[4:])) / MS - 30 for when, _, packet in got]
    assert 6 * sizes[5_000] < sizes[200]
    assert max(delays[200]) < 5 and delays[5_000][0] < 5
    assert 80 < max(delays[5_000]) < 110
