"""Whom the carriers turn away, what they say of it, and what garbage does to them."""

import contextlib
import random
import socket
import ssl
import time
from datetime import UTC, datetime

import pytest
import zmq
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.config.addresses import HostPort
from gateway.ports import names
from gateway.ports.keys import Keys
from gateway.uplink.carriers import certificate, handshake, lobby, quic_engine, quic_link, tls
from gateway.uplink.carriers.frames import Frames, Type, frame
from gateway.uplink.carriers.interface import CONTROL, Problem
from gateway.uplink.carriers.problems import Failure
from tests.support.carriers import (
    NOISE,
    RECEIVER,
    SECOND,
    SITE,
    SITE_KEYS,
    STRANGER,
    both,
    carries,
    free_place,
    listing,
    send,
)


@both
@pytest.mark.parametrize(
    ("site", "keys", "keyed", "kind", "words"),
    [
        ("farm", Keys(*SITE, STRANGER[0]), True, "key", "server_key_file"),
        ("farm", Keys(SITE[0], STRANGER[1], RECEIVER[0]), True, "key", ""),
        ("farm", Keys(*STRANGER, RECEIVER[0]), True, "revoked", "clients_dir"),
        ("mill", SITE_KEYS, True, "name", "farm.key"),
        ("farm", None, True, "key", "the gateway has none"),
        ("farm", SITE_KEYS, False, "key", "the receiver has none"),
    ],
)
def test_both_ends_know_why_a_site_is_refused(world, scheme, site, keys, keyed, kind, words):
    world.listen((scheme, place := free_place()), keyed=keyed)
    dialler = world.dial(scheme, place, site, keys)
    world.until(lambda: world.refusals and dialler.problem.kind != "silence")
    assert world.refusals == [dialler.problem]
    assert dialler.problem.kind == kind
    assert words in dialler.problem.text
    assert not world.gateways + world.receivers


@both
def test_an_expelled_site_backs_off_and_returns_when_listed(world, scheme):
    gateway, receiver = world.connect(scheme)
    world.listener.expel(world.now)
    assert not receiver.closed
    world.keys = listing(other=STRANGER)
    world.listener.expel(world.now)
    world.run(100)
    assert [each.kind for each in gateway.closed + receiver.closed] == ["revoked"] * 2
    assert 4 <= len(world.refusals) <= 9
    world.keys = listing(farm=SITE)
    world.until(lambda: len(world.gateways) == 2, 31)


@both
def test_silence_is_named_and_its_end_is_soon_noticed(world, scheme):
    dialler = world.dial(scheme, place := free_place())
    world.run(80)
    assert dialler.problem.kind == "silence"
    assert "firewall" in dialler.problem.text
    world.listen((scheme, place))
    world.until(lambda: world.gateways, 4)


@both
def test_a_failed_look_up_is_named_and_each_address_is_tried(world, scheme, monkeypatch):
    def fails(place):
        raise OSError(0, "no such name")

    world.listen((scheme, place := free_place()))
    monkeypatch.setattr(names, "look_up", fails)
    monkeypatch.setattr(names, "_RETRY_SECONDS", 0)
    dialler = world.dial(scheme, HostPort("receiver.invalid", place.port))
    world.until(lambda: dialler.problem.kind == "lookup", 600)
    monkeypatch.setattr(names, "look_up", lambda _: [HostPort("127.0.0.3", place.port), place])
    world.until(lambda: world.gateways, 600)


def test_the_old_uplink_is_recognised_at_both_ends(world):
    with zmq.Context() as context, context.socket(zmq.ROUTER) as old:
        old.linger = 0
        port = old.bind_to_random_port("tcp://127.0.0.1")
        dialler = world.dial("tcp", HostPort("127.0.0.1", port))
        world.listen(("tcp", place := free_place()))
        old.connect(f"tcp://{place}")
        world.until(lambda: world.refusals and dialler.problem.kind == "protocol", 600)
    for problem in dialler.problem, world.refusals[0]:
        assert problem.kind == "protocol"
        assert "ZeroMQ" in problem.text


def test_another_service_over_quic_is_recognised_at_both_ends(world, monkeypatch):
    world.listen(("quic", place := free_place()))
    dialler = world.dial("quic", place)
    with monkeypatch.context() as patch:
        patch.setattr(quic_engine, "ALPN", "h3")
        dialler.attend(world.now)
    world.until(lambda: dialler.problem.kind == "protocol")
    assert [each.kind for each in world.refusals] == ["protocol"]


@both
def test_a_man_in_the_middle_gets_nowhere(world, scheme, monkeypatch):
    """He ends TLS with a certificate of his own, and passes the messages on untouched."""
    real = handshake.Doorkeeper(lambda: world.keys)
    real.start(certificate.Certificate().binding)
    receive = handshake.Handshake.receive
    monkeypatch.setattr(handshake.Doorkeeper, "receive", lambda _, *said: receive(real, *said))
    world.listen((scheme, place := free_place()), keyed=False)
    dialler = world.dial(scheme, place)
    world.until(lambda: dialler.problem is None or dialler.problem.kind == "key")
    assert not world.gateways
    assert not real.site


def test_a_copied_certificate_is_no_use_without_its_key(world):
    listener = world.listen(("quic", place := free_place()))
    listener._lobby.certificate.key = ec.generate_private_key(ec.SECP256R1())
    dialler = world.dial("quic", place)
    world.until(lambda: dialler.problem is None or dialler.problem.kind == "protocol")
    assert not world.gateways


