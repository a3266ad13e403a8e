"""What gateways tell their receiver of themselves, what that costs, and what it shows."""

import json
import signal
from functools import partial

import pytest

from gateway.uplink.carriers.interface import CONTROL
from gateway.uplink.protocol import Counts, Figures, Setup, frame, parse
from gateway.uplink.receiver.metrics import render
from gateway.uplink.receiver.standing import MOST_POLICIES
from gateway.uplink.receiver.status import describe
from tests.support.far_end import FarEnd, uplink
from tests.support.live import Scrape, command, wait_for
from tests.support.sessions import End, World
from tests.uplink.test_receiver import hub  # noqa: F401
from tests.uplink.test_session import hello

ALARM = {"deadline_ms": 200, "max_missed": 0.01, "expire_ms": 200}


@pytest.fixture
def world(monkeypatch):
    return partial(World, monkeypatch, ALARM, slot_ms=100)


def scrape(world):
    return Scrape(render(world.receiver, []).decode())


def setup(policy="strict", classes=1, is_fallback=False, **faults):
    limits = [(0.01, None)] * classes
    return frame(Setup(policy=policy, is_fallback=is_fallback, limits=limits, **faults))


def figures(missed=0, since_s=0, queued=0, classes=1):
    return frame(Figures(9, since_s, 1, 2, 3, [Counts(100, missed, 0, queued, 0, 0)] * classes))


def visit(world, name, *messages):
    visitor = world.visitor(name)
    visitor.write(CONTROL, b"".join(messages))
    visitor.flush(world.now_ns)
    world.run(0.2)
    return visitor


def test_a_miss_in_an_outage_is_told_as_the_link_returns_and_outlasts_the_receiver(world):
    world = world()
    world.run(2)
    world.is_cut = True
    world.run(40)
    assert not world.uplink.dialler.is_wanted
    world.offer(0, b"too late")
    world.run(60)
    assert scrape(world)("site_packets_missed_total") == 0
    assert "csac_site_queue_packets{" not in scrape(world).text
    assert world.uplink.dialler.is_wanted
    world.is_cut = False
    world.run(1)
    assert scrape(world)("site_packets_missed_total") == 1
    world.start_receiver()
    world.reset()
    world.run(15)
    assert scrape(world)("site_packets_missed_total") == 1
    assert not world.uplink.dialler.is_wanted


def test_steady_traffic_carries_the_figures_but_a_miss_does_not_wait_for_it(world):
    world = world()
    alone, session = [], world.uplink.session
    tell = session.tell

    def noting(message, now_ns):
        alone.append(session._gathered_ns > now_ns + 10**9)
        tell(message, now_ns)

    session.tell = noting
    for _ in range(30):
        world.offer(0, b"reading")
        world.run(10)
    assert alone == [True] * 7 + [False] * 3  # on connecting, the allowance, then one a minute
    assert scrape(world)("site_packets_received_total") >= 24
    world.consumers[0].room = 0
    world.offer(0, b"stuck")
    world.run(4)
    assert scrape(world)("site_packets_missed_total") == 1


def test_a_site_that_has_sent_no_packet_over_tcp_is_answered(world, monkeypatch):
    monkeypatch.setattr(End, "latest", lambda _: None)  # TCP marks only a class's bytes
    monkeypatch.setattr(End, "sends_copies", False)
    world = world()
    world.run(40)
    assert world.uplink.session.connections == 1


@pytest.mark.parametrize(
    "messages",
    [
        [setup(), figures()],
        [hello(), figures()],
        [hello(), setup(classes=2)],
        [hello(), setup(), figures(classes=2)],
        [hello(), setup(), figures(classes=17)],
        [hello(), setup(), frame(b"F" + b"\xff" * 8 + b"\x01" * 11)],
        [hello(), setup(), frame(b"F" + b"\x01" * 11 + b"\x80")],
        [hello(), setup().replace(b"strict", b"\\u001b")],
        [hello(), setup().replace(b"0.01", b" NaN")],
        [hello(), frame(setup()[2:] + b" " * 3_000)],
    ],
)
def test_unsound_figures_cut_off_only_their_sender(world, messages):
    world = world()
    assert not visit(world, "odd", *messages).other.is_open
    assert world.receiver.refusals["malformed"] == 1
    world.run(1)
    assert {each.labels["site"] for each in scrape(world).samples if "_site_" in each.name} == {
        "edge"
    }


def test_names_stay_text_and_a_site_has_only_so_many(world):
    world, odd = world(), 'x",site="edge"} 1\\'
    visitor, policies = visit(world, odd, hello()), set()
    for number in range(2 * MOST_POLICIES):
        visitor.write(CONTROL, setup(f"{odd}{number}") + figures())
        visitor.flush(world.now_ns)
        world.run(0.1)
        shown = [each.labels for each in scrape(world).samples if each.labels.get("site") == odd]
        policies |= {each["policy"] for each in shown if "policy" in each}
    assert policies == {f"{odd}{number}" for number in range(MOST_POLICIES)} | {"(another)"}
    assert parse(Figures(1 << 70, -1, 0, 127, 128, []).encode())[:5] == (2**56 - 1, 0, 0, 127, 128)


