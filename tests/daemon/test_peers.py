"""Peers that leave, vanish or come in crowds, and what is said of the packets that go with them."""

import os
import re
import resource
import socket
import struct
import sys
import threading
import time

import pytest
import zmq

from gateway import Consumer, Producer
from gateway.ports.listener import set_filter
from tests.support.live import free_port, wait_for

BLOCKED = {"when_full": "block", "buffer_packets": 100}
DEAF = [(0x06, 0, 0, 0)]  # a filter that drops everything, as a dead host would


def tcp():
    return f"tcp://127.0.0.1:{free_port()}"


def twin_of(client):
    """A second descriptor for the connection that a ZeroMQ socket makes next."""
    reports = client.get_monitor_socket(zmq.EVENT_CONNECTED)

    def take():
        descriptor = struct.unpack("=HI", reports.recv_multipart()[0])[1]
        client.disable_monitor()
        return socket.socket(fileno=os.dup(descriptor))

    return take


def one_shot(endpoint, packets, linger_ms):
    with zmq.Context() as context, context.socket(zmq.PUSH) as producer:
        producer.linger, producer.sndhwm = linger_ms, 0
        producer.connect(endpoint)
        for packet in packets:
            producer.send(packet)


def test_a_block_class_shows_the_wait_outside_its_queue(site):
    keys = BLOCKED | {"deadline_ms": 200, "budget": 0.01}
    gateway = site(keys, link={"source": "fixed", "rate_pps": 1_000}).start()
    gateway.consumer(rcvhwm=0)
    producer = gateway.producer(sndhwm=0)
    for _ in range(2_000):
        producer.send(b"")
    gateway.await_metric("oldest_wait_seconds", 1)
    scrape = gateway.await_metric("packets_sent_total", 2_000)
    assert scrape("packets_missed_total") > 1_700
    assert scrape("violation_slots_total") > 0.7 * scrape("active_slots_total")
    assert "NOT KEPT" in gateway.command("status").stdout
    wait_for(lambda: not gateway.scrape()("oldest_wait_seconds"))


def test_a_tcp_producer_that_has_gone_loses_nothing_however_long_it_waits(site):
    gateway = site(BLOCKED | {"ingress": tcp()}).start()
    producer = gateway.context.socket(zmq.PUSH)
    take = twin_of(producer)
    producer.sndhwm = 0
    producer.connect(gateway.keys["classes"][0]["ingress"])
    with take() as twin:  # its kernel forgets it after a second, and not the usual minute
        twin.setsockopt(socket.IPPROTO_TCP, socket.TCP_LINGER2, 1)
    for number in range(1_200):
        producer.send(b"%200d" % number)
    producer.close(linger=60_000)
    gateway.await_metric("slots_total", 1_300)  # past the first keepalive probe
    consumer = gateway.consumer(rcvtimeo=10_000)
    assert [int(consumer.recv()) for _ in range(1_200)] == list(range(1_200))


def test_closing_a_producer_says_if_its_own_kernel_still_has_packets(site):
    gateway = site(BLOCKED | {"ingress": tcp(), "framing": "batch"}).start()
    producer = Producer(gateway.keys["classes"][0]["ingress"], max_bytes=1_000)
    producer.send_all([bytes(1_000)] * 1_200)
    with pytest.raises(TimeoutError):
        producer.close(timeout=1)


@pytest.mark.parametrize("has_disk", [True, False])
@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_a_stop_saves_what_blocked_producers_sent_or_says_what_it_lost(site, transport, has_disk):
    keys = BLOCKED | ({"ingress": tcp()} if transport == "tcp" else {})
    gateway = site(keys, link={"source": "fixed", "rate_pps": 500}, drain_ms=500).start()
    consumer, producer = gateway.consumer(rcvhwm=0), gateway.producer(sndhwm=0)
    for number in range(20_000):
        producer.send(b"%200d" % number)
    gateway.await_metric("packets_sent_total", 100)
    if not has_disk:
        (gateway.folder / "state/queues/class0.queue").touch()
    assert gateway.stop() == 0
    (left,) = re.findall(r"stopped with (\d+) packets left(?:;|$)", gateway.log, re.MULTILINE)
    gateway.keys["link"]["rate_pps"] = 100_000
    gateway.save()
    assert gateway.start().scrape()("crash_loss_possible") == (not has_disk)
    numbers = [int(consumer.recv()) for _ in range(20_000 - int(left))]
    assert numbers == list(range(len(numbers)))
    assert (int(left) == 0) == has_disk
    assert not consumer.poll(200)


