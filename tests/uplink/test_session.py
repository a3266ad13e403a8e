"""Both ends of the session, under the real slot loop, on made-up time."""

import contextlib
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.commands.views import _link_guard
from gateway.uplink import protocol
from gateway.uplink.carriers.interface import CONTROL
from gateway.uplink.packing import Effort, Packer
from gateway.uplink.protocol import Copy, Delivered, Hello, Progress, Refusal, Welcome, frame
from gateway.uplink.receiver.inbox import Inbox
from gateway.uplink.stream import decode
from tests.support.sessions import World, chunk, framed
from tests.support.sites import MS

ALARM = {"deadline_ms": 150, "budget": 0.005, "when_full": "drop_oldest"}
BULK = {"when_full": "block"}


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch)


def load(world, bulk=True):
    """An alarm in each slot, stamped with its time, beside all the bulk that will go."""

    def each_slot():
        world.offer(0, b"%20d" % world.now_ns + world.rng.randbytes(180))
        while bulk and len(world.sources[1].waiting) < 50:
            world.offer(1, world.rng.randbytes(1_200))

    return each_slot


def alarm_delays_ms(world):
    return np.array([when - int(packet[4:24]) for when, _, packet in world.consumers[0].got]) / MS


def hello(session="s", **classes):
    return frame(Hello(session=session, classes=classes or {"c0": 0}, splits=True, keepalive_s=25))


@pytest.mark.parametrize("seed", range(4))
def test_every_packet_arrives_once_and_in_order_through_cuts_resets_and_repeats(world, seed):
    world = world(ALARM | BULK, BULK, loss=0.03, repeats=0.05, mbps=4, seed=seed)
    rng, offered = world.rng, [[], []]

    def each_slot():
        for index, sizes in enumerate([[0, 100], [0, 9, 900, 3_000] * 20 + [60_000]]):
            frames = [rng.randbytes(rng.choice(sizes)) for _ in range(rng.choice([1, 1, 1, 3]))]
            offered[index].append(world.offer(index, *frames))
        if rng.random() < 0.02:
            world.reset()

    world.run(4, each_slot)
    world.is_cut = True
    world.run(1, each_slot)
    world.reset()
    world.is_cut = False
    world.run(15)
    assert [each.packets for each in world.consumers] == offered
    assert world.uplink.session.connections > 3
    assert not any(each.unconfirmed for each in world.scheduler.report())


def test_a_packet_that_outlasts_every_connection_goes_on_from_where_it_was(world):
    world = world(BULK, mbps=2)
    packet = world.offer(0, world.rng.randbytes(1_000_000))
    for _ in range(10):
        world.run(1.5)
        world.reset()
    assert world.consumers[0].packets == [packet]


@pytest.mark.parametrize(("trip_ms", "loss"), [(40, 0), (100, 0.1), (1_300, 0)])
def test_what_is_reported_is_what_the_consumer_saw(world, trip_ms, loss):
    world = world({"deadline_ms": 150}, BULK, trip_ms=trip_ms, loss=loss, mbps=2)
    world.run(2)
    world.run(8, load(world))
    world.run(8)
    delays_ms, report = alarm_delays_ms(world), world.scheduler.report()[0]
    assert len(delays_ms) == report.received
    assert report.missed_fraction == pytest.approx(np.mean(delays_ms > 150), abs=0.02)
    assert report.mean_delay_ms == pytest.approx(delays_ms.mean(), abs=5)
    assert (report.violation_rate > 0.05) == (report.missed_fraction > 0.05) == (trip_ms > 40)


@pytest.mark.parametrize(
    ("link", "mbps"), [({"rate_mbps": 50}, 2), ({"rate_pps": 5_000}, 2), ({"rate_mbps": 1}, 1)]
)
def test_the_lower_of_a_stated_rate_and_the_real_one_holds(world, link, mbps):
    world = world(ALARM, BULK, mbps=2, link={"source": "fixed", **link})
    world.run(3, load(world))
    before = sum(len(each) for consumer in world.consumers for each in consumer.packets)
    world.run(5, load(world))
    after = sum(len(each) for consumer in world.consumers for each in consumer.packets)
    assert 0.75 < (after - before) * 8e-6 / 5 / mbps < 1.02
    assert alarm_delays_ms(world)[300:].max() < 100


def test_a_class_of_one_packet_finishes_the_one_that_it_had_begun(world):
    world = world({"when_full": "drop_oldest", "buffer_packets": 1}, mbps=2, trip_ms=400)
    first = world.offer(0, bytes(100_000))
    while not world.scheduler.report()[0].sent:
        world.run(0.01)
    world.offer(0, bytes(100_001))
    world.run(0.01)
    world.reset()
    world.run(0.5, lambda: world.offer(0, bytes(100_002)))
    world.run(3)
    assert world.consumers[0].packets[0] == first
    assert not world.scheduler.report()[0].queued


