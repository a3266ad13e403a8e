"""What getting and keeping a connection costs, and how soon a path's return is noticed.

Every time here is on the fake clock.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.config.addresses import HostPort
from gateway.ports import names
from gateway.uplink.carriers import quic_server
from gateway.uplink.carriers.interface import CONTROL, Problem
from gateway.uplink.carriers.timetable import Timetable
from tests.support.carriers import (
    NOISE,
    SECOND,
    SITE,
    Relay,
    World,
    both,
    carries,
    free_place,
    listing,
    send,
)

DAY = 86_400 * SECOND
NO_ANSWER = Problem("silence", "no answer")
CELLULAR = {"trip": 0.06, "bits": 2e6}


def ip_bytes(passed):
    return sum(len(data) + 28 for _, data in passed)


def cut(world):
    """As the session does, once it has waited long enough."""
    world.run(5)
    world.relay.loss = 1
    world.dialler.drop(NO_ANSWER, world.now)


def skip(world, seconds):
    """Like `run`, but in long strides, and so only for a dialler that has nothing under way."""
    end = world.now + seconds * SECOND
    while world.now < end:
        world.now = max(world.now, min(end, world.dialler.due_ns))
        for part in world.parts:
            part.attend(world.now)


def test_quic_counts_what_a_relay_counts(world):
    gateway, receiver = world.connect("quic", **CELLULAR)
    send(world, gateway, 2, NOISE[:50_000])
    world.until(lambda: len(receiver.stream(2)) == 50_000)
    cut(world)
    world.run(12)
    world.relay.loss = 0
    world.until(lambda: len(world.gateways) == 2)
    world.run(2)
    relay = world.relay
    assert world.dialler.ip_bytes == (ip_bytes(relay.outbound), ip_bytes(relay.delivered))


def count_tcp_beside_the_interface():
    """For a network namespace of its own, where loopback carries nothing else."""
    world = World()
    world.dialler = world.dial("tcp", place := free_place())
    world.run(12)
    world.listen(("tcp", place))
    world.until(lambda: world.gateways)
    for _ in range(100):
        carries(world, world.gateways[0], world.receivers[0])
    send(world, world.receivers[0], CONTROL, NOISE[:5_000])
    world.until(lambda: len(world.gateways[0].stream(CONTROL)) == 5_000)
    world.dialler.drop(NO_ANSWER, world.now)
    world.until(lambda: len(world.gateways) == 2)
    rows = Path("/proc/net/snmp").read_text() + Path("/proc/net/netstat").read_text()
    keys, values = (row.split() for row in rows.splitlines() if row.startswith("IpExt"))
    print(json.dumps([*world.dialler.ip_bytes, int(values[keys.index("OutOctets")])]))


def test_tcp_counts_what_the_interface_counts():
    alone = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*alone, "true"], capture_output=True, check=False).returncode:
        pytest.skip("no network namespaces here")
    code = "from tests.uplink.test_dialling import *; count_tcp_beside_the_interface()"
    root = Path(__file__).parents[2]
    said = subprocess.check_output([*alone, sys.executable, "-c", code], cwd=root, timeout=120)
    sent, received, both_ways = json.loads(said)
    assert sent + received == pytest.approx(both_ways, rel=0.04)
    assert min(sent, received) > 10_000


@both
def test_a_refused_gateway_spends_under_a_megabyte_a_day(world, scheme):
    world.keys = listing()
    world.listen((scheme, place := free_place()))
    dialler, end = world.dial(scheme, place), world.now + DAY
    while world.now < end:
        count = len(world.refusals)
        world.until(lambda n=count: len(world.refusals) > n and not dialler._tries)
        world.run(0.01)
        world.now = max(world.now, dialler._timetable.try_ns)
        assert len(world.refusals) < 200
    assert sum(dialler.ip_bytes) < 1e6


@both
def test_hurrying_ends_a_long_pause(world, scheme):
    world.keys = listing()
    world.listen((scheme, place := free_place()))
    dialler = world.dial(scheme, place)
    world.until(lambda: len(world.refusals) == 6 and not dialler._tries, 60)
    world.keys = listing(farm=SITE)
    dialler.hurry()
    world.until(lambda: world.gateways, 2)


def test_a_pause_is_short_beside_the_time_refused():
    timetable, now = Timetable(25), 0
    while now < DAY:
        timetable.pause(True, 5_000, now)
        assert timetable.try_ns - now <= min(max(30 * SECOND, now / 2), 1_000 * SECOND)
        assert timetable.knock_ns >= timetable.try_ns
        now = timetable.try_ns


@both
def test_an_unanswered_gateway_with_nothing_to_send_spends_under_a_megabyte_a_day(world, scheme):
    world.dialler = world.dial(scheme, free_place())
    world.dialler.is_wanted = False
    skip(world, 86_400)
    assert 150_000 < sum(world.dialler.ip_bytes) < 700_000


@both
def test_something_to_send_brings_a_knock_at_once(world, scheme):
    world.dialler = world.dial(scheme, place := free_place())
    world.dialler.is_wanted = False
    skip(world, 3_000)
    spent = world.dialler.ip_bytes
    world.until(lambda: world.dialler.ip_bytes != spent)
    world.run(1)
    world.listen((scheme, place))
    world.run(2)
    assert not world.gateways
    world.dialler.is_wanted = True
    world.until(lambda: world.gateways, 0.1)


@pytest.mark.parametrize("seconds", [0, 0.5, 2, 7, 17, 300])
def test_the_end_of_an_outage_is_noticed_at_once(world, seconds):
    world.connect("quic", **CELLULAR)
    cut(world)
    skip(world, seconds)
    world.relay.loss = 0
    world.until(lambda: len(world.gateways) == 2, 0.6)


def test_an_outage_costs_little_though_something_waits(world):
    world.connect("quic", **CELLULAR)
    cut(world)
    skip(world, 300)
    world.relay.outbound.clear()
    skip(world, 600)
    assert 250 < ip_bytes(world.relay.outbound) / 600 < 420


def test_a_long_path_is_knocked_at_seldom(world):
    world.connect("quic", trip=4)
    cut(world)
    world.relay.outbound.clear()
    skip(world, 100)
    assert 10 < sum(len(data) == 23 for _, data in world.relay.outbound) <= 25


def test_the_address_that_worked_gets_every_knock(world, monkeypatch):
    world.listen(("quic", place := free_place()))
    world.relay = world.add(Relay(place, **CELLULAR))
    port = world.relay.place.port
    found = [HostPort(f"127.0.0.{last}", port) for last in range(6, 0, -1)]
    monkeypatch.setattr(names, "look_up", lambda _: found)
    world.dialler = world.dial("quic", HostPort("receiver.invalid", port))
    world.until(lambda: world.gateways, 600)
    cut(world)
    world.relay.outbound.clear()
    skip(world, 20)
    assert sum(len(data) == 23 for _, data in world.relay.outbound) > 80


@pytest.mark.parametrize("seconds", [1, 1.7, 2.4, 3])
def test_a_connection_that_outlives_an_outage_resumes_at_once(world, seconds):
    gateway, receiver = world.connect("quic", **CELLULAR)
    for _ in range(20):
        carries(world, gateway, receiver)
        world.run(0.2)
    world.relay.loss = 1
    send(world, gateway, 2, b"alarm")
    world.run(seconds)
    world.relay.loss = 0
    world.until(lambda: receiver.stream(2), 0.3)


def test_a_path_that_drops_knocks_is_still_tried(world, monkeypatch):
    monkeypatch.setattr(quic_server.QuicServer, "_disown", lambda *_: None)
    world.dialler = world.dial("quic", place := free_place())
    skip(world, 1_100)
    world.listen(("quic", place))
    world.until(lambda: world.gateways, 61)


@pytest.mark.parametrize("is_wanted", [False, True])
def test_answers_that_lead_nowhere_cost_little(world, monkeypatch, is_wanted):
    monkeypatch.setattr(quic_server.QuicServer, "_find_or_accept", lambda *_: None)
    world.listen(("quic", place := free_place()))
    world.dialler = world.dial("quic", place)
    world.dialler.is_wanted = is_wanted
    skip(world, 7_200)
    before = sum(world.dialler.ip_bytes)
    skip(world, 7_200)
    assert 0 < (sum(world.dialler.ip_bytes) - before) / 7_200 < (150 if is_wanted else 11)


def test_an_answer_that_does_not_repeat_the_knock_starts_no_try(world, monkeypatch):
    monkeypatch.setattr(quic_server, "echo", lambda _: b"\x40" + os.urandom(5))
    world.connect("quic", **CELLULAR)
    cut(world)
    skip(world, 150)
    world.until(lambda: world.dialler._tries, 61)
    world.until(lambda: not world.dialler._tries)
    world.relay.loss, world.relay.delivered = 0, []
    world.run(5)
    assert world.relay.delivered
    assert len(world.gateways) == 1


@pytest.mark.parametrize("size", [1, 22, 23, 100])
def test_the_receiver_answers_with_less_than_it_was_sent(world, size):
    world.listen(("quic", place := free_place()))
    relay = world.add(Relay(place))
    with socket.socket(type=socket.SOCK_DGRAM) as knocker:
        knocker.sendto(b"\x40" + NOISE[: size - 1], (relay.place.host, relay.place.port))
        world.run(1)
    assert [len(data) for _, data in relay.delivered] == [22] * (size > 22)


def test_acknowledgements_ride_on_reports_and_on_data(world):
    gateway, receiver = world.connect("quic", **CELLULAR)
    world.run(1)
    world.relay.outbound, world.relay.delivered = [], []
    for _ in range(20):
        carries(world, gateway, receiver)
        world.run(0.02)
        send(world, receiver, CONTROL, b"report")
        world.run(0.13)
    world.run(1)
    assert (len(world.relay.outbound), len(world.relay.delivered)) == (21, 20)


def test_the_receiver_does_not_probe_for_an_acknowledgement_that_is_only_waiting(world):
    gateway, receiver = world.connect("quic", **CELLULAR)
    for _ in range(40):  # prompt ones, so that its probe timeout is at its shortest
        send(world, receiver, CONTROL, b"report")
        world.run(0.031)
        carries(world, gateway, receiver)
    world.run(1)
    world.relay.delivered.clear()
    send(world, receiver, CONTROL, b"report")
    world.run(1)
    assert len(world.relay.delivered) == 1
