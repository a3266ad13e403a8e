"""A real gateway and a real receiver, with stock pyzmq at both ends."""

import os
import re
import signal
import time
from contextlib import closing
from functools import partial

import numpy as np
import pytest
import zmq

from tests.support import far_end as support
from tests.support.far_end import FarEnd, Relay
from tests.support.live import free_port, pack, unpack, wait_for

MEASURED = {"source": "measured", "max_mbps": 200}
ALARM, BULK = {"name": "alarm"}, {"name": "bulk", "when_full": "block"}


@pytest.fixture(params=["quic", "tcp"])
def uplink(request):
    return partial(support.uplink, request.param)


@pytest.fixture
def relayed(site):
    """Makes a gateway whose uplink goes through a relay, its receiver, and the relay."""
    keys = support.uplink()
    with closing(Relay(int(keys["endpoint"].rpartition(":")[2]))) as relay:

        def make(*classes, link=MEASURED):
            keys.update(listen=keys["endpoint"], endpoint=relay.endpoint)
            gateway = site(*classes, link=link, uplink=keys)
            return gateway, FarEnd(gateway), relay

        yield make


def numbered(count, sizes):
    rng = np.random.default_rng(0)
    return [b"%6d" % number + rng.bytes(rng.choice(sizes)) for number in range(count)]


@pytest.mark.parametrize("link", [MEASURED, {"source": "fixed", "rate_pps": 10_000}])
def test_every_kind_of_message_comes_out_as_it_went_in(site, uplink, link):
    gateway = site(BULK, {"name": "batched", "framing": "batch"}, link=link, uplink=uplink())
    far_end = FarEnd(gateway)
    consumers = gateway.start().consumer(0), gateway.consumer(1)
    large = np.random.default_rng(0).bytes(300_000)
    messages = [[b"one"], [b""], [large], [b"a", b"", large[:90_000], b"c"], [b"last"]]
    producer = gateway.producer(0)
    for message in messages:
        producer.send_multipart(message)
    gateway.producer(1).send(pack([b"x", b"", b"yz"]))
    assert [consumers[0].recv_multipart() for _ in messages] == messages
    batched = []
    while len(batched) < 3:  # packets are scheduled singly, so a batch may be split
        batched += unpack(consumers[1].recv())
    assert batched == [b"x", b"", b"yz"]
    scrape = gateway.await_metric("uplink_packets_acknowledged_total", 8)
    assert scrape("packets_sent_total") == scrape("uplink_delay_seconds_count") == 8
    assert far_end.scrape()("receiver_packets_delivered_total", site="edge") == 8
    assert scrape("uplink_ip_bytes_total", direction="sent") > len(large) + 90_000
    assert re.search(r"round trip.*\n +[\d.]+ MB sent", gateway.command("status").stdout)


