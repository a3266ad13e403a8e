"""What a gateway makes of real brokers: their messages, their versions and their refusals."""

import stat
from pathlib import Path

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from gateway import Consumer, Producer
from gateway.ports.batches import Multipart
from tests.support.brokers import OldBroker, await_ready, certify, readiness
from tests.support.far_end import FarEnd, uplink
from tests.support.live import PATIENCE_SECONDS, wait_for

SECRET = "correct horse"


def started(gateway, **options):
    await_ready(gateway.start(**options).keys["metrics"])
    return gateway


def await_problem(gateway, *texts):
    address = gateway.keys["metrics"]
    wait_for(lambda: all(text in readiness(address) for text in texts), texts)


def until_end(consumer):
    return list(iter(consumer.recv_multipart, [b"a/end", b""]))


def test_messages_come_out_as_they_went_in_and_under_the_sites_prefix(site, broker):
    local, central = broker(), broker()
    keys = {"ingress": local.url, "topic_prefix": "{site}/"}
    gateway = site(
        {"ingress": local.url, "topics": ["stock/#"]},
        {"ingress": local.url, "topics": ["python/#"], "egress_framing": "acknowledged"},
        keys | {"topics": ["#"], "egress": central.url},
        uplink=uplink("quic", site="$a/+#"),
        max_packet_bytes=8_000_000,
    )
    FarEnd(gateway)
    sensor, reader = local.client(), central.client("#")
    properties = Properties(PacketTypes.PUBLISH)
    properties.UserProperty = [("unit", "°C"), ("unit", "again")]
    properties.ContentType, properties.CorrelationData = "text/plain", b"\0\xff"
    properties.ResponseTopic, properties.PayloadFormatIndicator = "reply", 1
    started(gateway)
    sent = [(f"t/{qos}/{keep}", b"%d" % qos, qos, keep) for qos in (0, 1, 2) for keep in (0, 1)]
    sent += [("/é/", b"", 1, 0), ("picture", bytes(range(250)) * 20_000, 1, 0)]
    for topic, payload, qos, retain in sent:
        sensor.publish(topic, payload, qos, retain=bool(retain))
    for topic in "rich", "stock/1", "python/1":
        sensor.publish(topic, b"21", 2, retain=True, properties=properties)

    wait_for(lambda: len(reader.messages) == len(sent) + 1, "every message")
    found = {each.topic.removeprefix("%24a%2F%2B%23/"): each for each in reader.messages}
    properties.ResponseTopic = "%24a%2F%2B%23/reply"
    assert found.pop("rich").properties.json() == properties.json()
    assert {(topic, m.payload, m.qos, m.retain) for topic, m in found.items()} == set(sent)
    assert gateway.consumer(0).recv_multipart() == [b"stock/1", b"21"]
    with Consumer(gateway.keys["classes"][1]["egress"], framing="acknowledged") as consumer:
        assert consumer.receive(PATIENCE_SECONDS) == (b"python/1", b"21")


def test_a_message_is_taken_once_through_overlaps_restarts_and_edits(site, broker, tmp_path):
    local = broker()
    sensor = local.client()
    sensor.publish("a/kept", b"old", retain=True)
    sensor.flush()
    gateway = site(
        {"ingress": local.url, "topics": ["first/#"]},
        {"ingress": local.url, "topics": ["a/+", "+/b", "a/b", "gone/#"]},
        state_dir=str(tmp_path / ("long" * 40)),
    )
    first, second = started(gateway).consumer(0), gateway.consumer(1)
    for topic in "first/b", "a/b", "a/end":
        sensor.publish(topic)
    assert first.recv_multipart() == [b"first/b", b""]
    assert until_end(second) == [[b"a/kept", b"old"], [b"a/b", b""]]
    assert "class1 from mqtt://" in gateway.command("status").stdout

    gateway.keys["classes"][0]["topics"] += ["moved/#"]
    gateway.keys["classes"][1]["topics"].remove("gone/#")
    gateway.save()
    assert (
        "restart is needed to change classes['class0'].topics" in gateway.command("reload").stderr
    )
    assert gateway.stop() == 0
    for topic in "gone/1", "moved/b":  # queued under the old filters
        sensor.publish(topic)
    sensor.flush()
    started(gateway)
    for topic in "gone/2", "a/end":
        sensor.publish(topic)
    assert until_end(second) == [[b"moved/b", b""]]
    scrape = gateway.await_metric("mqtt_messages_total", 2, "class1")
    assert scrape("mqtt_messages_dropped_total", reason="unsubscribed") == 1


