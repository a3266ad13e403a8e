"""Who the receiver admits, and what it makes of anything that a peer may send."""

import contextlib
import json
import signal
import struct

import numpy as np
import pytest
import tomli_w
import zmq
from hypothesis import given, settings
from hypothesis import strategies as st
from zmq.auth import load_certificate

from gateway.ports.keys import write_pair
from gateway.uplink import protocol
from gateway.uplink.protocol import Ack, Hello, Packets, Piece, Refusal
from gateway.uplink.stream import decode, encode
from tests.support.far_end import FarEnd, uplink
from tests.support.live import command, free_port, unpack, wait_for


def framed(*frames):
    more = [1 << 31] * (len(frames) - 1) + [0]
    parts = [struct.pack("<I", len(f) | flag) + f for f, flag in zip(frames, more, strict=True)]
    return memoryview(b"".join(parts))


class Peer:
    """A gateway played by hand."""

    def __init__(self, gateway, **options):
        self.socket = gateway.client(zmq.DEALER, gateway.keys["uplink"]["endpoint"], options)

    def say(self, message):
        self.socket.send(message if isinstance(message, bytes) else message.encode())
        while (answer := protocol.parse(memoryview(self.socket.recv()))) == protocol.PROMPT:
            pass
        return answer

    def hello(self, site="edge", classes=("alarm",), session="first"):
        return self.say(Hello(site=site, session=session, classes=list(classes)))


@pytest.fixture
def far(site):
    """Starts a receiver from a file that has only what it needs."""

    def make(curve=None, framing="plain", **keys):
        gateway = site({"name": "alarm"}, {"name": "bulk"}, uplink=uplink(**keys))
        own = dict(gateway.keys["uplink"])
        own["listen"] = own.pop("endpoint")
        classes = [
            {"name": each["name"], "egress": each["egress"], "egress_framing": framing}
            for each in gateway.keys["classes"]
        ]
        table = {"uplink": own, "classes": classes} | (curve(gateway.folder) if curve else {})
        (file := gateway.folder / "far.toml").write_text(tomli_w.dumps(table))
        return gateway, FarEnd(gateway, file)

    return make


def test_fifty_sites_at_once_with_their_classes_matched_by_name(far):
    gateway, far_end = far(site_frame=True)
    consumer = gateway.consumer(1)
    peers = {f'site "{number}"\\': Peer(gateway) for number in range(50)}
    for name, peer in peers.items():
        peer.hello(name, ["bulk", "alarm"])
        peer.socket.send(Packets(0, 1, framed(name.encode(), b"!")).encode())
    found = sorted(consumer.recv_multipart() for _ in peers)
    assert found == sorted([name.encode(), name.encode(), b"!"] for name in peers)
    scrape = far_end.scrape()
    assert all(scrape("receiver_last_seen_timestamp_seconds", site=name) for name in peers)
    assert "a receiver's file" in command("run", gateway.folder / "far.toml").stderr
    assert "a receiver on" in command("check", gateway.folder / "far.toml").stdout


def test_refusals_are_explained_to_the_gateway_logged_and_counted(far):
    gateway, far_end = far()
    first = Peer(gateway)
    assert isinstance(first.hello(), Ack)
    assert "its own uplink.site" in Peer(gateway).hello(session="second").text
    assert "no class 'video'" in Peer(gateway).hello("other", ["alarm", "video"]).text
    assert "protocol 2" in Peer(gateway).say(b"H" + json.dumps({"protocol": 2}).encode()).text
    assert "do not add up" in first.say(Packets(0, 1, framed(b"abc")[:-1])).text
    scrape = far_end.scrape()
    for reason in "duplicate", "class", "protocol", "malformed":
        assert scrape("receiver_refusals_total", reason=reason) == 1
    wait_for(lambda: far_end.log.count("refused a gateway") == 4)

    gateway.keys["classes"][1]["name"] = "video"
    gateway.save()
    gateway.start().await_metric("uplink_refusals_total", 1)
    assert "no class 'video'" in gateway.status()["uplink"]["problem"]


def test_a_repeat_is_ignored_and_what_cannot_be_delivered_is_counted(far):
    gateway, far_end = far(framing="batch")
    consumer, peer, whole = gateway.consumer(), Peer(gateway), framed(b"pieces")
    peer.hello()
    for message in [
        Packets(0, 1, memoryview(b"".join([framed(b"a", b"b"), framed(b"one")]))),
        Packets(0, 1, framed(b"repeat")),
        Piece(0, 2, 4, len(whole), whole[4:]),
        Piece(0, 3, 0, len(whole), whole[:7]),
        Piece(0, 4, 7, len(whole), whole[7:]),
    ]:
        peer.socket.send(message.encode())
    assert [unpack(consumer.recv()) for _ in range(2)] == [[b"one"], [b"pieces"]]
    for reason in "malformed", "incomplete":
        assert far_end.scrape()("receiver_packets_dropped_total", reason=reason) == 1
    assert Peer(gateway).hello().serial == 4


