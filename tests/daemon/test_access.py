"""CURVE on endpoints beyond loopback. They listen on every address, and are reached on loopback."""

import socket
import stat

import pytest
import zmq
from zmq.auth import load_certificate

from gateway.ports.keys import Keys, write_pair
from tests.support.live import command, free_port, wait_for


def credentials(gateway, name, server="gateway"):
    public, secret = load_certificate(gateway.folder / f"{name}.key_secret")
    server_key = load_certificate(gateway.folder / f"{server}.key")[0]
    return {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server_key}


def allow(gateway, name):
    (gateway.folder / "clients" / f"{name}.key").symlink_to(gateway.folder / f"{name}.key")


@pytest.fixture
def guarded(site):
    exposed = {key: f"tcp://0.0.0.0:{free_port()}" for key in ("ingress", "egress")}
    gateway = site(
        exposed, curve={"secret_key_file": "gateway.key_secret", "clients_dir": "clients"}
    )
    (gateway.folder / "clients").mkdir()
    for name in "gateway", "pump", "valve", "stranger":
        write_pair(gateway.folder / name)
    allow(gateway, "pump")
    return gateway


def test_only_listed_clients_can_send_or_receive(guarded):
    guarded.start()
    outsiders = [{}, credentials(guarded, "stranger")]
    spies = [guarded.consumer(**keys) for keys in outsiders]
    for keys in outsiders:
        guarded.producer(**keys).send(b"forged")
    for endpoint in ("ingress", "egress"):
        guarded.await_metric(
            "handshake_failures_total", 2, endpoint=guarded.keys["classes"][0][endpoint]
        )
    guarded.producer(**credentials(guarded, "pump")).send(b"real")
    guarded.await_metric("queue_packets", 1)
    assert guarded.consumer(**credentials(guarded, "pump")).recv() == b"real"
    assert guarded.scrape()("packets_received_total") == 1
    assert not any(spy.poll(0) for spy in spies)


def test_reload_admits_a_new_client_and_cuts_off_only_a_removed_one(guarded):
    guarded.start()
    port = int(guarded.keys["classes"][0]["egress"].rpartition(":")[2])
    socket.create_connection(("127.0.0.1", port)).close()  # a probe, which shows no key
    guarded.await_metric("handshake_failures_total", 1)
    pump = guarded.consumer(**credentials(guarded, "pump"))
    guarded.producer(**credentials(guarded, "pump")).send(b"first")
    assert pump.recv() == b"first"
    allow(guarded, "valve")
    guarded.reload()
    producer = guarded.producer(**credentials(guarded, "valve"))
    valve = guarded.consumer(**credentials(guarded, "valve"))
    wait_for(lambda: producer.send(b"hello") or valve.poll(50))

    (guarded.folder / "clients/pump.key").unlink()
    guarded.reload()
    guarded.await_metric("handshake_failures_total", 3)  # both came back, and were turned away
    for number in range(20):
        producer.send(b"%d" % number)
    got = []
    while len(got) < 20:
        got += [each for each in [valve.recv()] if each != b"hello"]
    assert got == [b"%d" % number for number in range(20)]
    assert guarded.await_metric("disconnects_total", 5)("peers") == 2


def test_loadgen_uses_the_gateways_own_key_if_that_is_listed(guarded):
    guarded.keys["classes"][0]["traffic"] = {"model": "periodic", "rate_pps": 1_000}
    guarded.save()
    assert "own public key is in clients_dir" in guarded.command("loadgen").stderr
    allow(guarded, "gateway")
    assert guarded.start().command("loadgen", "--seconds", "0.1").returncode == 0
    assert guarded.await_metric("packets_received_total", 100)("queue_packets") == 100


def test_a_server_with_no_handler_admits_nobody():
    with (
        zmq.Context() as context,
        context.socket(zmq.PULL) as pull,
        context.socket(zmq.PUSH) as push,
    ):
        server = Keys(*zmq.curve_keypair())
        server.serve(pull, b"0")
        Keys(*zmq.curve_keypair()).visit(push, server.public)
        push.linger = 0
        with push.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
            push.connect(f"tcp://127.0.0.1:{pull.bind_to_random_port('tcp://127.0.0.1')}")
            push.send(b"forged")
            assert monitor.poll(60_000)
            push.disable_monitor()
        assert not pull.poll(0)


@pytest.mark.parametrize(
    "endpoint", ["tcp://*:5560", "tcp://192.0.2.1:5560", ">tcp://plant.example:1"]
)
def test_an_exposed_endpoint_needs_keys_or_plaintext(site, endpoint):
    refused = site({"ingress": endpoint}).command("check")
    assert refused.returncode == 2
    assert "needs [curve]" in refused.stderr
    assert "no encryption" in site({"ingress": endpoint}, plaintext=True).command("check").stdout


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("secret_key_file", "gateway.key", "only a public key"),
        ("secret_key_file", "site.toml", "not a key file"),
        ("clients_dir", "nowhere", "No such file"),
    ],
)
def test_bad_keys_stop_it_from_starting(guarded, key, value, cause):
    guarded.keys["curve"][key] = value
    guarded.save()
    result = guarded.command("run")
    assert result.returncode == 2
    assert f"curve.{key}" in result.stderr
    assert cause in result.stderr


def test_keygen_keeps_the_secret_private_and_overwrites_nothing(tmp_path):
    assert command("keygen", "pump", cwd=tmp_path, umask=0).returncode == 0
    secret = tmp_path / "pump.key_secret"
    before = secret.read_text()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert command("keygen", "pump", cwd=tmp_path).returncode == 1
    assert secret.read_text() == before