def test_no_kernel_is_left_to_compile_while_packets_wait(site, uplink):
    gateway = site(BULK, link=MEASURED | {"max_mbps": 4}, uplink=uplink())
    FarEnd(gateway)
    loaded = gateway.folder / "kernels.log"
    with loaded.open("w") as log:
        telling = {"NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
        consumer = gateway.start(env=os.environ | telling, stdout=log).consumer()
    at_start = loaded.read_text()
    producer = gateway.producer()
    for message in (messages := numbered(40, [100, 20_000])):
        producer.send(message)
    assert [consumer.recv() for _ in messages] == messages
    gateway.await_metric("uplink_packets_acknowledged_total", 40)
    assert at_start
    assert loaded.read_text() == at_start


def test_an_alarm_overtakes_a_large_packet(site, uplink):
    shared = {"egress": "ipc://out"}
    link = {"source": "fixed", "rate_mbps": 4}
    bulk = BULK | shared | {"compress": False}  # or its zeros would be gone in a moment
    gateway = site(ALARM | shared, bulk, link=link, uplink=uplink(site_frame=True))
    FarEnd(gateway)
    consumer = gateway.context.socket(zmq.PULL)
    consumer.connect(f"ipc://{gateway.folder}/out")
    gateway.start().producer(1).send(bytes(1_000_000))  # two seconds of the link
    gateway.await_metric("quota_units_total", 10_000, "bulk")
    gateway.producer(0).send(b"fire")
    assert consumer.recv_multipart() == [b"edge", b"fire"]
    assert consumer.recv_multipart() == [b"edge", bytes(1_000_000)]


def test_resets_lose_and_repeat_nothing(relayed):
    gateway, far_end, relay = relayed(BULK, link={"source": "fixed", "rate_mbps": 16})
    consumer, producer = gateway.start().consumer(rcvhwm=0), gateway.producer(sndhwm=0)
    packets = numbered(1_500, [10, 200, 1_200, 12_000])
    for turn, start in enumerate(range(0, len(packets), 150)):
        gateway.await_metric("uplink_connections_total", turn + 1)
        gateway.await_metric("uplink_packets_acknowledged_total", start)
        relay.swallows = "acks" if turn % 2 else "data"
        packets[start] = b"%6d" % start  # small enough to leave whole with no news of the link
        for packet in packets[start : start + 150]:
            producer.send(packet)
        gateway.await_metric("packets_sent_total", start + 1)
        time.sleep(0.04)
        relay.resets = True
    assert [consumer.recv() for _ in packets] == packets
    scrape = gateway.await_metric("uplink_packets_acknowledged_total", len(packets))
    assert scrape("uplink_packets_resent_total") >= 5  # in each turn that swallowed data
    assert scrape("packets_sent_total") == len(packets)
    assert far_end.scrape()("receiver_packets_received_total") == len(packets)


def test_a_dead_link_is_noticed_and_what_expired_in_it_is_not_sent_again(relayed):
    gateway, _, relay = relayed(ALARM | {"expire_ms": 1_000}, BULK)
    consumers = gateway.start().consumer(0), gateway.consumer(1)
    producers = gateway.producer(0), gateway.producer(1)
    for producer, consumer in zip(producers, consumers, strict=True):
        producer.send(b"before")
        assert consumer.recv() == b"before"
    gateway.await_metric("uplink_packets_acknowledged_total", 2)
    relay.swallows = "data and acks"
    for producer in producers:
        producer.send(b"during")
    wait_for(lambda: not gateway.scrape()("uplink_connected"))
    assert "DOWN: no answer" in gateway.command("status").stdout
    relay.resets = True
    gateway.await_metric("uplink_connections_total", 2)
    producers[0].send(b"after")
    assert [consumer.recv() for consumer in consumers] == [b"after", b"during"]
    assert gateway.scrape()("uplink_packets_expired_total", "alarm") == 1


def test_a_stalled_consumer_holds_only_its_own_class_and_at_the_gateway(site, uplink):
    gateway = site(BULK | {"buffer_packets": 100}, ALARM, link=MEASURED, uplink=uplink())
    far_end = FarEnd(gateway)
    stalled, alarms = gateway.start().consumer(0, rcvhwm=1), gateway.consumer(1)
    producer, packets = gateway.producer(0, sndhwm=0), numbered(20_000, [1_000])
    for packet in packets:
        producer.send(packet)
    gateway.await_metric("packets_sent_total", 1, "bulk")
    wait_for(lambda: (now := gateway.scrape())("uplink_stalled") and now("queue_packets") == 100)
    gateway.producer(1).send(b"fire")
    assert alarms.recv() == b"fire"
    assert far_end.scrape()("receiver_packets_received_total") < len(packets) / 2
    assert [stalled.recv() for _ in packets] == packets


def test_either_end_can_restart(site, uplink):
    gateway = site(BULK, link=MEASURED, uplink=uplink())
    consumer, producer = gateway.start().consumer(), gateway.producer()
    producer.send(b"waits for a receiver")
    gateway.await_metric("queue_packets", 1)
    far_end = FarEnd(gateway)
    assert consumer.recv() == b"waits for a receiver"
    gateway.await_metric("uplink_packets_acknowledged_total", 1)
    far_end.process.send_signal(signal.SIGSTOP)
    producer.send(b"unacknowledged")
    gateway.await_metric("packets_sent_total", 2)
    far_end.process.kill()
    far_end.process.wait()
    far_end.start()
    assert consumer.recv() == b"unacknowledged"
    gateway.restart()
    gateway.producer().send(b"numbered from one again")
    assert consumer.recv() == b"numbered from one again"
    assert far_end.scrape()("receiver_refusals_total") == 0
    far_end.process.terminate()
    assert (far_end.process.wait(), "stopped with 0 packets left" in far_end.log) == (0, True)


def test_stopping_saves_what_was_never_acknowledged(relayed):
    gateway, _, relay = relayed(BULK)
    gateway.keys["drain_ms"] = 300
    gateway.save()
    consumer, producer = gateway.start().consumer(), gateway.producer()
    producer.send(b"1")
    consumer.recv()
    gateway.await_metric("uplink_packets_acknowledged_total", 1)
    relay.swallows = "data"
    producer.send(b"2")
    gateway.await_metric("packets_sent_total", 2)
    assert gateway.stop() == 0
    assert "saved 0 queued and 1 unacknowledged" in gateway.log
    relay.swallows = ""
    gateway.start()
    assert consumer.recv() == b"2"


def test_a_clean_restart_of_the_receiver_loses_and_repeats_no_large_packet(site, uplink):
    gateway = site(BULK, link={"source": "fixed", "rate_mbps": 20}, uplink=uplink())
    far_end = FarEnd(gateway)
    consumer, producer = gateway.start().consumer(rcvhwm=0), gateway.producer()
    packets = numbered(20, [200_000])
    for packet in packets:
        producer.send(packet)
    for count in 3, 8:
        gateway.await_metric("uplink_packets_acknowledged_total", count)
        far_end.process.terminate()
        assert far_end.process.wait() == 0
        far_end.start()
    assert [consumer.recv() for _ in packets] == packets


def test_nor_does_one_while_its_consumer_is_stalled(site, uplink):
    keys = BULK | {"egress": f"tcp://127.0.0.1:{free_port()}"}
    gateway = site(keys, link=MEASURED, uplink=uplink())
    far_end = FarEnd(gateway)
    consumer, producer = gateway.start().consumer(), gateway.producer(sndhwm=0)
    packets = numbered(20_000, [200])
    for packet in packets:
        producer.send(packet)
    gateway.await_metric("uplink_packets_acknowledged_total", 1_000)
    gateway.await_metric("uplink_stalled", 1)
    far_end.process.terminate()
    assert far_end.process.wait() == 0
    far_end.start()
    assert [consumer.recv() for _ in packets] == packets


def test_a_stalled_consumer_of_large_packets_cannot_fill_the_receiver(site, uplink):
    link = {"source": "fixed", "rate_mbps": 400}
    gateway = site(BULK | {"buffer_packets": 10}, link=link, uplink=uplink())
    far_end = FarEnd(gateway)
    gateway.start().consumer(rcvhwm=1)
    producer = gateway.producer(sndhwm=0)
    for _ in range(600):
        producer.send(bytes(100_000))
    gateway.await_metric("packets_sent_total", 1)
    gateway.await_metric("uplink_stalled", 1)
    assert far_end.scrape()("receiver_packets_delivered_total") < 270  # 256 MiB of the largest
