"""Bad policies, floods, absent peers, stalls and full disks, under a real daemon."""

import math
import os
import re
import resource
import signal
import threading
import time
import urllib.error
from contextlib import contextmanager
from pathlib import Path

import pytest
import zmq

from gateway.demo.loadgen import generate
from gateway.errors import GatewayError
from tests.support import policies
from tests.support.live import free_port, scenario, wait_for
from tests.support.streams import Stream


def slowed(keys, factor):
    """The same site, slot for slot, on a clock slow enough that a busy machine cannot be late."""
    for table in keys, keys["link"], *keys["classes"], *(c["traffic"] for c in keys["classes"]):
        for key in table:
            if key.endswith(("_ms", "_pps")):
                table[key] *= factor if key.endswith("_ms") else 1 / factor
    return keys


@contextmanager
def loaded(gateways):
    """The load generator on every gateway, from threads, which start sooner than processes."""
    stop = threading.Event()
    threads = [
        threading.Thread(target=generate, args=[each.config, math.inf, True, stop])
        for each in gateways
    ]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join()


def watch(gateway, name, least, class_name):
    """Scrape until a metric has reached `least`, and return the scrape and the peak memory."""
    wait_for(lambda: time.sleep(0.2) or gateway.scrape()(name, class_name) >= least, name)
    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    return gateway.scrape(), int(re.search(r"VmHWM:\s*(\d+)", status)[1]) << 10


def test_bad_policies_leave_the_alarm_class_within_budget(site):
    """Nine daemons, side by side: each kind of policy under each `when_full`."""
    gateways = []
    for when_full in "drop_newest", "drop_oldest", "block":
        for body in None, policies.RANDOM, policies.NAN:
            keys = slowed(scenario("paper"), 8) | {"policy": "bad.onnx"}
            for each in keys["classes"]:
                each["when_full"] = when_full
            gateway = site(**keys)
            config = gateway.config
            content = policies.build(config, body) if body else policies.starving(config)
            (gateway.folder / "bad.onnx").write_bytes(content)
            gateways.append((gateway.start(), body))
    with loaded([each for each, _ in gateways]):
        scrapes = [watch(each, "active_slots_total", 300, "alarm")[0] for each, _ in gateways]
    for scrape, (_, body) in zip(scrapes, gateways, strict=True):
        assert scrape("violation_slots_total", "alarm") <= 0.01 * scrape(
            "active_slots_total", "alarm"
        )
        if body == policies.NAN:
            assert scrape("policy_fallback") == scrape("policy_info", policy="strict") == 1
        else:
            assert scrape("guard_interventions_total", "alarm") > 20


@pytest.mark.parametrize("fault", ["flooded", "blocked", "absent", "stalled", "restarted"])
def test_one_class_in_trouble_leaves_the_others_and_memory_alone(site, fault):
    steady = {"deadline_ms": 300, "budget": 0.01}
    flood = {"model": "poisson", "rate_pps": 50_000, "packet_bytes": 2_000}
    victim = {"traffic": flood, "when_full": "block" if fault == "blocked" else "drop_oldest"}
    link = {"source": "fixed", "rate_pps": 5_000}
    keys = {"link": link, "policy": "dynamic", "max_packet_bytes": 2_000, "send_early": False}
    gateway = site(steady, victim, steady, **keys).start()
    with Stream(gateway, per_ms=1, indices=[0, 2]) as stream:
        gateway.spawn("loadgen")
        gateway.await_metric("queue_packets", 900, "class1")
        for _ in range(10):
            consumer = None if fault == "absent" else gateway.consumer(1, rcvhwm=10)
            for _ in range({"absent": 0, "stalled": 0, "restarted": 100}.get(fault, 500)):
                consumer.recv()
            time.sleep(0.1)
            gateway.scrape()
            if fault not in ("absent", "stalled"):
                consumer.close(linger=0)
        stream.assert_whole()
    scrape, peak = watch(gateway, "active_slots_total", 1, "class0")
    for name in "class0", "class2":
        assert scrape("violation_slots_total", name) <= 0.01 * scrape("active_slots_total", name)
    printed = gateway.command("check").stdout
    bound = int(re.search(r"at most (\d+) MiB", printed)[1])
    bound += sum(map(int, re.findall(r"(\d+) MiB a", printed)))
    assert peak < bound << 20


def test_memory_behind_a_stalled_consumer_does_not_grow_with_the_traffic(site):
    gateway = site({"buffer_packets": 100, "when_full": "drop_oldest"}).start()
    gateway.consumer(rcvhwm=1)
    producer, resident = gateway.producer(), []
    for round_ in range(1, 7):
        for _ in range(10_000):
            producer.send(bytes(10_000))
        scrape = gateway.await_metric("packets_received_total", round_ * 10_000)
        resident.append(scrape("process_resident_memory_bytes"))
    assert resident[-1] - resident[0] < 25 << 20  # of the 500 MB that came in between
    assert scrape("packets_sent_total") < 1_000  # ZeroMQ hides no queue of any size


