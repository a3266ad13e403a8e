"""Queues on disk and the acknowledged framing, under real daemons."""

import resource
import subprocess
import time

import pytest
import zmq

from gateway import Consumer, Producer
from tests.support.chaos import run_chaos
from tests.support.far_end import FarEnd, uplink
from tests.support.live import GATEWAY, wait_for

ACKNOWLEDGED = {"framing": "acknowledged", "when_full": "block"}
ALARM = {"name": "alarm", "deadline_ms": 1_000, "max_missed": 0.01}


def producer_of(gateway, **keys):
    return Producer(gateway.keys["classes"][0]["ingress"], framing="acknowledged", **keys)


def consumer_of(gateway):
    return Consumer(gateway.keys["classes"][0]["egress"], framing="acknowledged")


def numbered(count):
    return [b"%d" % number for number in range(count)]


def crash(gateway):
    gateway.process.kill()
    gateway.process.wait()


def test_alarms_outlast_a_crash_and_the_log_says_what_may_not_have(site):
    gateway = site(ALARM, {"name": "bulk"}).start()
    producer = gateway.producer()
    for packet in numbered(200):
        producer.send(packet)
    gateway.await_metric("queue_packets", 200)
    gateway.await_metric("slots_total", gateway.scrape()("slots_total") + 50)
    gateway.await_metric("disk_written_bytes_total", 200)
    crash(gateway)
    scrape = gateway.start().scrape()
    assert (scrape("restored_packets"), scrape("crash_loss_possible")) == (200, 2)
    assert "after a crash, bulk may have lost its queue" in gateway.command("status").stdout
    consumer = gateway.consumer()
    assert [consumer.recv() for _ in range(200)] == numbered(200)
    assert (
        gateway.restart().scrape()("crash_loss_possible")
        == gateway.scrape()("restored_packets")
        == 0
    )


def test_a_reload_puts_a_class_on_disk_with_what_it_has_queued(site):
    gateway = site().start()
    gateway.producer().send(b"kept")
    gateway.await_metric("queue_packets", 1)
    gateway.keys["classes"][0] |= {"deadline_ms": 1_000, "budget": 0.01}
    gateway.reload()
    gateway.await_metric("disk_written_bytes_total", 1)
    crash(gateway)
    assert gateway.start().consumer().recv() == b"kept"


def test_the_packets_of_a_class_that_has_gone_are_kept_and_reported(site):
    gateway = site({"name": "../old name"}, drain_ms=0).start()
    gateway.producer().send(b"kept")
    gateway.await_metric("queue_packets", 1)
    gateway.keys["classes"][0]["name"] = "new"
    gateway.save()
    assert gateway.restart().scrape()("stray_packets", "../old name") == 1
    assert "1 packets are kept for ../old name" in gateway.command("status").stdout
    gateway.keys["classes"][0]["name"] = "../old name"
    gateway.save()
    assert gateway.restart().consumer().recv() == b"kept"


def test_a_producer_is_told_only_the_truth_and_sends_the_rest_again(site):
    gateway = site(ACKNOWLEDGED).start()
    unlimited = resource.RLIM_INFINITY
    with producer_of(gateway) as producer:
        producer.send_all(numbered(100))
        producer.wait(60)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
        producer.send_all(numbered(200)[100:])
        gateway.await_metric("disk_failing", 1)
        with pytest.raises(TimeoutError):
            producer.wait(0.3)
        assert producer.safe == 100
        assert "IN MEMORY only" in gateway.command("status").stdout
        crash(gateway)
        gateway.start()
        producer.wait(60)
        assert (producer.safe, producer.dropped) == (200, 0)
    with consumer_of(gateway) as consumer:
        assert [consumer.receive(60) for _ in range(200)] == numbered(200)


def test_a_producer_learns_what_was_turned_away(site):
    keys = ACKNOWLEDGED | {"when_full": "drop_newest", "buffer_packets": 10}
    gateway = site(keys, max_packet_bytes=100).start()
    gateway.client(zmq.DEALER, gateway.keys["classes"][0]["ingress"], {}).send(b"no header")
    with producer_of(gateway) as producer:
        producer.send_all([bytes(101), *numbered(15)])
        producer.wait(60)
        assert (producer.safe, producer.dropped) == (16, 6)
    gateway.await_metric("packets_dropped_total", 1, reason="malformed")


