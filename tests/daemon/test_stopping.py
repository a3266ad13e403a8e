"""Starting beside another daemon, and stopping."""

import re
import stat

from tests.support.live import free_port
from tests.support.streams import Stream


def test_sigterm_sends_the_queue_and_what_zeromq_holds(site):
    link = {"source": "fixed", "rate_pps": 2_000}
    blocking = {"buffer_packets": 50, "when_full": "block"}
    gateway = site(blocking, link=link, drain_ms=60_000).start()
    producer = gateway.producer(sndhwm=0)
    for number in range(3_000):
        producer.send(b"%d" % number)
    gateway.await_metric("queue_packets", 50)
    consumer = gateway.consumer(rcvhwm=0)
    assert gateway.stop() == 0
    assert [int(consumer.recv()) for _ in range(3_000)] == list(range(3_000))
    assert "stopped with 0 packets left" in gateway.log


def test_with_no_consumer_it_stops_and_saves_what_was_left(site):
    gateway = site({"buffer_packets": 50, "when_full": "block"}, drain_ms=300).start()
    producer = gateway.producer()
    for _ in range(80):
        producer.send(b"")
    gateway.await_metric("queue_packets", 50)
    assert gateway.stop() == 0
    assert "stopped with 0 packets left; 80 more are saved" in gateway.log
    assert not (gateway.folder / "in0").exists()
    consumer = gateway.start().consumer()
    assert [consumer.recv() for _ in range(80)] == [b""] * 80


def test_a_stalled_consumer_cannot_keep_it_from_stopping(site):
    gateway = site(drain_ms=300).start()
    gateway.consumer(rcvhwm=1)
    producer = gateway.producer()
    for _ in range(100):
        producer.send(bytes(100_000))
    gateway.await_metric("packets_sent_total", 100)
    assert gateway.stop() == 0
    assert "a consumer did not take all" in gateway.log


def test_a_producer_that_never_pauses_cannot_either(site):
    gateway = site(drain_ms=3_600_000).start()
    with Stream(gateway) as stream:
        assert gateway.stop() == 0
    sent = int(re.search(r"sent (\d+), dropped 0; saved 0 queued and 0 unack", gateway.log)[1])
    assert stream.received[0] == list(range(sent))


def test_a_second_daemon_is_refused_and_the_first_goes_on(site):
    first = site().start()
    with Stream(first) as stream:
        same_file = first.command("run")
        same_path = site({"ingress": first.keys["classes"][0]["ingress"]}).command("run")
        stream.assert_whole()
    assert same_file.returncode == same_path.returncode == 1
    assert "another gateway is already running" in same_file.stderr
    assert "another program is listening" in same_path.stderr
    first.producer().send(b"")  # a new connection still finds the first
    first.await_metric("packets_received_total", stream.sent + 1)
    assert first.policy == "strict"


def test_it_starts_again_after_a_crash_but_never_over_a_file(site):
    gateway = site().start()
    gateway.process.kill()
    gateway.process.wait()
    assert "no gateway is running" in gateway.command("status").stderr
    assert gateway.start().stop() == 0
    (gateway.folder / "out0").write_text("precious")
    assert "a file is there" in gateway.command("run").stderr
    assert (gateway.folder / "out0").read_text() == "precious"


def test_sockets_have_their_modes_whatever_the_umask(site):
    gateway = site().start(umask=0)
    names = "in0", "state", "state/control.sock"
    modes = [stat.S_IMODE((gateway.folder / name).stat().st_mode) for name in names]
    assert modes == [0o660, 0o700, 0o600]


def test_a_blocked_producer_that_never_pauses_is_cut_off_in_time(site):
    link = {"source": "fixed", "rate_pps": 2_000}
    gateway = site({"buffer_packets": 200, "when_full": "block"}, link=link, drain_ms=4_000).start()
    with Stream(gateway, per_ms=10):
        gateway.await_metric("packets_sent_total", 1_000)
        assert gateway.stop() == 0
    assert re.search(r"stopped with 0 packets left.*; \d+ more are saved", gateway.log)


def test_a_connecting_ingress_saves_what_it_had_not_read(site):
    lane = {
        "ingress": f">tcp://127.0.0.1:{free_port()}",
        "buffer_packets": 10,
        "when_full": "block",
    }
    gateway = site(lane, drain_ms=500).start()
    producer = gateway.producer()
    for _ in range(500):
        producer.send(b"")
    gateway.await_metric("queue_packets", 10)
    assert gateway.stop() == 0
    assert "stopped with 0 packets left; 500 more are saved" in gateway.log
