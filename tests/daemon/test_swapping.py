"""Changing the policy and the configuration of a running daemon."""

import json
import shutil
import signal
from pathlib import Path

import pytest

from gateway import load_config
from gateway.daemon import control_client
from gateway.daemon.selector import Selector
from gateway.errors import GatewayError
from gateway.policy import names
from gateway.policy.loading import policy_name
from tests.support import policies
from tests.support.live import wait_for
from tests.support.streams import Stream


def test_200_swaps_and_20_reloads_lose_nothing_and_leak_nothing(site):
    roomy = {"buffer_packets": 100_000, "deadline_ms": 100, "budget": 0.1}
    link = {"source": "uniform", "min_pps": 0, "max_pps": 30_000}  # often less than the backlog
    gateway = site(roomy, roomy, link=link, send_early=False).start()
    choices = [policies.build(gateway.config, policies.RANDOM, window=k) for k in (1, 7, 32)]
    resident = []
    with Stream(gateway) as stream:
        for count in range(200):
            if count % 10 == 0:
                gateway.keys["classes"][0] |= {"deadline_ms": 100 + count, "weight": 1 + count}
                gateway.keys["link"]["max_pps"] += 10
                gateway.reload()
                resident.append(gateway.scrape()("process_resident_memory_bytes"))
            gateway.swap(*((None, "drr") if count % 4 == 3 else (choices[count % 4],)))
        stream.assert_whole()
    scrape = gateway.scrape()
    assert (scrape("policy_swaps_total"), scrape("reloads_total")) == (200, 20)
    assert scrape("policy_fallbacks_total") == scrape("packets_dropped_total") == 0
    assert scrape("inference_seconds_count") > 50
    assert resident[-1] - resident[5] < 4 << 20
    assert len(list((gateway.folder / "state/policies").iterdir())) <= 2


def test_the_choice_survives_a_restart_until_the_configuration_changes(site):
    gateway = site().start()
    assert "no earlier policy" in gateway.command("rollback").stderr
    file = gateway.folder / "mine.onnx"
    file.write_bytes(policies.build(gateway.config))
    assert gateway.command("swap", file).stdout == "Policy mine is in service.\n"
    file.unlink()
    assert gateway.restart().policy == "mine"
    for expected in "strict", "mine":
        assert gateway.command("rollback").returncode == 0
        assert gateway.policy == expected
    gateway.reload()
    assert gateway.policy == "mine"
    gateway.keys["policy"] = "edf"
    gateway.save()
    assert gateway.restart().policy == "edf"


@pytest.mark.parametrize(("swapped", "expected"), [("edf", "edf"), (None, "paper")])
def test_an_upgrade_that_retrains_the_shipped_policy_undoes_no_swap(
    tmp_path, monkeypatch, swapped, expected
):
    config, file = load_config(names.SHIPPED / "paper.toml"), tmp_path / "paper.onnx"
    monkeypatch.setattr(names, "SHIPPED", tmp_path)
    file.write_bytes(policies.build(config, window=1))
    running = Selector(tmp_path)
    running.restore(config)
    if swapped:
        running.swap(config, names.Candidate(swapped))
    file.write_bytes(policies.build(config, window=2))
    restarted = Selector(tmp_path).restore(config)
    assert policy_name(restarted) == expected
    assert swapped or restarted.content == file.read_bytes()
    assert (running.follow(config) is None) == bool(swapped)


def test_status_says_which_rule_a_file_names(site):
    gateway = site().start()
    gateway.swap(policies.build(gateway.config, format=2, rule="edf"))
    assert "its file names the rule edf" in gateway.command("status").stdout


def test_a_replaced_file_is_picked_up_once_it_is_whole(site):
    gateway = site(policy="live.onnx")
    live, other = gateway.folder / "live.onnx", gateway.folder / "other"
    versions = [policies.build(gateway.config, window=k) for k in range(1, 6)]
    live.write_bytes(versions[0])
    gateway.start().swap(None, "edf")

    def digest():
        return gateway.status()["policy"]["digest"]

    live.write_bytes(versions[1][:-20])  # a copy that is still going on
    gateway.await_metric("policy_refusals_total", 1)
    assert gateway.restart().policy == "edf"
    seen = {digest()}
    for content, way in zip(versions[1:4], ["copy", "rename", "link"], strict=True):
        other.write_bytes(content)
        if way == "copy":
            shutil.copy(other, live)
        elif way == "rename":
            other.replace(live)
        else:
            (gateway.folder / "link").symlink_to(other)
            (gateway.folder / "link").replace(live)
        wait_for(lambda: digest() not in seen, way)
        seen.add(digest())
    gateway.swap(None, "edf")
    gateway.stop()
    other.write_bytes(versions[4])
    assert gateway.start().policy == "live"


def test_a_refused_swap_changes_nothing(site):
    gateway = site(policy="edf").start()
    saved = (gateway.folder / "state/choice.json").read_text()
    (gateway.folder / "cut.onnx").write_bytes(policies.build(gateway.config)[:100])
    for policy, reason in (gateway.folder / "cut.onnx", "not a whole"), ("paper", "['class0']"):
        result = gateway.command("swap", policy)
        assert result.returncode == 1
        assert reason in result.stderr
    assert gateway.policy == "edf"
    assert (gateway.folder / "state/choice.json").read_text() == saved


