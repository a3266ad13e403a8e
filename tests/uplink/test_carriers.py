"""The QUIC and TCP carriers, over real sockets on loopback."""

import contextlib
import errno
import os
import random
import socket
import ssl
import time
from datetime import UTC, datetime

import pytest
import zmq
from cryptography.hazmat.primitives.asymmetric import ec

from gateway.config.addresses import HostPort
from gateway.errors import GatewayError
from gateway.ports import names
from gateway.ports.keys import Keys
from gateway.uplink.carriers import certificate, handshake, lobby, quic_engine, quic_link, tls
from gateway.uplink.carriers.frames import Frames, Type, frame
from gateway.uplink.carriers.interface import CONTROL, Problem
from gateway.uplink.carriers.link import Link
from gateway.uplink.carriers.problems import Failure
from gateway.uplink.carriers.reactor import Reactor
from tests.support.carriers import (
    RECEIVER,
    SECOND,
    SITE,
    SITE_KEYS,
    STRANGER,
    World,
    free_place,
    listing,
)

both = pytest.mark.parametrize("scheme", ["quic", "tcp"])
NOISE = random.Random(0).randbytes(400_000)


@pytest.fixture
def world():
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    made = World()
    yield made
    for part in made.parts:
        part.close()
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208


def send(world, session, channel, data):
    session.connection.write(channel, data)
    return session.connection.flush(world.now)


def carries(world, gateway, receiver):
    before = receiver.stream(1)
    send(world, gateway, 1, b"alarm")
    world.until(lambda: receiver.stream(1) == before + b"alarm")


@pytest.mark.parametrize("kind", ["quic", "tcp", "ipc"])
@pytest.mark.parametrize("keyed", [True, False])
def test_every_channel_and_notes_are_carried(world, tmp_path, kind, keyed):
    scheme, place = ("tcp", tmp_path / "s") if kind == "ipc" else (kind, free_place())
    world.listen((scheme, place), keyed=keyed)
    dialler = world.dial(scheme, place, keys=SITE_KEYS if keyed else None)
    world.until(lambda: world.gateways)
    (gateway,), (receiver,) = world.gateways, world.receivers
    assert (dialler.problem, receiver.connection.site) == (None, "farm")
    note = NOISE[: gateway.connection.max_note_bytes]
    for session in gateway, receiver:
        session.connection.post(note)
        send(world, session, CONTROL, NOISE[:70_000])
    send(world, gateway, 2, NOISE)
    send(world, gateway, 1, b"alarm")
    world.until(lambda: receiver.stream(2) == NOISE and receiver.stream(1) == b"alarm")
    world.until(lambda: gateway.stream(CONTROL) == receiver.stream(CONTROL) == NOISE[:70_000])
    assert gateway.notes == receiver.notes == [note]
    with pytest.raises(ValueError, match="note"):
        gateway.connection.post(note + b"!")


@both
def test_the_ends_agree_on_marks_and_bytes(world, scheme):
    gateway, receiver = world.connect(scheme)
    marks, arrivals = [], []
    for _ in range(3):
        world.run(0.1)
        marks += send(world, gateway, 1, NOISE[:20_000])
        world.run(0.001)
        arrivals.append((marks[-1], receiver.connection.latest()))
    assert [mark for mark, _ in marks] == list(range(marks[0][0], marks[-1][0] + 1))
    assert all(mark == each.mark == each.marks_received for (mark, _), each in arrivals)
    ((_, first), early), ((_, last), late) = arrivals[1:]
    assert 20_000 < last - first < 22_000
    assert late.ip_bytes_received - early.ip_bytes_received == pytest.approx(last - first, abs=60)


def test_tcp_marks_every_burst_at_once(world):
    gateway, _ = world.connect("tcp")
    now_ns = time.monotonic_ns()
    for _ in range(3):
        gateway.connection.write(1, NOISE[:300])
        assert len(gateway.connection.flush(now_ns)) == 1


def test_tcp_leaves_out_marks_to_tell_of_resent_segments(world):
    gateway, receiver = world.connect("tcp")
    gateway.connection._pipes[1].resent_segments = 4
    marks = [mark for _ in range(5) for mark, _ in send(world, gateway, 1, NOISE[:1_000])]
    world.run(0.1)
    latest = receiver.connection.latest()
    assert marks == list(range(1, 8))
    assert (latest.mark, latest.marks_received) == (7, 5)


