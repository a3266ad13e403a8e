import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gateway.policy.names import SHIPPED
from tests.support.far_end import FarEnd, uplink
from tests.support.live import GATEWAY, scenario, wait_for
from training.evaluation.scoring import contenders, score
from training.evaluation.steady import asked_for
from training.simulation.inputs import describe_inputs, replaying


def test_replaying_a_recording_gives_the_daemons_own_results(site):
    keys = scenario("paper")
    keys["link"] |= {"min_pps": 25_000, "max_pps": 45_000}
    gateway = site(**keys).start()
    consumers = [gateway.consumer(index, rcvhwm=0) for index in range(3)]
    gateway.await_metric("peers", len(consumers))
    assert gateway.command("loadgen", "--seconds", 3).returncode == 0
    wait_for(lambda: not gateway.scrape()("queue_packets"))
    gateway.await_metric("slots_total", gateway.scrape()("slots_total") + 2)
    file, live = gateway.folder / "history.npz", gateway.status()["classes"]
    assert gateway.command("record", "-o", file).returncode == 0

    with np.load(file) as opened:  # as any user of numpy would
        assert opened["packets"].sum(0).tolist() == [each["received"] for each in live]
        assert (opened["bytes"] == 200 * opened["packets"]).all()
        assert opened["policy.onnx"] == (SHIPPED / "paper.onnx").read_bytes()
        assert json.loads(opened["recording.json"])["settings"]["classes"][0]["budget"] == 0.01
    config = replaying(gateway.config, file)
    replay = score(config, contenders(config, [], file)[0], asked_for(config, None, None, 0))
    dropped = sum(each["dropped"] for each in live)
    assert dropped > 1_000
    assert sum(each.dropped for each in replay.classes) == pytest.approx(dropped, rel=0.05)


def test_an_uplinks_recording_has_the_delay_to_the_receiver(site):
    link = {"source": "measured", "max_mbps": 10}
    gateway = site({"name": "alarm", "deadline_ms": 400}, link=link, uplink=uplink("quic"))
    far_end = FarEnd(gateway)
    consumer, producer = gateway.start().consumer(), gateway.producer()
    producer.send(b"first")
    consumer.recv()
    before = gateway.await_metric("uplink_packets_acknowledged_total", 1)
    far_end.process.send_signal(signal.SIGSTOP)  # so the next packet waits beyond the gateway
    producer.send(b"late")
    gateway.await_metric("packets_missed_total", before("packets_missed_total") + 1)
    far_end.process.send_signal(signal.SIGCONT)
    consumer.recv()
    live = gateway.await_metric("uplink_packets_acknowledged_total", 2)
    gateway.await_metric("slots_total", live("slots_total") + 2)
    file = gateway.folder / "history.npz"
    assert gateway.command("record", "-o", file).returncode == 0

    with np.load(file) as opened:
        delays, missed = opened["delay_ms"], opened["missed"].sum()
    late_ms = 1000 * (live("uplink_delay_seconds_sum") - before("uplink_delay_seconds_sum"))
    assert late_ms > 400
    assert delays[delays > 0][-1] == pytest.approx(late_ms)
    assert missed == live("packets_missed_total")
    evaluate = [Path(GATEWAY).with_name("csac-train"), "evaluate", gateway.file]
    result = subprocess.run([*evaluate, "--recording", file], capture_output=True, text=True)
    said = " ".join((result.stdout + result.stderr).split())
    assert result.returncode == 0, said
    assert "the path is simulated as recorded" in said
    assert f"delay of {delays[delays > 0].mean():,.1f} ms, and missed {missed / 2:.2%}" in said


def test_loadgen_plays_a_trace_byte_for_byte(site):
    gateway = site({"traffic": {"model": "trace", "file": "sent.csv"}})
    (gateway.folder / "sent.csv").write_text("time,size\n0,10\n0.001,15\n0.095,1000\n")
    consumer = gateway.start().consumer()
    result = gateway.command("loadgen", "--seconds", 0.2)
    assert "3 packets (1,025 bytes)" in result.stderr
    assert [len(consumer.recv()) for _ in range(6)] == [13, 12, 1_000] * 2


def test_a_blocked_class_is_marked(site):
    gateway = site({"when_full": "block", "buffer_packets": 1}).start()
    producer = gateway.producer()
    for _ in range(3):
        producer.send(b"x")
    slots = gateway.await_metric("queue_packets", 1)("slots_total")
    gateway.await_metric("slots_total", slots + 3)
    gateway.command("record", "-o", gateway.folder / "a.npz")
    said = "\n".join(describe_inputs(replaying(gateway.config, gateway.folder / "a.npz")))
    assert "made its producers wait" in said
    assert "consumer was away" in said


def test_without_history_there_is_nothing_to_record(site):
    gateway = site(history_minutes=0).start()
    result = gateway.command("record", "-o", gateway.folder / "a.npz")
    assert (result.returncode, "history_minutes" in result.stderr) == (1, True)