@pytest.mark.parametrize("is_far", [False, True])
def test_a_hung_consumer_shows_and_what_it_held_goes_to_the_next(site, is_far):
    gateway = site(ACKNOWLEDGED, **({"uplink": uplink("quic")} if is_far else {}))
    far_end = FarEnd(gateway) if is_far else None
    with producer_of(gateway.start()) as producer:
        producer.send_all(numbered(200))
    with consumer_of(gateway) as hung:
        assert [hung.receive(60) for _ in range(50)] == numbered(50)
        hung.acknowledge()
        assert hung.receive(60) == b"50"
        gateway.await_metric("uplink_stalled" if far_end else "consumer_hung", 1)
        assert gateway.status()["classes"][0]["unconfirmed"] == 150
        assert gateway.status()["classes"][0]["acknowledged"]
    with consumer_of(gateway) as consumer:
        got = [consumer.receive(60) for _ in range(150)]
        consumer.acknowledge()
        assert got == numbered(200)[50:]
    wait_for(lambda: not gateway.status()["classes"][0]["unconfirmed"])
    wait_for(lambda: not list((gateway.folder / "state/queues").glob("*/*")))


@pytest.mark.parametrize("scheme", ["quic", "tcp"])
def test_the_receiver_recognises_what_a_restarted_gateway_sends_again(site, scheme):
    gateway = site(ALARM | {"egress_framing": "acknowledged"}, uplink=uplink(scheme), drain_ms=0)
    far_end, producer = FarEnd(gateway), gateway.start().producer()
    with consumer_of(gateway) as consumer:
        for packet in numbered(100):
            producer.send(packet)
        assert [consumer.receive(60) for _ in range(100)] == numbered(100)
        assert gateway.restart().scrape()("restored_packets") == 100
        consumer.acknowledge()  # or it would count as hung, and its class would wait
        gateway.await_metric("packets_sent_total", 100)
        gateway.producer().send(b"next")
        assert consumer.receive(60) == b"next"
        consumer.acknowledge()
        gateway.await_metric("uplink_packets_acknowledged_total", 101)
    assert far_end.scrape()("receiver_packets_repeated_total") == 100


def test_a_far_consumer_that_fell_behind_may_still_acknowledge_by_the_thousand(site):
    gateway = site(ACKNOWLEDGED | {"buffer_packets": 100_000}, uplink=uplink())
    far_end = FarEnd(gateway)
    with producer_of(gateway.start()) as producer, consumer_of(gateway) as consumer:
        producer.send_all(packets := numbered(40_000))
        wait_for(lambda: far_end.scrape()("receiver_stalled") and producer.safe == len(packets))
        gateway.await_metric("uplink_stalled", 1)
        for start in range(0, len(packets), 1_000):
            assert [consumer.receive(20) for _ in range(1_000)] == packets[start : start + 1_000]
            consumer.acknowledge()


def test_a_gateway_starts_and_carries_packets_on_a_read_only_disk(site, tool):
    gateway = site(ALARM).start()
    assert gateway.stop() == 0
    state = gateway.folder / "state"
    private = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c"]
    freeze = f"mount --bind {state} {state} && mount -o remount,bind,ro {state}"
    if subprocess.run([*private, freeze]).returncode:
        pytest.skip("this user may not make a mount namespace")
    run = f"{freeze} && exec {GATEWAY} run {gateway.file}"
    gateway.process = subprocess.Popen([*private, run])
    gateway.producer().send(b"fire")
    assert gateway.consumer().recv() == b"fire"
    gateway.await_metric("disk_failing", 1)


def test_loadgen_speaks_the_acknowledged_framing(site):
    gateway = site(ACKNOWLEDGED | {"traffic": {"model": "poisson", "rate_pps": 1_000}}).start()
    gateway.spawn("loadgen", "--consume")
    gateway.await_metric("uplink_packets_acknowledged_total", 500)


def test_a_packet_that_would_be_sent_for_ever_is_refused(site):
    with producer_of(site(ACKNOWLEDGED)) as producer, pytest.raises(ValueError, match="63 MiB"):
        producer.send(bytes(64 << 20))


def test_a_healthy_link_writes_nothing(site):
    gateway = site(ALARM, sync_ms=5_000).start()
    consumer, producer = gateway.consumer(), gateway.producer()
    for packet in numbered(300):
        producer.send(packet)
        assert consumer.recv() == packet
        time.sleep(0.001)
    assert gateway.scrape()("disk_written_bytes_total") == 0
    assert "handed over" in gateway.command("status").stdout


def test_kills_and_cuts_lose_and_reorder_nothing(site):
    outcome = run_chaos(site, kills=12, seed=0)
    assert outcome.firsts == list(range(outcome.produced))