def test_sites_are_listed_worst_first_and_a_silent_one_is_not_judged_by_its_figures(world):
    world = world()
    visit(world, "backlog", hello(), setup(), figures(queued=9))
    visit(world, "deaf", hello(), setup(is_broker_down=True), figures())
    visit(world, "fallback", hello(), setup(is_fallback=True), figures())
    visit(world, "long ago", hello(), setup(), figures(missed=50, since_s=9_000))
    visit(world, "mute", hello())
    visit(world, "now", hello(), setup(), figures(missed=2))
    visit(world, "now, worse", hello(), setup(), figures(missed=3))
    visit(world, "quiet", hello(), setup(), figures()).close("closed", "gone")
    world.run(1)
    found = describe(world.receiver, ["edge", "spare"], world.now_ns + world.skew_ns)["sites"]
    assert [(each["name"], each["state"]) for each in found] == [
        ("quiet", "silent"),
        ("spare", "unseen"),
        ("deaf", "broker_down"),
        ("now, worse", "missing"),
        ("now", "missing"),
        ("long ago", "over_budget"),
        ("fallback", "degraded"),
        ("mute", "unreported"),
        ("backlog", "ok"),
        ("edge", "ok"),
    ]


def test_a_long_good_record_does_not_hide_a_new_miss(world):
    world = world()
    visit(world, "old", hello(), setup(), figures())
    now_ns, found = world.now_ns + world.skew_ns, world.receiver.sites["old"]
    for minutes in 10, 11, 12:
        told = parse(figures(missed=1)[2:])  # 1 in 100, which keeps its budget
        found.board.post(found.visit.hello, parse(setup()[2:]), told, now_ns + minutes * 60 * 10**9)
    for minutes, state in (12, "missing"), (17, "ok"):
        sites = describe(world.receiver, [], now_ns + minutes * 60 * 10**9)["sites"]
        assert (sites[0]["name"], sites[0]["state"]) == ("old", state)


def test_nor_does_it_when_the_receiver_has_only_just_started(world):
    world = world()
    told = [Counts(10**6 + missed, missed, 0, 0, 0, 0) for missed in (0, 500)]
    visit(world, "old", hello(), setup(), *(frame(Figures(9, 0, 1, 2, 3, [c])) for c in told))
    worst = describe(world.receiver, [], world.now_ns + world.skew_ns)["sites"][0]
    assert (worst["name"], worst["state"]) == ("old", "missing")


def test_status_on_a_real_receiver_shows_sites_on_both_carriers(hub):  # noqa: F811
    home, far_end, gateway = hub
    file, classes = home.folder / "far.toml", [{"name": "alarm", **ALARM}]
    sites = gateway("quic", classes=classes), gateway("tcp", "north", classes=classes)
    for each in sites:
        each.producer().send(b"with no consumer")
    wait_for(lambda: far_end.scrape().text.count("csac_site_uptime_seconds{") == 2)
    wait_for(lambda: far_end.scrape()("site_packets_missed_total") == 2)
    sites[1].process.send_signal(signal.SIGTERM)
    wait_for(lambda: far_end.scrape()("receiver_connected") == 1)
    text = command("status", file).stdout
    silent, missing = (" ".join(line.split()) for line in text.splitlines()[-2:])
    assert silent.startswith("north SILENT unknown"), text
    assert missing.startswith("edge MISSING alarm missed 1 of 1; 1 DROPPED; last miss"), text
    assert "consumer alarm: AWAY" in text
    far_end.process.kill()
    far_end.process.wait()
    assert "no receiver answers" in command("status", file).stderr
    far_end.start()
    assert far_end.scrape()("receiver_connected", site="north") == 0


def test_the_centre_sees_the_drops_of_a_class_that_was_promised_nothing(site):
    gateway = site(uplink=uplink(), max_packet_bytes=10).start()
    gateway.producer().send(b"a picture, too large")
    gateway.await_metric("packets_dropped_total", 1)
    FarEnd(gateway)
    wait_for(lambda: "none; 1 DROPPED" in gateway.command("status").stdout)


def test_status_on_a_shared_file_shows_whichever_ends_are_running(site):
    gateway = site(uplink=uplink())
    FarEnd(gateway)
    assert json.loads(gateway.command("status", "--json").stdout).keys() == {
        "receiver",
        "no_gateway",
    }
    gateway.start().await_metric("uplink_connected", 1)
    both = json.loads(gateway.command("status", "--json").stdout)
    assert both.keys() == gateway.status().keys() | {"receiver"}
    assert both["receiver"]["sites"][0]["name"] == "edge"
    other = site(uplink=gateway.keys["uplink"])
    assert "no gateway is running" in other.command("status").stderr