def test_an_outage_shows_as_it_happens_and_what_expired_in_it_is_not_sent(world):
    world = world(ALARM | {"expire_ms": 2_000}, BULK)
    world.run(1)
    world.is_cut = True
    stale, kept = world.offer(0, b"stale"), world.offer(1, b"kept")
    world.run(1)
    assert (world.scheduler.report()[0].missed, world.uplink.problem) == (1, None)
    assert world.scheduler.report()[0].oldest_wait_ms > 900
    world.run(3)
    assert world.uplink.problem.kind == "silence"
    world.is_cut = False
    world.run(1)
    assert stale not in world.consumers[0].packets
    assert world.consumers[1].packets == [kept]
    assert world.scheduler.report()[0].missed == world.scheduler.report()[0].lapsed == 1


def test_copies_are_sent_against_loss_and_only_then(world):
    late = {}
    for loss, guard in (0.03, True), (0.03, False), (0, True):
        made = world(ALARM, BULK, trip_ms=100, loss=loss, guard=guard, mbps=4)
        made.run(12, load(made))
        late[loss, guard] = np.mean(alarm_delays_ms(made)[400:] > 150)
        assert bool(made.uplink.session.copies(0)) == bool(loss and guard)
    assert late[0, True] == 0
    assert late[0.03, True] < 0.01 < 0.05 < late[0.03, False]


def test_status_says_why_a_budget_cannot_be_kept_and_what_could_be(world):
    world = world(ALARM, BULK, trip_ms=600)
    world.run(8, load(world, bulk=False))
    status = world.uplink.describe()["uplink"]
    assert 300 <= status["cannot_keep"]["c0"]["deadline_ms"] < 450
    assert "c0 CANNOT KEEP its budget: path too long" in " ".join(_link_guard(status))
    assert status["held_back"] == 0


def test_an_idle_uplink_is_checked_only_as_often_as_asked(world):
    world = world(BULK)
    world.run(2)
    near = world.uplink.dialler.end
    before = near._marks
    world.run(55)
    assert (near._marks - before, near.is_open) == (2, True)
    world.is_cut = True
    world.run(25 + 15 + 1)
    assert world.uplink.problem.kind == "silence"
    assert not world.receiver.visits


def test_a_receiver_that_stops_with_its_consumer_stalled_loses_and_repeats_nothing(world):
    world = world(BULK)
    world.consumers[0].room = 10
    offered = [world.offer(0, b"%1000d" % number) for number in range(500)]
    world.run(2)
    assert world.uplink.session.stalled
    assert (
        world.receiver.unsafe_packets == 0 < world.receiver.sites["edge"].inboxes["c0"].held_packets
    )
    world.receiver.leave(world.now_ns + world.skew_ns)
    world.run(0.1)
    world.consumers[0].room = 1_000
    world.start_receiver()
    world.run(3)
    assert world.consumers[0].packets == offered


def test_what_a_crashed_gateway_had_sent_is_still_delivered_and_its_name_is_soon_free(world):
    world = world(BULK)
    world.consumers[0].room = 0
    offered = [world.offer(0, b"old")]
    world.run(1)
    world.uplink.dialler.end.is_open = False
    world.start_gateway()
    offered.append(world.offer(0, b"new"))
    world.run(2)
    world.reset()
    world.consumers[0].room = 10
    world.run(1)
    assert world.consumers[0].packets == offered
    assert (world.scheduler.report()[0].unconfirmed, sum(world.receiver.refusals.values())) == (
        0,
        0,
    )


def test_a_second_gateway_cannot_take_the_name_of_one_that_answers(world):
    world = world(BULK)
    world.run(1)
    second = world.visitor("edge")
    second.write(CONTROL, hello())
    second.flush(world.now_ns)
    world.run(2)
    assert "its own uplink.site" in second.problem.text
    assert (world.receiver.refusals["duplicate"], world.uplink.session.connections) == (1, 1)


def test_one_sites_flood_is_pushed_back_and_waits_behind_itself(world):
    world = world(ALARM, mbps=100)
    flooder = world.visitor("flooder")
    flooder.write(CONTROL, hello())
    flooder.write(1, chunk(framed(bytes(200)) * 5_000))
    flooder.flush(world.now_ns)
    world.consumers[0].room = 0
    world.run(0.5)

    def each_slot():
        world.consumers[0].room = 10
        world.offer(0, b"%200d" % world.now_ns)

    world.run(2, each_slot)
    own = [
        when - int(packet[4:]) for when, site, packet in world.consumers[0].got if site == b"edge"
    ]
    assert len(own) > 190
    assert max(own) < 70 * MS
    assert list(protocol.unframe(flooder.told)).count(protocol.Stalled(1)) == 1
    assert not world.uplink.session.stalled


