"""Whom a real receiver admits, and what both ends say of those that it does not."""

import resource
import shutil
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
import tomli_w
import zmq
from zmq.auth import load_certificate

from gateway.ports.keys import write_pair
from tests.support.far_end import FarEnd, uplink
from tests.support.live import command, free_port, wait_for

CLASSES = {"name": "alarm"}, {"name": "bulk"}


def with_keys(folder, **more):
    for each in "sites", "consumers":
        (folder / each).mkdir()
    for name in "far", "sites/edge", "sites/north", "consumers/screen", "stranger":
        write_pair(folder / name)
    return {"curve": {"secret_key_file": "far.key_secret", "clients_dir": "sites", **more}}


@pytest.fixture
def hub(site):
    """A receiver on both carriers, from a file of its own, and a way to make gateways for it."""
    home, port = site(*CLASSES, uplink=uplink(site_frame=True)), free_port()
    own = {key: home.keys["uplink"][key] for key in ("metrics", "site_frame")}
    own["listen"] = [f"{scheme}://127.0.0.1:{port}" for scheme in ("quic", "tcp")]
    classes = [{key: each[key] for key in ("name", "egress")} for each in home.keys["classes"]]
    table = {"uplink": own, "classes": classes} | with_keys(home.folder)
    (file := home.folder / "far.toml").write_text(tomli_w.dumps(table))

    def gateway(scheme, name="edge", key=None, server="far", classes=CLASSES):
        secret = home.folder / f"{key or 'sites/' + name}.key_secret"
        curve = {"secret_key_file": str(secret), "server_key_file": f"{home.folder}/{server}.key"}
        keys = {"endpoint": f"{scheme}://127.0.0.1:{port}", "site": name}
        return site(*classes, uplink=keys, curve=curve).start()

    return home, FarEnd(home, file), gateway


def problem(gateway, kind):
    found = lambda: gateway.status()["uplink"]  # noqa: E731
    return wait_for(lambda: (now := found())["problem_kind"] == kind and now["problem"], kind)


def test_it_serves_both_carriers_at_once_with_classes_matched_by_name(hub):
    home, far_end, gateway = hub
    odd = 'site "1"\\'
    shutil.copy(home.folder / "stranger.key", home.folder / "sites" / f"{odd}.key")
    far_end.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "3 keys" in far_end.log)
    consumer = home.consumer(1)
    gateway("quic", odd, "stranger").producer(1).send(b"one")
    gateway("tcp", classes=CLASSES[::-1]).producer(0).send_multipart([b"two", b"!"])
    found = sorted(consumer.recv_multipart() for _ in range(2))
    assert found == [[b"edge", b"two", b"!"], [odd.encode(), b"one"]]
    assert far_end.scrape()("receiver_last_seen_timestamp_seconds", site=odd) > 1.7e9
    assert "a receiver's file" in command("run", home.folder / "far.toml").stderr
    assert "a receiver on quic://" in command("check", home.folder / "far.toml").stdout


@pytest.mark.parametrize("scheme", ["quic", "tcp"])
@pytest.mark.parametrize(
    ("keys", "kind", "reason", "words"),
    [
        ({"server": "stranger"}, "key", "key", "server_key_file"),
        ({"key": "sites/north"}, "name", "name", "lists as north.key"),
        ({"classes": [{"name": "video"}]}, "refused", "class", "no class 'video'"),
    ],
)
def test_refusals_are_explained_at_both_ends(hub, scheme, keys, kind, reason, words):
    home, far_end, gateway = hub
    consumer, refused = home.consumer(), gateway(scheme, **keys)
    refused.producer().send(b"never")
    assert words in problem(refused, kind)
    assert refused.scrape()("uplink_refusals_total")
    assert far_end.scrape()("receiver_refusals_total", reason=reason)
    wait_for(lambda: words in far_end.log and words in refused.log)
    assert not consumer.poll(0)


@pytest.mark.parametrize("scheme", ["quic", "tcp"])
def test_a_site_whose_key_is_removed_is_cut_off_and_told_so(hub, scheme):
    home, far_end, gateway = hub
    consumer, edge = home.consumer(), gateway(scheme)
    edge.producer().send(b"secret")
    assert consumer.recv_multipart() == [b"edge", b"secret"]
    (home.folder / "sites/edge.key").unlink()
    far_end.process.send_signal(signal.SIGHUP)
    assert "clients_dir" in problem(edge, "revoked")
    wait_for(lambda: far_end.scrape()("receiver_refusals_total", reason="revoked"))
    assert not far_end.scrape()("receiver_connected")


def test_a_sites_key_cannot_read_an_exposed_egress(site):
    gateway = site({"egress": f"tcp://0.0.0.0:{free_port()}"}, uplink=uplink())
    gateway.keys |= with_keys(gateway.folder)
    gateway.save()
    assert "consumers_dir" in command("receive", gateway.file).stderr
    gateway.keys["curve"]["consumers_dir"] = "consumers"
    gateway.save()

    def consumer(name):
        public, secret = load_certificate(gateway.folder / f"{name}.key_secret")
        server = load_certificate(gateway.folder / "far.key")[0]
        return gateway.consumer(
            curve_publickey=public, curve_secretkey=secret, curve_serverkey=server
        )

    far_end, spy = FarEnd(gateway), consumer("sites/north")
    wait_for(lambda: far_end.scrape()("handshake_failures_total"))
    screen, producer = consumer("consumers/screen"), gateway.start().producer()
    for number in range(10):
        producer.send(b"%d" % number)
    assert [int(screen.recv()) for _ in range(10)] == list(range(10))
    assert not spy.poll(0)


@pytest.mark.parametrize(("name", "key"), [("run", "endpoint"), ("receive", "listen")])
def test_beyond_loopback_it_needs_keys(site, name, key):
    gateway = site(plaintext=True, uplink=uplink(**{key: "quic://192.0.2.1:5590"}))
    result = command("check" if name == "run" else name, gateway.file)
    assert (result.returncode, f"uplink.{key}" in result.stderr) == (2, True)
    assert "plaintext = true under [uplink]" in result.stderr


def test_a_consumer_that_binds_its_path_by_another_name_is_served(site):
    gateway = site({"egress": ">ipc://out"}, uplink=uplink())
    (gateway.folder / "alias").symlink_to(gateway.folder)
    consumer = gateway.client(zmq.PULL, f">ipc://{gateway.folder}/alias/out", {})
    FarEnd(gateway)
    gateway.start().producer().send(b"here")
    assert consumer.recv() == b"here"


def test_a_crowd_at_the_uplink_leaves_descriptors_for_consumers(site):
    gateway = site(uplink=uplink())
    far_end, port = FarEnd(gateway), int(gateway.keys["uplink"]["endpoint"].rpartition(":")[2])
    resource.prlimit(far_end.process.pid, resource.RLIMIT_NOFILE, (128, 128))
    with ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", port)))
        wait_for(lambda: "raise the limit on open files" in far_end.log)
        consumer = gateway.consumer()
        wait_for(lambda: far_end.scrape()("peers"))
    gateway.start().producer().send(b"here")
    assert consumer.recv() == b"here"


def test_each_class_holds_its_own_tcp_connection_open(site):
    gateway = site({}, {}, uplink=uplink(keepalive_s=7))
    FarEnd(gateway)
    gateway.start().await_metric("uplink_connected", 1)
    port = f":{int(gateway.keys['uplink']['endpoint'].rpartition(':')[2]):04X}"

    def probed():  # the kernel's timer 2 is keepalive
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return sum(row[2].endswith(port) and row[5].startswith("02") for row in rows)

    wait_for(lambda: probed() == 2)