def test_producers_that_come_and_go_at_light_load_count_as_no_loss(site):
    gateway = site({"buffer_packets": 10_000}).start()
    endpoint = gateway.keys["classes"][0]["ingress"]

    def come_and_go():
        for _ in range(400):
            one_shot(endpoint, [bytes(200)], 60_000)

    threads = [threading.Thread(target=come_and_go) for _ in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        list(map(step, threads))
    gateway.await_metric("packets_received_total", 1_600)
    wait_for(lambda: not gateway.scrape()("peers"))
    assert gateway.scrape()("unread_bytes_total") == 0


def test_a_consumer_that_vanishes_is_cut_and_one_that_is_slow_is_not(site):
    gateway = site({"egress": tcp()}, {"egress": tcp(), **BLOCKED}).start()
    slow, flood = gateway.consumer(1, rcvhwm=1), gateway.producer(1, sndhwm=0)
    for number in range(2_000):
        flood.send(b"%10000d" % number)
    gone, producer = gateway.context.socket(zmq.PULL), gateway.producer(0)
    take = twin_of(gone)
    gone.connect(gateway.keys["classes"][0]["egress"])
    producer.send(b"first")
    assert gone.recv() == b"first"
    with take() as twin:
        set_filter(twin, DEAF)
    producer.send(b"swallowed")
    scrape = gateway.await_metric("disconnects_total", 1)
    assert scrape("slots_total") < 3_000
    assert scrape("unsent_bytes_total") >= len(b"swallowed")
    assert [int(slow.recv()) for _ in range(2_000)] == list(range(2_000))
    assert gateway.scrape()("disconnects_total") == 1


def test_a_consumer_comes_back_to_a_gateway_that_gave_up_on_it(site):
    gateway = site({"egress": tcp(), "egress_framing": "batch"}).start()
    with Consumer(gateway.keys["classes"][0]["egress"]) as consumer:
        gateway.await_metric("peers", 1)
        with pytest.raises(TimeoutError):
            consumer.receive(0.1)
        with socket.socket(fileno=os.dup(*consumer._descriptors)) as twin:
            set_filter(twin, DEAF)
        gateway.process.kill()  # its farewell is not heard
        gateway.process.wait()
        gateway.start().producer().send(b"after")
        assert consumer.receive(60) == b"after"


@pytest.mark.parametrize("transport", ["tcp", "ipc"])
def test_short_lived_producers_are_blocked_like_any_other(site, transport):
    keys = BLOCKED | ({"ingress": tcp()} if transport == "tcp" else {})
    gateway = site(keys, max_packet_bytes=10_000).start()
    before, done = gateway.scrape()("process_resident_memory_bytes"), []

    def come_and_go():
        for number in range(600):
            one_shot(gateway.keys["classes"][0]["ingress"], [bytes(10_000)] * 50, 100_000)
            done.append(number)

    (thread := threading.Thread(target=come_and_go)).start()
    wait_for(lambda: "kept waiting" in gateway.log or not thread.is_alive())
    time.sleep(0.5)
    assert len(done) < 300
    assert gateway.scrape()("process_resident_memory_bytes") - before < 120 << 20
    consumer = gateway.consumer()
    assert all(consumer.recv() for _ in range(30_000))
    thread.join()


@pytest.mark.parametrize(("hard", "count"), [(1_024, 600), (8_192, 1_100)])
def test_a_crowd_of_producers_cannot_use_up_the_descriptors(site, hard, count):
    own = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if own < 8_192:
        pytest.skip("this user may not open enough files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (own, own))
    gateway = site({"buffer_packets": 10_000})
    gateway.context.set(zmq.MAX_SOCKETS, 2_000)
    gateway.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1_024, hard)))
    producers = []
    for _ in range(count):
        producers.append(gateway.producer())
        producers[-1].send(b"here")
        time.sleep(0.001)
    if hard == 1_024:
        wait_for(lambda: "raise the limit on open files" in gateway.log)
    else:
        gateway.await_metric("peers", count)
    consumer = gateway.consumer()
    assert consumer.recv() == b"here"
    for producer in producers:  # which makes room for those that were turned away
        producer.close(linger=100_000)
    assert all(consumer.recv() for _ in range(count - 1))


WITH_MADE_UP_DNS = """
import socket, time
from gateway.commands import main
real = socket.getaddrinfo
def made_up(host, *rest, **keys):
    if host == "silent.test":
        time.sleep(3_600)
    if host == "unknown.test":
        raise socket.gaierror(-2, "Name or service not known")
    hosts = {"second.test": ["127.0.0.2", "127.0.0.1"], "six.test": ["::1"]}.get(host, [host])
    return [each for one in hosts for each in real(one, *rest, **keys)]
socket.getaddrinfo = made_up
main()
"""


def test_names_are_looked_up_aside_and_each_address_is_tried(site):
    if not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    ports = {name: free_port() for name in ("silent", "unknown", "second", "six")}
    classes = [{"egress": f">tcp://{name}.test:{port}"} for name, port in ports.items()]
    classes[3]["ingress"] = f"tcp://*:{(every := free_port())}"
    gateway = site(*classes, plaintext=True, drain_ms=0)
    second = gateway.client(zmq.PULL, f">tcp://127.0.0.1:{ports['second']}", {})
    six = gateway.client(zmq.PULL, f">tcp://[::1]:{ports['six']}", {"ipv6": True})
    gateway.start(program=[sys.executable, "-c", WITH_MADE_UP_DNS])
    gateway.producer(2).send(b"two")
    gateway.client(zmq.PUSH, f"tcp://[::1]:{every}", {"ipv6": True}).send(b"six")
    assert [second.recv(), six.recv()] == [b"two", b"six"]
    assert gateway.stop() == 0
    assert gateway.log.count("cannot look up unknown.test") == 1