def test_a_full_class_holds_up_no_other_and_loses_nothing(site, broker):
    local = broker()
    flooded = {"ingress": local.url, "topics": ["flood"], "buffer_packets": 2, "when_full": "block"}
    gateway, sensor = (
        started(site(flooded, {"ingress": local.url, "topics": ["#"]})),
        local.client(),
    )
    for number in range(60):  # more than the bridge will hold
        sensor.publish("flood", bytes([number]) * 1_000_000)
    sensor.publish("alarm", b"fire")
    assert gateway.consumer(1).recv_multipart() == [b"alarm", b"fire"]
    assert gateway.await_metric("mqtt_messages_total", 30, "class0")("mqtt_messages_total") < 40
    consumer = gateway.consumer(0)
    assert [consumer.recv_multipart()[1][0] for _ in range(60)] == list(range(60))


@pytest.mark.parametrize("says_so", [True, False])
def test_a_broker_that_will_not_have_5_is_used_with_3_1_1(site, broker, says_so):
    local, central = broker(), broker(max_packet_size=1_000)
    sensor, reader = local.client(), central.client("#")
    sensor.publish("kept", b"old", retain=True)
    sensor.flush()
    with OldBroker(local.port, says_so) as near, OldBroker(central.port, says_so) as far:
        gateway = started(site({"ingress": near.url, "topics": ["#"], "egress": far.url}))
        assert [each["version"] for each in gateway.status()["mqtt"]["ends"]] == ["3.1.1"] * 2
        assert gateway.scrape()("mqtt_failures_total") == 0
        assert reader.await_topic("kept")[0].retain
        assert gateway.stop() == 0
        sensor.publish("away", qos=2)
        sensor.flush()
        started(gateway)
        reader.await_topic("away")
        for topic, size, qos in ("big", 2_000, 1), ("zero", 1, 0), ("big", 2_001, 0), ("end", 1, 1):
            sensor.publish(topic, bytes(size), qos)
        topics = [each.topic for each in reader.await_topic("end")]
        assert topics.count("kept") == 1 and set(topics) == {"kept", "away", "zero", "end"}
        gateway.await_metric("mqtt_messages_dropped_total", 2, reason="hung_up")
        assert "the broker hangs up each time on 'big'" in gateway.log


def test_what_cannot_be_published_is_named_counted_and_passed_over(site, broker):
    central = broker(
        acl="topic readwrite up/open/#\n", max_packet_size=1_000, retain_available="false"
    )
    keys = {"egress": central.url, "topic_prefix": "up/"}
    gateway = started(site(keys, keys | {"framing": "acknowledged"}))
    producer, reader = gateway.producer(), central.client("#")
    producer.send(b"one frame")
    for topic in b"", b"open/#", b"open/+/a", b"open/\0", b"open/\xff", b"shut":
        producer.send_multipart([topic, b""])
    producer.send_multipart([b"open/big", bytes(2_000)])
    producer.send_multipart([b"open/end", b"fine"])
    assert [(each.payload, each.qos) for each in reader.await_topic("up/open/end")] == [
        (b"fine", 1)
    ]

    with Producer(
        gateway.keys["classes"][1]["ingress"], framing="acknowledged", max_age_ms=60_000
    ) as python:
        python.send((b"open/tuple", b""))
        for metadata, topic in (
            (b"\4", b"shut"),
            (b"\2\x23\0\1", b"open/alias"),
            (b"\3", b"open/kept"),
        ):
            python._batch.append(Multipart.of([topic, b""], metadata))
        python.wait(PATIENCE_SECONDS)
    assert len(reader.await_topic("up/open/kept")) == 3
    gateway.await_metric("mqtt_messages_total", 3)
    ends = gateway.status()["mqtt"]["ends"]
    dropped = [{reason: count for reason, count in end["dropped"].items() if count} for end in ends]
    assert dropped[0] == {"malformed": 1, "bad_topic": 5, "refused": 1, "too_large": 1}
    assert (dropped[1], ends[1]["reduced"]) == ({"refused": 1, "malformed": 1}, 1)
    assert "the broker refused 'up/shut': Not authorized" in gateway.log