def test_quic_delivers_everything_over_a_bad_path(world):
    gateway, receiver = world.connect("quic", trip=0.1, loss=0.3, jitter=0.02, copies=0.2)
    for start in range(0, len(NOISE), 1000):
        send(world, gateway, 1, NOISE[start : start + 1000])
        send(world, receiver, CONTROL, NOISE[start // 100 : start // 100 + 10])
    world.until(lambda: receiver.stream(1) == NOISE and gateway.stream(0) == NOISE[:4000], 120)
    assert receiver.pieces[1] != sorted(receiver.pieces[1])
    assert gateway.pieces[CONTROL] == sorted(gateway.pieces[CONTROL])
    assert not gateway.closed + receiver.closed


def test_a_lost_datagram_holds_up_nothing_and_a_repeated_one_counts_once(world):
    gateway, receiver = world.connect("quic", trip=0.1)
    world.run(1)
    world.relay.loss = 1
    send(world, gateway, 1, b"lost")
    world.run(0.001)
    world.relay.loss, world.relay.copies = 0, 1
    send(world, gateway, 1, b"next")
    world.until(lambda: receiver.stream(1))
    assert receiver.pieces[1][0] == (4, b"next")
    latest = receiver.connection.latest()
    assert latest.mark - latest.marks_received == 1


def test_quic_holds_nothing_back_and_an_outage_raises_no_storm(world):
    gateway, receiver = world.connect("quic", trip=0.05)
    world.run(1)
    world.relay.loss = 1
    sent = 0
    for start in range(0, len(NOISE), 40_000):
        sent += len(send(world, gateway, 1, NOISE[start : start + 40_000]))
        world.run(0.001)
    assert sent > len(NOISE) / 1200
    world.run(20)
    assert len(gateway.connection.flush(world.now)) < 50
    world.relay.loss, world.relay.outbound = 0, []
    world.until(lambda: not gateway.connection.has_room(1), 2)
    assert gateway.connection.has_room(2)
    world.until(lambda: receiver.stream(1) == NOISE)
    first = next(when for when, data in world.relay.outbound[4:] if len(data) > 1000)
    assert sum(when < first + SECOND // 25 for when, _ in world.relay.outbound) < 40
    assert max(len(data) for _, data in world.relay.outbound) == 1200


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("path", [{"trip": 4}, {"bits": 9600}, {"trip": 4, "bits": 9600}])
def test_quic_connects_over_long_slow_and_lossy_paths(world, path, seed):
    gateway, receiver = world.connect("quic", loss=0.1, seed=seed, **path)
    assert gateway.connection.handshake_ns >= path.get("trip", 0) * SECOND
    assert not world.refusals
    carries(world, gateway, receiver)


def test_tcp_connects_when_each_answer_takes_seconds(world):
    listener = world.listen(("tcp", place := free_place()))
    dialler = world.dial("tcp", place)
    for end in [dialler, listener] * 6:
        world.parts = [end]
        world.run(0.5)
        world.now += 2 * SECOND
    world.parts = [dialler, listener]
    assert (len(world.gateways), len(world.receivers)) == (1, 1)
    assert world.gateways[0].connection.handshake_ns >= 4 * SECOND


def test_a_changed_port_is_survived(world):
    gateway, receiver = world.connect("quic", trip=0.05)
    for turn in range(1, 12):
        port = world.relay.change_port()
        carries(world, gateway, receiver)
        send(world, receiver, CONTROL, b"x")
        world.until(lambda turn=turn: len(gateway.stream(CONTROL)) == turn)
        assert receiver.connection.peer == f"127.0.0.1:{port}"
    assert len(world.receivers) == 1


def test_quic_outlasts_an_hour_of_quiet_and_changes_of_key(world, monkeypatch):
    monkeypatch.setattr(quic_engine, "_PACKETS_PER_KEY", 20)
    gateway, receiver = world.connect("quic")
    world.run(1)
    world.now += 4000 * SECOND
    for _ in range(50):
        carries(world, gateway, receiver)
        world.run(0.03)
    assert not gateway.closed + receiver.closed


@both
@pytest.mark.parametrize("host", ["127.0.0.2", "::1"])
def test_a_wildcard_answers_from_the_address_that_was_dialled(world, scheme, host):
    if host == "::1":
        try:
            socket.create_server((host, 0), family=socket.AF_INET6).close()
        except OSError:
            pytest.skip("no IPv6 here")
    port = free_place().port
    world.listen(("quic", HostPort("*", port)), ("tcp", HostPort("*", port)))
    world.dial(scheme, HostPort(host, port))
    world.until(lambda: world.gateways)


@both
def test_a_receiver_that_crashed_is_noticed_and_dialled_again(world, scheme, monkeypatch):
    gateway, _ = world.connect(scheme)
    world.run(1)
    with monkeypatch.context() as patch:
        patch.setattr(Link, "close", lambda link, *why: link.fail(Problem(*why), 0, False))
        world.remove(world.listener)
    world.listen((scheme, world.place))
    send(world, gateway, 1, b"alarm")
    world.until(lambda: len(world.gateways) == 2, 1)
    assert [each.kind for each in gateway.closed] == ["reset"]


@both
def test_the_reason_for_closing_follows_what_was_written(world, scheme):
    gateway, receiver = world.connect(scheme)
    world.patience_ms = 250  # the wait for the last bytes must not pass in an instant
    gateway.connection.write(1, NOISE[: 50_000 if scheme == "quic" else None])
    world.dialler.drop(Problem("closed", "good\nbye"), world.now)
    world.until(lambda: receiver.closed)
    assert len(receiver.stream(1)) == (50_000 if scheme == "quic" else len(NOISE))
    assert (receiver.closed, gateway.closed) == ([Problem("closed", "good?bye")], [])
    world.until(lambda: len(world.gateways) == 2)
    world.receivers[1].connection.write(CONTROL, b"last")
    world.receivers[1].connection.close("refused", "full")
    world.until(lambda: world.gateways[1].closed)
    assert world.gateways[1].stream(CONTROL) == b"last"
    assert world.dialler.problem == Problem("refused", "full")


@pytest.mark.parametrize("has_moved", [False, True])
def test_a_lost_farewell_is_said_again_to_the_same_address(world, has_moved):
    gateway, receiver = world.connect("quic", trip=0.05)
    world.relay.loss = 1
    receiver.connection.close("refused", "full")
    world.run(0.1)
    world.relay.loss = 0
    if has_moved:
        world.relay.change_port()
    send(world, gateway, 1, b"alarm")
    world.until(lambda: gateway.closed)
    assert gateway.closed[0].kind == ("reset" if has_moved else "refused")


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


@both
def test_running_out_of_descriptors_is_waited_out(world, scheme, monkeypatch):
    calls = []

    def exhausted(*_):
        calls.append(world.now)
        assert len(calls) < 100, "it spins"
        raise OSError(errno.EMFILE, "Too many open files")

    world.listen((scheme, place := free_place()))
    world.dial(scheme, place)
    for name in ("__init__", "accept") if scheme == "tcp" else ("__init__",):
        with monkeypatch.context() as patch:
            patch.setattr(socket.socket, name, exhausted)
            world.run(3)
    assert calls
    world.until(lambda: world.gateways)


def test_a_full_class_on_tcp_leaves_room_in_the_others(world):
    gateway, receiver = world.connect("tcp")
    count = 0
    while gateway.connection.has_room(2):
        send(world, gateway, 2, NOISE)
        count += 1
        assert count < 100
    assert gateway.connection.has_room(1)
    carries(world, gateway, receiver)
    world.until(lambda: gateway.connection.has_room(2), 600)


@both
def test_a_peer_that_takes_nothing_is_not_buffered_for_without_end(world, scheme):
    _, receiver = world.connect(scheme)
    world.parts.remove(world.dialler)
    for _ in range(60):
        send(world, receiver, CONTROL, NOISE)
        world.run(0.001)
    world.add(world.dialler)
    assert [each.kind for each in receiver.closed] == ["reset"]


@both
def test_a_port_in_use_is_an_error(world, scheme):
    world.listen((scheme, place := free_place()))
    with pytest.raises(GatewayError, match=f"cannot open {scheme}://{place}"):
        world.listen((scheme, free_place()), (scheme, place))


def test_timers_that_are_brought_forward_leave_nothing_behind():
    reactor, fired = Reactor(), []
    reactor.call_by(1 << 50, print)
    for now in range(1000):
        reactor.call_by(1 << 60, fired.append)
        reactor.call_by(now, fired.append)
        reactor.run(now)
    assert fired == list(range(1000))
    assert len(reactor._heap) < 100
    reactor.close()