def test_two_seconds_of_sigstop_show_as_violations(site):
    gateway = site({"deadline_ms": 100, "buffer_packets": 100_000}, {"deadline_ms": 100}).start()
    with Stream(gateway, indices=[0]) as stream:
        gateway.process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        gateway.process.send_signal(signal.SIGCONT)
        scrape = gateway.await_metric("slots_skipped_total", 195)
        stream.assert_whole()
    assert gateway.scrape()("violation_slots_total", "class0") >= 185
    assert scrape("violation_slots_total", "class1") == 0  # it had nothing waiting


def test_a_full_disk_refuses_a_swap_and_stops_nothing(site):
    gateway = site().start()
    unlimited = resource.RLIM_INFINITY
    with Stream(gateway) as stream:
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))  # the log too
        with pytest.raises(GatewayError, match="cannot write"):
            gateway.swap(policies.build(gateway.config))
        assert gateway.policy == "strict"
        gateway.keys["policy"] = "edf"
        assert gateway.reload()["policy"]["name"] == "edf"
        gateway.scrape()
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert gateway.swap(policies.build(gateway.config))["policy"]["name"] == "made"
        stream.assert_whole()


def test_a_frame_past_the_backstop_is_a_counted_disconnect(site):
    gateway = site().start()
    consumer = gateway.consumer()
    gateway.producer().send(bytes(65 << 20))
    gateway.await_metric("disconnects_total", 1, endpoint=gateway.keys["classes"][0]["ingress"])
    gateway.producer().send(b"next")
    assert consumer.recv() == b"next"


def test_inference_starts_no_threads_and_does_not_run_while_idle(site):
    gateway = site().start()
    gateway.swap(policies.build(gateway.config))
    threads = Path(f"/proc/{gateway.process.pid}/task")
    before = min(time.sleep(0.02) or len(list(threads.iterdir())) for _ in range(10))
    gateway.swap(None, "edf")
    assert min(time.sleep(0.02) or len(list(threads.iterdir())) for _ in range(10)) == before
    gateway.swap(policies.build(gateway.config))
    scrape = gateway.await_metric("slots_total", gateway.scrape()("slots_total") + 20)
    assert scrape("inference_seconds_count") == 0


def test_health_and_readiness(site):
    gateway = site(drain_ms=60_000).start()
    assert gateway.get("/healthz") == gateway.get("/readyz") == "ok\n"
    gateway.producer().send(b"with no consumer, this holds up the drain")
    gateway.await_metric("queue_packets", 1)
    gateway.process.terminate()
    wait_for(lambda: gateway.status()["state"] == "draining")
    assert gateway.get("/healthz") == "ok\n"
    with pytest.raises(urllib.error.HTTPError, match="503"):
        gateway.get("/readyz")
    time.sleep(0.05)  # any sooner, and it would be taken for an echo of the first
    assert gateway.stop() == 0  # a second signal ends the wait


def test_a_connecting_endpoint_tries_again_after_a_failed_handshake(site):
    address = f"tcp://127.0.0.1:{free_port()}"
    gateway = site({"egress": f">{address}"}).start()
    with zmq.Context() as context, context.socket(zmq.PUSH) as wrong_kind:
        wrong_kind.bind(address)
        gateway.await_metric("disconnects_total", 1)
    gateway.producer().send(b"kept")
    assert gateway.consumer().recv() == b"kept"


def test_consumers_that_come_and_go_cannot_crash_it(site):
    """Freed memory is overwritten here, so that any use of it shows."""
    gateway = site({}, {}, {}, {}).start(env=os.environ | {"MALLOC_PERTURB_": "165"})
    for round_ in range(1, 4):
        consumers = [gateway.consumer(index) for index in range(4)]
        gateway.await_metric("peers", 4)
        for consumer in consumers:
            consumer.close()
        slots = gateway.await_metric("disconnects_total", 4 * round_)("slots_total")
        gateway.reload()
        gateway.await_metric("slots_total", slots + 55)


def test_what_zeromq_discards_when_a_blocked_ipc_producer_leaves_is_counted(site):
    gateway = site({"when_full": "block", "buffer_packets": 10}).start()
    producer = gateway.producer(sndhwm=0)
    gateway.await_metric("peers", 1)
    for _ in range(1_500):
        producer.send(bytes(100))
    slots = gateway.await_metric("queue_packets", 10)("slots_total")
    producer.close(linger=60_000)
    gateway.await_metric("slots_total", slots + 20)
    gateway.consumer(rcvhwm=0)
    gateway.await_metric("disconnects_total", 1)

    def accounted_for():  # each is 102 bytes on the wire, and one may have been cut in two
        scrape = gateway.scrape()
        return 1_499 <= scrape("packets_sent_total") + scrape("unread_bytes_total") // 102 <= 1_500

    wait_for(accounted_for)
    if gateway.scrape()("unread_bytes_total"):
        wait_for(lambda: "ZeroMQ discarded" in gateway.log)