def test_a_sites_name_is_tied_to_its_key_until_that_is_removed(far):
    def curve(folder):
        (folder / "sites").mkdir()
        for name in "far", "sites/edge", "sites/north":
            write_pair(folder / name)
        return {"curve": {"secret_key_file": "far.key_secret", "clients_dir": "sites"}}

    gateway, far_end = far(curve)
    public, secret = load_certificate(gateway.folder / "sites/north.key_secret")
    server = load_certificate(gateway.folder / "far.key")[0]
    north = Peer(gateway, curve_publickey=public, curve_secretkey=secret, curve_serverkey=server)
    assert "edge.key" in north.hello("edge").text
    assert isinstance(north.hello("north"), Ack)

    gateway.keys["curve"] = {
        "secret_key_file": "sites/edge.key_secret",
        "server_key_file": "far.key",
    }
    gateway.save()
    consumer = gateway.start().consumer()
    gateway.producer().send(b"secret")
    assert consumer.recv() == b"secret"
    (gateway.folder / "sites/edge.key").unlink()
    far_end.process.send_signal(signal.SIGHUP)
    wait_for(lambda: far_end.scrape()("handshake_failures_total"))


def with_keys(folder, **more):
    for each in "sites", "consumers":
        (folder / each).mkdir()
    for name in "far", "sites/edge", "sites/north", "consumers/screen":
        write_pair(folder / name)
    return {"curve": {"secret_key_file": "far.key_secret", "clients_dir": "sites", **more}}


def credentials(gateway, name):
    public, secret = load_certificate(gateway.folder / f"{name}.key_secret")
    server = load_certificate(gateway.folder / "far.key")[0]
    return {"curve_publickey": public, "curve_secretkey": secret, "curve_serverkey": server}


def test_a_site_cannot_send_as_another_by_taking_its_place(far):
    gateway, far_end = far(with_keys, site_frame=True)
    consumer = gateway.consumer()
    edge = Peer(gateway, routing_id=b"same", **credentials(gateway, "sites/edge"))
    edge.hello("edge")
    edge.socket.close()
    wait_for(lambda: far_end.scrape()("disconnects_total"))
    north = Peer(gateway, routing_id=b"same", **credentials(gateway, "sites/north"))
    north.socket.send(Packets(0, 1 << 60, framed(b"forged")).encode())
    north.hello("north")
    north.socket.send(Packets(0, 1, framed(b"its own")).encode())
    assert consumer.recv_multipart() == [b"north", b"its own"]


def test_a_sites_key_cannot_read_an_exposed_egress(site):
    gateway = site({"egress": f"tcp://0.0.0.0:{free_port()}"}, uplink=uplink())
    gateway.keys |= with_keys(gateway.folder)
    gateway.save()
    assert "consumers_dir" in command("receive", gateway.file).stderr
    gateway.keys["curve"]["consumers_dir"] = "consumers"
    gateway.save()
    far_end = FarEnd(gateway)
    spy = gateway.consumer(**credentials(gateway, "sites/north"))
    wait_for(lambda: far_end.scrape()("handshake_failures_total"))
    screen = gateway.consumer(**credentials(gateway, "consumers/screen"))
    producer = gateway.start().producer()
    for number in range(10):
        producer.send(b"%d" % number)
    assert [int(screen.recv()) for _ in range(10)] == list(range(10))
    assert not spy.poll(0)


@pytest.mark.parametrize(("name", "key"), [("run", "endpoint"), ("receive", "listen")])
def test_beyond_loopback_it_needs_keys(site, name, key):
    gateway = site(plaintext=True, uplink=uplink(**{key: "tcp://192.0.2.1:5590"}))
    result = command("check" if name == "run" else name, gateway.file)
    assert (result.returncode, f"uplink.{key}" in result.stderr) == (2, True)
    assert "plaintext = true under [uplink]" in result.stderr


def test_the_receiver_survives_mangled_messages(far):
    gateway, far_end = far()
    rng, consumer, peer = np.random.default_rng(0), gateway.consumer(rcvhwm=0), Peer(gateway)
    hello = Hello(site="edge", session="s", classes=["alarm"]).encode()
    for serial in range(3_000):
        valid = [Packets(0, serial, framed(b"ab", b"c")), Piece(0, serial, 0, 9, framed(b"12345"))]
        frame = np.frombuffer([hello, *(m.encode() for m in valid)][serial % 3], np.uint8).copy()
        frame[rng.integers(len(frame))] = rng.integers(256)
        peer.socket.send(hello)
        peer.socket.send_multipart([frame[: rng.integers(len(frame) * 2)]] * rng.choice([1, 1, 2]))
    honest = Peer(gateway)
    honest.hello("honest")
    honest.socket.send(Packets(0, 1, framed(b"still here")).encode())
    while consumer.recv_multipart() != [b"still here"]:
        pass
    wait_for(lambda: far_end.scrape()("receiver_refusals_total") > 1_000)


@settings(derandomize=True, max_examples=1_000, deadline=None)
@given(st.sampled_from([b"", *(bytes([each]) for each in b"DPAHRB?")]), st.binary(max_size=40))
def test_any_frame_is_parsed_or_refused(kind, rest):
    with contextlib.suppress(Refusal):
        message = protocol.parse(memoryview(kind + rest))
        if isinstance(message, Packets | Piece | Ack):
            assert message.encode() == kind + rest


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.lists(st.binary(max_size=5), min_size=1, max_size=3), min_size=1), st.data())
def test_sifting_keeps_exactly_the_whole_packets_with_few_enough_frames(packets, data):
    content = b"".join(framed(*each) for each in packets)
    array = np.frombuffer(bytearray(content), np.uint8)
    found, end = decode(array, 2)
    assert end == len(content)
    assert found.records["size"].tolist() == [len(b"".join(each)) for each in packets]
    kept = found._replace(records=found.records[found.records["frames"] >= 0])
    assert encode(kept) == b"".join(framed(*each) for each in packets if len(each) <= 2)
    cut = data.draw(st.integers(1, len(framed(*packets[-1])) - 1))
    assert len(decode(array[:-cut], 2)[0].records) == len(packets) - 1