@pytest.mark.parametrize("damaged", ["policies/*.onnx", "choice.json"])
def test_a_saved_policy_that_will_not_load_gives_way_to_the_fallback(site, damaged):
    gateway = site(fallback="drr").start()
    gateway.swap(policies.build(gateway.config))
    gateway.stop()
    next((gateway.folder / "state").glob(damaged)).write_text("rot")
    assert gateway.start().policy == "drr"
    assert gateway.scrape()("policy_fallback") == 1
    wait_for(lambda: "the fallback rule drr has taken over" in gateway.log)
    gateway.swap(None, "edf")
    assert gateway.scrape()("policy_fallback") == 0


def test_a_policy_that_never_answers_is_interrupted(site):
    gateway = site(send_early=False).start()
    gateway.swap(policies.build(gateway.config, policies.SPINS, turns=10**12))
    consumer = gateway.consumer()
    gateway.producer().send(b"alarm")
    assert consumer.recv() == b"alarm"
    assert "took too long" in gateway.status()["policy"]["failure"]


def test_a_first_start_refuses_a_policy_that_does_not_fit(site):
    result = site(policy="paper").command("run")
    assert result.returncode == 2
    assert "not ['class0']" in result.stderr


def test_reload_keeps_what_is_queued_and_marks_the_policy_out_of_date(site):
    gateway = site({"deadline_ms": 10}).start()
    gateway.swap(policies.build(gateway.config))
    producer = gateway.producer()
    for number in range(50):
        producer.send(b"%d" % number)
    gateway.await_metric("queue_packets", 50)
    gateway.keys["classes"][0] |= {"deadline_ms": 250, "budget": 0.2}
    gateway.keys["link"]["rate_pps"] = 700
    gateway.save()
    gateway.process.send_signal(signal.SIGHUP)
    scrape = gateway.await_metric("reloads_total", 1)
    assert (scrape("deadline_seconds"), scrape("budget_ratio")) == (0.25, 0.2)
    assert scrape("policy_out_of_date") == 1
    consumer = gateway.consumer()
    assert [int(consumer.recv()) for _ in range(50)] == list(range(50))
    assert json.loads(gateway.command("status", "--json").stdout)["link"]["capacity_per_slot"] == 7
    shown = gateway.command("status").stdout
    assert "out of date: trained for class0 deadline_ms 10.0, not 250.0" in shown
    assert "700 packets a second" in shown


def test_a_refused_reload_names_the_cause_and_changes_nothing(site):
    gateway = site({"deadline_ms": 10}).start()
    first = gateway.keys["classes"][0]
    first |= {"deadline_ms": 99, "buffer_packets": 5}
    with pytest.raises(
        GatewayError, match=r"restart is needed to change classes\['class0'\].buffer_packets"
    ):
        gateway.reload()
    first["buffer_packets"], gateway.keys["policy"] = 1_000, "paper"
    with pytest.raises(GatewayError, match="trained for classes"):
        gateway.reload()
    first["budget"] = 7
    gateway.save()
    assert gateway.command("reload").returncode == 2
    assert control_client.request(gateway.file, "status")["policy"]["name"] == "strict"
    scrape = gateway.scrape()
    assert (scrape("deadline_seconds"), scrape("reload_refusals_total")) == (0.01, 3)


def test_a_refused_file_is_refused_by_reload_and_by_a_restart_too(site):
    gateway = site(policy="live.onnx")
    (gateway.folder / "live.onnx").write_bytes(policies.build(gateway.config))
    good = gateway.start().status()["policy"]
    (gateway.folder / "live.onnx").write_bytes(policies.build(gateway.config, policies.NAN))
    with pytest.raises(GatewayError, match="NaN"):
        gateway.reload()
    assert gateway.restart().status()["policy"] == good


def test_a_faster_link_reaches_consumers_that_connect_after_the_reload(site):
    link = {"source": "fixed", "rate_pps": 1}
    gateway = site({"buffer_packets": 50_000}, link=link, send_early=False, slot_ms=500).start()
    producer = gateway.producer(sndhwm=0)
    for _ in range(40_000):
        producer.send(b"")
    gateway.await_metric("queue_packets", 40_000)
    gateway.keys["link"]["rate_pps"] = 40_000
    gateway.reload()
    gateway.consumer(rcvhwm=0)
    first = gateway.await_metric("packets_sent_total", 1)("slots_total")
    assert gateway.await_metric("packets_sent_total", 40_000)("slots_total") - first < 10


def test_a_restart_goes_on_from_the_saved_copy_of_a_file_with_damaged_metadata(site):
    gateway = site(policy="live.onnx")
    live, content = gateway.folder / "live.onnx", policies.build(gateway.config)
    live.write_bytes(content)
    good = gateway.start().status()["policy"]
    live.write_bytes(content.replace(b"class0", b"\xe1lass0"))
    for result in gateway.command("swap", live), gateway.command("check"):
        assert "its metadata is damaged" in result.stderr
    gateway.await_metric("policy_refusals_total", 2)
    assert gateway.restart().status()["policy"] == good


def test_a_daemon_under_a_rule_has_loaded_onnxruntime_before_its_first_slot(site):
    """Importing it holds the GIL for several slots, on any thread."""
    gateway = site(policy="edf").start()
    assert "onnxruntime" in Path(f"/proc/{gateway.process.pid}/maps").read_text()