def test_tls_and_logins_are_checked_and_no_secret_is_shown(site, broker, tmp_path):
    certificate, key = certify(tmp_path / "client")
    local = broker(tls=True, passwords={"edge": SECRET}, clients_ca=certificate)
    (authority := tmp_path / "ca.crt").write_bytes(certify(tmp_path / "other")[0].read_bytes())
    (password := tmp_path / "password").write_text(f"not {SECRET}")
    files = {
        "password_file": password,
        "ca_file": authority,
        "cert_file": certificate,
        "key_file": key,
    }
    gateway = site(
        {"ingress": local.url, "topics": ["a/#"]},
        {"ingress": local.url.replace("localhost", "127.0.0.1"), "topics": ["b/#"]},
        mqtt={"username": "edge"} | {name: str(file) for name, file in files.items()},
    ).start()
    await_problem(gateway, "its certificate is not trusted: self")
    authority.write_bytes(local.ca_file.read_bytes())
    await_problem(gateway, "IP address mismatch", "the broker refused the login: Not authorized")
    assert gateway.scrape()("mqtt_failures_total", "class0", reason="login") > 0
    password.write_bytes(f"\ufeff{SECRET}\r\n".encode())
    wait_for(lambda: gateway.scrape()("mqtt_up", "class0"), "the login")
    local.client().publish("a/1", bytes(500_000))
    assert gateway.consumer().recv_multipart() == [b"a/1", bytes(500_000)]

    process = Path(f"/proc/{gateway.status()['mqtt']['pid']}")
    shown = [gateway.log, gateway.command("status").stdout, gateway.get("/metrics")]
    shown += [(process / "cmdline").read_text(), gateway.config.model_dump_json()]
    assert "DOWN: cannot connect" in shown[1]
    assert SECRET not in "".join(shown)
    assert "numba" not in (maps := (process / "maps").read_text()) and "onnx" not in maps


def test_a_refused_filter_is_named_and_the_others_go_on(site, broker, monkeypatch):
    monkeypatch.setenv("RUNTIME_DIRECTORY", folder := str(site().folder))
    local = broker()
    with OldBroker(local.port, refuses=b"shut/#") as old:
        gateway = site({"ingress": old.url, "topics": ["a/#", "shut/#"]}).start()
        await_problem(gateway, "the broker refused 'shut/#'")
        local.client().publish("a/1")
        assert gateway.consumer().recv_multipart() == [b"a/1", b""]
        assert gateway.scrape()("mqtt_failures_total", reason="subscription") > 0
        (socket,) = Path(folder).glob("csac-mqtt-*/*")
        assert [stat.S_IMODE(each.stat().st_mode) for each in (socket, socket.parent)] == [
            0o600,
            0o700,
        ]
        gateway.process.kill()
        wait_for(lambda: not socket.parent.exists(), "the bridge to clear up")


def test_an_edit_above_a_catch_all_does_not_repeat_the_backlog(site, broker):
    local = broker()
    gateway = site(*({"ingress": local.url, "topics": [each]} for each in ("a/b/#", "#")))
    assert started(gateway).stop() == 0
    sensor = local.client()
    for topic in "a/b/1", "a/c", "a/end":
        sensor.publish(topic)
    sensor.flush()
    gateway.keys["classes"][0]["topics"] = ["a/#"]
    gateway.save()
    assert until_end(started(gateway).consumer(1)) == [[b"a/c", b""]]
    assert gateway.consumer(0).recv_multipart() == [b"a/b/1", b""]
