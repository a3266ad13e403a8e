"""What goes into a real daemon comes out, or is counted."""

import struct

import pytest
import zmq

from tests.support.live import free_port, pack, unpack, wait_for

AWKWARD = [[b""], [b"one"], [b"", b""], [b"topic", b"", bytes(range(256))], [b"x" * 70_000]]


def numbered(count):
    return [b"%d" % number for number in range(count)]


@pytest.mark.parametrize("send_early", [True, False])
def test_empty_multipart_and_large_messages_survive(site, send_early):
    gateway = site(send_early=send_early).start()
    producer, consumer = gateway.producer(), gateway.consumer()
    for message in AWKWARD * 3:
        producer.send_multipart(message)
    assert [consumer.recv_multipart() for _ in AWKWARD * 3] == AWKWARD * 3
    scrape = gateway.await_metric("packets_sent_total", 15)
    assert scrape("sent_bytes_total") == 3 * sum(len(b"".join(each)) for each in AWKWARD)


def test_any_framing_in_and_any_framing_out(site):
    pairs = [(a, b) for a in ("plain", "batch") for b in ("plain", "batch")]
    classes = [{"framing": a, "egress_framing": b, "when_full": "block"} for a, b in pairs]
    gateway = site(*classes).start()
    payloads = [b"", *numbered(5_000), b"y" * 300_000]
    for index, (framing_in, framing_out) in enumerate(pairs):
        producer, consumer = gateway.producer(index, sndhwm=0), gateway.consumer(index)
        for message in payloads if framing_in == "plain" else [pack([]), pack(payloads)]:
            producer.send(message)
        received = []
        while len(received) < len(payloads):
            received += [consumer.recv()] if framing_out == "plain" else unpack(consumer.recv())
        assert received == payloads


def test_malformed_batches_are_dropped_and_counted(site):
    gateway = site({"framing": "batch"}).start()
    producer, consumer = gateway.producer(), gateway.consumer()
    good = pack([b"a", b"bc"])
    bad = [[b""], [good[:-1]], [good + b"!"], [struct.pack("<I", 2**32 - 1)], [good, good]]
    for message in [*bad, [good]]:
        producer.send_multipart(message)
    assert unpack(consumer.recv()) == [b"a", b"bc"]
    assert gateway.scrape()("packets_dropped_total", reason="malformed") == len(bad)
    assert gateway.log.count("not one frame holding a count") == 1


def test_oversize_packets_are_counted_and_those_behind_them_go_on(site):
    gateway = site({}, {"framing": "batch"}, max_packet_bytes=100).start()
    plain, batched = gateway.producer(0), gateway.producer(1)
    for message in [b"x" * 101], [b"x" * 60, b"x" * 41], [b"x" * 100]:
        plain.send_multipart(message)
    batched.send(pack([b"a", b"x" * 101, b"b"]))
    gateway.await_metric("packets_dropped_total", 3, reason="oversize")
    assert gateway.consumer(0).recv() == b"x" * 100
    assert unpack(gateway.consumer(1).recv()) == [b"a", b"b"]


def test_with_no_consumer_packets_wait_as_when_full_says(site):
    choices = ["drop_newest", "drop_oldest", "block"]
    gateway = site(*({"when_full": each, "buffer_packets": 10} for each in choices)).start()
    payloads = numbered(25)
    for index in range(3):
        producer = gateway.producer(index)
        for payload in payloads:
            producer.send(payload)
    scrape = gateway.await_metric("packets_received_total", 60)
    assert [scrape("queue_packets", f"class{index}") for index in range(3)] == [10, 10, 10]
    assert scrape("packets_dropped_total", "class0", reason="full") == 15
    assert scrape("packets_dropped_total", "class1", reason="evicted") == 15
    for index, expected in enumerate([payloads[:10], payloads[15:], payloads]):
        consumer = gateway.consumer(index)
        assert [consumer.recv() for _ in expected] == expected


def test_expired_packets_leave_the_queue_and_its_gauge(site):
    gateway = site({"expire_ms": 200}).start()
    producer = gateway.producer()
    for payload in numbered(20):
        producer.send(payload)
    scrape = gateway.await_metric("packets_dropped_total", 20, reason="expired")
    assert scrape("queue_packets") == scrape("queue_bytes") == 0
    consumer = gateway.consumer()
    wait_for(lambda: producer.send(b"fresh") or consumer.poll(100))
    assert consumer.recv() == b"fresh"


def test_a_packet_larger_than_a_slot_still_leaves(site):
    gateway = site(link={"source": "fixed", "rate_mbps": 1}).start()  # 1,250 bytes a slot
    producer, consumer = gateway.producer(), gateway.consumer()
    for payload in b"x" * 20_000, b"next":
        producer.send(payload)
    assert [consumer.recv(), consumer.recv()] == [b"x" * 20_000, b"next"]


def test_a_burst_larger_than_the_buffer_is_sent_early_not_dropped(site):
    gateway = site({"framing": "batch", "buffer_packets": 10}, slot_ms=100).start()
    producer, consumer = gateway.producer(), gateway.consumer()
    producer.send(pack([b"hello"]))
    consumer.recv()
    slots = gateway.scrape()("slots_total")
    gateway.await_metric("slots_total", slots + 1)
    producer.send(pack(numbered(500)))
    assert unpack(consumer.recv()) == numbered(500)


def test_endpoints_can_connect_and_an_egress_can_be_shared(site):
    out = f">tcp://127.0.0.1:{free_port()}"
    gateway = site({"ingress": f">tcp://127.0.0.1:{free_port()}", "egress": out}, {"egress": out})
    gateway.start()
    gateway.producer(0).send(b"first")
    gateway.producer(1).send(b"second")
    gateway.await_metric("queue_packets", 2)
    consumer = gateway.consumer()
    assert {consumer.recv(), consumer.recv()} == {b"first", b"second"}


def test_a_stalled_consumer_holds_up_only_its_own_class(site):
    gateway = site({"buffer_packets": 100}, {}).start()
    gateway.consumer(0, rcvhwm=1)
    stalled, producer, consumer = gateway.producer(0), gateway.producer(1), gateway.consumer(1)
    for _ in range(5_000):
        stalled.send(b"x" * 1_000)
    gateway.await_metric("packets_received_total", 5_000, "class0")
    for payload in numbered(100):
        producer.send(payload)
    assert [consumer.recv() for _ in range(100)] == numbered(100)
    assert gateway.scrape()("packets_dropped_total", "class0") > 0


def test_a_class_name_stays_text_in_labels(site):
    name = 'a"b\\c {x} [red]é'
    gateway = site({"name": name}).start()
    gateway.producer().send(b"", zmq.NOBLOCK)
    assert gateway.await_metric("queue_packets", 1)("queue_packets", name) == 1