def test_a_flood_is_not_let_into_the_line_to_a_slow_consumer(world):
    world = world(ALARM, mbps=100)
    consumer, flooder = world.consumers[0], world.visitor("flooder")
    flooder.write(CONTROL, hello())
    flooder.write(1, chunk(framed(bytes(200)) * 5_000))
    flooder.flush(world.now_ns)
    consumer.room = consumer.clear_at = 600
    world.run(0.5)
    waiting = []

    def each_slot():
        consumer.room = min(consumer.room + 10, consumer.clear_at)
        waiting.append(consumer.clear_at - consumer.room)
        world.offer(0, b"alarm")

    world.run(3, each_slot)
    assert waiting[0] > 500
    assert max(waiting[100:]) <= 40
    assert len(consumer.got) > 600 + 0.7 * 3_000


def test_what_a_batch_egress_cannot_carry_is_counted_and_the_rest_goes_on(world):
    world = world(BULK)
    world.start_receiver(max_frames=1)
    offered = [world.offer(0, *frames) for frames in [[b"a"], [b"b", b"c"], [b"d", b"e"], [b"f"]]]
    world.run(1)
    assert world.consumers[0].packets == [offered[0], offered[3]]
    assert world.receiver.sites["edge"].inboxes["c0"].malformed == 2
    assert world.scheduler.report()[0].unconfirmed == 0


@pytest.mark.parametrize(
    "lie", [Delivered(1, 5, 0), Delivered(9, 0, 0), Welcome([Progress(0, 0, 0)]), b"\xff"]
)
def test_a_receiver_that_lies_costs_a_reconnection_and_no_packet(world, lie):
    world = world(BULK)
    world.run(1)
    packet = world.offer(0, b"kept")
    world.uplink.session.on_data(CONTROL, 0, frame(lie), world.now_ns)
    world.run(3)
    assert (world.consumers[0].packets, world.uplink.session.connections) == ([packet], 2)


def test_the_receiver_survives_mangled_messages(world):
    world = world(BULK, mbps=1_000)
    rng, packet = world.rng, chunk(framed(b"ab", b"c"))

    def mangled(content):
        content = bytearray(content)
        if rng.random() < 0.4:
            content[rng.randrange(len(content))] = rng.randrange(256)
        return bytes(content[: rng.randrange(1, 8 * len(content))])

    def each_slot():
        for _ in range(10):
            visitor = world.visitor(f"site {rng.randrange(20)}")
            visitor.write(CONTROL, mangled(hello(rng.choice("ab"))))
            visitor.write(rng.choice([1, 1, 1, 2]), mangled(packet * 2))
            visitor.post(mangled(Copy(1, rng.randrange(30), packet).encode()))
            visitor.flush(world.now_ns)

    world.run(3, each_slot)
    honest = world.offer(0, b"still here")
    world.run(1)
    assert honest in world.consumers[0].packets
    assert world.receiver.refusals["malformed"] > 500
    for site in world.receiver.sites.values():
        for each in site.inboxes.values():
            assert each.received == each.delivered + each.repeated + each.held_packets


@settings(derandomize=True, max_examples=2_000, deadline=None)
@given(st.sampled_from([b"", *(bytes([each]) for each in b"HWDSRCL?!")]), st.binary(max_size=45))
def test_anything_is_parsed_or_refused(kind, rest):
    with contextlib.suppress(Refusal):
        assert frame(protocol.parse(kind + rest)) == frame(kind + rest)
    with contextlib.suppress(Refusal):
        list(protocol.unframe(bytearray(kind + rest)))


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.binary(max_size=5), min_size=1, max_size=3), min_size=1), st.data())
def test_an_inbox_puts_a_stream_together_from_parts_in_any_order(packets, data):
    content, inbox = b"".join(framed(*each) for each in packets), Inbox(None, 3, None)
    packer = Packer(Effort(lambda: 0))
    packer.compresses = True
    packed = b"".join(packer.pack(framed(*each)) for each in packets)
    places = st.integers(0, len(packed))
    parts = [(start, start + 7) for start in range(0, len(packed), 7)]
    parts += data.draw(st.lists(st.tuples(places, places)))
    for start, stop in data.draw(st.permutations(parts)):
        inbox.add(start, packed[start:stop])
        inbox.sort_out(0)
    assert b"".join(each.packets.data.tobytes() for each in inbox.waiting) == content
    assert inbox.received_bytes == sum(len(frame) for each in packets for frame in each)
    cut = np.frombuffer(bytearray(content[:-1]), np.uint8)
    assert len(decode(cut, 3)[0]) == inbox.held_packets - 1 == len(packets) - 1