def test_tcp_sends_its_token_only_to_the_receiver_that_it_knows(world, monkeypatch):
    listener = world.listen(("tcp", place := free_place()))
    server, other = listener._servers[0], tls.server_context(certificate.Certificate())
    enter = listener._lobby.enter

    def enter_and_change(*arguments):
        enter(*arguments)
        server._context = other

    monkeypatch.setattr(listener._lobby, "enter", enter_and_change)
    dialler = world.dial("tcp", place)
    world.until(lambda: dialler.problem is None or dialler.problem.kind == "key")
    assert not world.gateways


def test_neither_end_takes_a_guess_for_proof():
    visitor = handshake.Visitor("farm", 1, SITE_KEYS)
    doorkeeper = handshake.Doorkeeper(lambda: listing(farm=SITE))
    doorkeeper.start(b"certificate")
    frames = Frames()
    frames.feed(visitor.start(b"certificate"))
    frames.feed(doorkeeper.receive(*frames.next()))
    _, challenge = frames.next()
    assert visitor.believe(Problem("revoked", "says who?")).kind == "key"
    for end, kind, body in [
        (visitor, Type.WELCOME, bytes(32)),
        (visitor, Type.CHALLENGE, bytes(32) + challenge[32:]),
        (doorkeeper, Type.PROOF, bytes(32)),
    ]:
        with pytest.raises(Failure):
            end.receive(kind, body)


@both
def test_dates_do_not_matter(world, scheme, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: 5.0)
    monkeypatch.setattr(time, "time_ns", lambda: 5 * SECOND)
    monkeypatch.setattr("aioquic.tls.utcnow", lambda: datetime(1970, 1, 1, tzinfo=UTC))
    # OpenSSL reads the real date, so the certificate is put in its future too.
    monkeypatch.setattr(certificate, "datetime", lambda *_, **__: datetime(2200, 1, 1, tzinfo=UTC))
    carries(world, *world.connect(scheme))


def test_garbage_datagrams_harm_nobody(world):
    gateway, receiver = world.connect("quic", trip=0.01)
    chance, real = random.Random(2), [data for _, data in world.relay.outbound]
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        for _ in range(1500):
            data = bytearray(chance.choice([*real, chance.randbytes(1200)]))
            data[chance.randrange(30)] = chance.randrange(256)
            data = data[: chance.choice([0, 1, 9, 25, 1200, 1200, 1200])]
            stranger.sendto(data, (world.place.host, world.place.port))
            world.listener.attend(world.now)
    carries(world, gateway, receiver)
    assert len(world.receivers) == 1


@pytest.mark.parametrize(
    "said",
    [
        NOISE[:70_000],
        frame(Type.DATA, b"early"),
        frame(Type.MARK, bytes(8)),
        frame(Type.HELLO, b""),
        frame(Type.SEALED_HELLO, b"short"),
        frame(Type.PROOF, bytes(32)),
        frame(Type.JOIN, b"\x01" + bytes(32)),
    ],
    ids=range(7),
)
def test_garbage_inside_tls_ends_only_that_connection(world, said):
    gateway, receiver = world.connect("tcp")
    plain = socket.create_connection((world.place.host, world.place.port))
    plain.setblocking(False)
    with tls.client_context().wrap_socket(plain, do_handshake_on_connect=False) as stranger:

        def succeeds(step):
            with contextlib.suppress(ssl.SSLWantReadError):
                return step() in (None, b"")

        world.until(lambda: succeeds(stranger.do_handshake))
        stranger.sendall(said)
        world.until(lambda: succeeds(stranger.recv), 5)
    carries(world, gateway, receiver)
    assert len(world.receivers) == 1


def test_garbage_inside_quic_ends_only_that_connection(world):
    gateway, receiver = world.connect("quic")
    chance = random.Random(3)
    for kind in range(0x32):
        dialler = world.dial("quic", world.place)
        world.until(lambda dialler=dialler: not dialler.problem)
        sender = world.gateways[-1]
        junk = bytes([kind, *chance.choices([0, 0, 1, 2, 4, 6, 63, 200], k=30)])
        sender.connection.engine.outbox.fill = fills_with(junk, sender.connection.engine.outbox)
        send(world, sender, 1, b"x")
        world.run(0.001)
        world.remove(dialler)
    carries(world, gateway, receiver)
    assert any(each.closed[0].kind == "protocol" for each in world.receivers[1:])


def fills_with(junk, outbox):
    return lambda room: (outbox.ready.clear() or junk, [])


def test_control_held_behind_a_gap_is_bounded(world, monkeypatch):
    monkeypatch.setattr(quic_link, "MAX_HELD_BYTES", 20_000)
    gateway, receiver = world.connect("quic", trip=0.1)
    world.run(1)
    for world.relay.loss in (1, 0):
        send(world, gateway, CONTROL, NOISE[: 10 if world.relay.loss else 19_900])
        world.run(0.001)
    world.until(lambda: receiver.closed)
    assert "behind a gap" in receiver.closed[0].text


def test_half_open_connections_are_bounded_in_number_and_time(world, monkeypatch):
    monkeypatch.setattr(lobby, "MAX_WAITING", 8)
    waiting = world.listen(("tcp", place := free_place()))._lobby.waiting
    with contextlib.ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(socket.create_connection((place.host, place.port)))
        world.run(1)
        assert len(waiting) == 8
        world.dial("tcp", place)
        world.until(lambda: world.gateways)
        world.until(lambda: not waiting, 61)
