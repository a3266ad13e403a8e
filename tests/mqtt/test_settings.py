"""Filters, prefixes and the keys for MQTT, with no broker."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt.client import topic_matches_sub

from gateway.config.topics import covers, is_topic, overlap, prefix_for
from gateway.errors import ConfigError
from gateway.ports.mqtt.client import Ending
from gateway.ports.mqtt.credentials import Credentials
from gateway.ports.mqtt.end import Versions
from gateway.ports.mqtt.planning import client_id
from tests.support.live import command

HERE, THERE = "mqtt://127.0.0.1:1883", "mqtt://127.0.0.1:1884"
TAKES = {"ingress": HERE, "topics": ["a/#"]}


def joined(levels, most):
    lengths = range(1, most + 1)
    return ["/".join(each) for n in lengths for each in itertools.product(levels, repeat=n)]


def test_filters_agree_with_pahos_matcher():
    topics, plain = joined(["a", "$b", "c"], 4), joined(["a", "$b", "+"], 2)
    filters = ["#", *plain, *(f"{each}/#" for each in plain)]
    matched = {each: {t for t in topics if topic_matches_sub(each, t)} for each in filters}
    for one, other in itertools.product(filters, repeat=2):
        assert {topic for topic in topics if covers(one, topic)} == matched[one]
        assert overlap(one, other) == bool(matched[one] & matched[other])
        assert not covers(one, other) or matched[one] >= matched[other]


NAMES = st.text("a/+#$%2F\0\uffffé", max_size=4)


@given(NAMES, NAMES)
def test_no_site_has_a_prefix_within_anothers(one, other):
    ours, theirs = prefix_for("{site}/", one), prefix_for("{site}/", other)
    assert is_topic(ours.encode()) and ours.count("/") == 1 and not ours.startswith("$")
    assert (ours == theirs) == (one == other)
    assert prefix_for("{site}", "%2F") != prefix_for("{site}", "/")


@pytest.mark.parametrize(
    ("classes", "complaint"),
    [
        ([{"ingress": HERE}], "needs its filters"),
        ([{"topics": ["a"]}], "topics go beside an ingress"),
        ([TAKES | {"topics": ["a/#/b"]}], "should be an MQTT filter"),
        ([TAKES | {"topics": "a/#"}], "write a list of filters"),
        ([TAKES | {"egress_framing": "batch"}], "a batch cannot hold"),
        ([TAKES | {"ingress": "mqtt://hub.example"}], "needs mqtts://, or else plaintext"),
        ([TAKES | {"ingress": "mqtts://me:hunter2@hub.example"}], "give the login in"),
        ([{"topic_prefix": "a/"}], "topic_prefix goes beside an egress"),
        ([{"egress": HERE, "topic_prefix": "{site}"}], "should end with /"),
        ([{"egress": HERE, "topic_prefix": "{name}/"}], "no field but"),
        ([TAKES | {"egress": "mqtt://LocalHost"}], "would loop"),
        ([TAKES | {"egress": "mqtt://[::1]:1883", "topic_prefix": "a/{site}/"}], "would loop"),
        ([TAKES | {"egress": THERE}, TAKES | {"ingress": THERE, "egress": HERE}], "would loop"),
    ],
)
def test_an_unsound_file_is_refused(site, classes, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        _ = site(*classes).config
    assert "hunter2" not in str(refusal.value)


def test_one_broker_can_be_both_ends_and_each_end_has_its_own_id(site):
    keys = TAKES | {"egress": HERE, "topic_prefix": "up/"}
    configs = [site(keys, keys).config for _ in range(2)]
    assert configs[0].classes[0].is_on_disk
    assert len({client_id(each, end) for each in configs for end in each.broker_ends}) == 8


@pytest.mark.parametrize("content", [b"", b"one\ntwo\n", b"\xe9t\xe9", "word".encode("utf-16")])
def test_a_file_that_is_not_a_password_is_refused(tmp_path, content):
    (tmp_path / "password").write_bytes(content)
    with pytest.raises(ConfigError, match=r"mqtt\.password_file: .*UTF-8"):
        Credentials("me", tmp_path / "password").password()


def test_a_new_broker_that_hangs_up_as_it_starts_is_not_taken_for_an_old_one():
    versions = Versions()
    versions.follow(Ending("", is_hang_up=True), was_accepted=False)
    assert (versions.is_5, versions.is_trial) == (False, True)
    versions.follow(Ending(""), was_accepted=True)
    assert versions.is_5


def test_init_writes_a_pair_that_passes_check_and_check_reads_the_files(tmp_path):
    assert command("init", "--mqtt", cwd=tmp_path).returncode == 0
    assert "already exists" in command("init", "--mqtt", cwd=tmp_path).stderr
    station, centre = (command("check", tmp_path / f"{end}.toml") for end in ("station", "centre"))
    assert "mqtt: alarms takes alarms/# from mqtt://127.0.0.1:1883" in station.stdout
    assert "sites: station\nmqtt: alarms publishes under sites/{site}/" in centre.stdout
    assert "warning" not in station.stdout + centre.stdout
    assert "does not publish to a broker" in command("loadgen", tmp_path / "station.toml").stderr
    with (tmp_path / "centre.toml").open("a") as file:
        file.write('[mqtt]\nusername = "me"\npassword_file = "absent"\n')
    assert "mqtt.password_file" in command("check", tmp_path / "centre.toml").stderr


def test_check_warns_a_centre_of_shared_topics_and_of_a_misplaced_metrics(tmp_path):
    assert command("init", "--mqtt", cwd=tmp_path).returncode == 0
    text = (centre := tmp_path / "centre.toml").read_text().replace("{site}", "north")
    centre.write_text(f'metrics = "127.0.0.1:9000"\n{text}')
    said = command("check", centre)
    assert said.returncode == 0 and "sites share the topics of alarms" in said.stdout
    assert "set uplink.metrics" in said.stdout
