"""The QUIC and TCP carriers, over real sockets on loopback."""

import errno
import socket
import time

import pytest

from gateway.config.addresses import HostPort
from gateway.errors import GatewayError
from gateway.uplink.carriers import quic_engine
from gateway.uplink.carriers.interface import CONTROL, Problem
from gateway.uplink.carriers.link import Link
from gateway.uplink.carriers.reactor import Reactor
from tests.support.carriers import (
    NOISE,
    SECOND,
    SITE_KEYS,
    both,
    carries,
    free_place,
    send,
)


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


@both
def test_the_first_mark_is_not_charged_with_the_handshake(world, scheme):
    gateway, _ = world.connect(scheme)
    assert 100 < send(world, gateway, 1, NOISE[:100])[-1][1] < 600


def test_tcp_marks_every_burst_at_once(world):
    gateway, _ = world.connect("tcp")
    now_ns = time.monotonic_ns()
    for _ in range(3):
        gateway.connection.write(1, NOISE[:300])
        assert len(gateway.connection.flush(now_ns)) == 1


def test_tcp_marks_both_ends_of_a_long_burst(world):
    gateway, _ = world.connect("tcp")
    (_, before), (_, after) = send(world, gateway, 1, NOISE[:10_000])
    assert 10_000 < after - before < 11_000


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
