import json
import os
import random
import signal
import subprocess
from pathlib import Path

import pytest

from gateway.demo import uplink_view
from gateway.demo.path import Link, for_datagrams, for_segments
from gateway.demo.timing import Arrival, Plan, Run
from gateway.system import terminal
from tests.support.live import GATEWAY, wait_for

LINK = Link(10, 15, mbps=0.008, loss=0, buffer_bytes=3_000)  # 1,000 bytes a second


def arrivals(way, *entries):
    for number, now in enumerate(entries):
        way.take(number, 1_000, now)
    return {number: round(due, 6) for due, number in way.flying}


@pytest.mark.parametrize("make", [for_datagrams, for_segments])
def test_both_sides_get_the_same_rate_delay_and_buffer(make):
    assert arrivals(make(LINK, float), 0, 0, 0, 0, 1) == {0: 1.05, 1: 2.05, 2: 3.05, 4: 4.05}


def test_the_outage_loses_datagrams_and_only_pauses_segments():
    entries = 8, 9.5, 12, 20
    assert arrivals(for_datagrams(LINK, float), *entries) == {0: 9.05, 3: 21.05}
    assert arrivals(for_segments(LINK, float), *entries) == {0: 9.05, 1: 15.55, 2: 16.55, 3: 21.05}


def test_only_datagrams_are_lost_at_random(monkeypatch):
    monkeypatch.setattr(random, "random", iter([0.5, 0.01, 0.5, 0, 0, 0]).__next__)
    assert list(arrivals(for_datagrams(Link(10, 15), float), 0, 1, 2)) == [0, 2]
    assert list(arrivals(for_segments(Link(10, 15), float), 0, 1, 2)) == [0, 1, 2]


def played(*alarms):
    """Each is when it was raised and when it came. The link is down from 15 s to 20 s."""
    run = Run(Plan(30))
    came = [Arrival("gateway", "alarm", k, at) for k, (_, at) in enumerate(alarms) if at]
    run.note(31, [raised for raised, _ in alarms], sorted(came, key=lambda each: each.time))
    return run


def test_only_alarms_beyond_saving_are_put_down_to_the_outage():
    before, doomed = [(1, 1.1), (2, 2.4)], [(15, 20.3), (19.7, 20.4)]
    behind, after = [(19.9, 20.5), (20.4, 20.6), (20.6, 21)], [(21, 21.1), (25, 26)]
    run = played(*before, *doomed, *behind, *after)
    figures = run.figures("gateway")
    assert (figures.lost_to_outage, figures.late, figures.late_catching_up) == (2, 4, 2)
    assert (figures.recovery_seconds, figures.worst_delay_ms) == (1, 1_000)
    assert figures.once_and_in_order
    with (console := terminal.console()).capture() as shown:
        console.print(uplink_view.report(run, {"name": "[red]", "failure": None}))
    assert "4 of 7 (57.1%)" in shown.get() and "policy [red]" in shown.get()


def test_a_lost_repeated_or_overtaken_alarm_shows():
    lost, repeated = played((1, 1.1), (21, None)), played((1, 1.1))
    repeated.note(31, [], [Arrival("gateway", "alarm", 0, 2)])
    for run in lost, repeated, played((1, 1.2), (1.05, 1.1)):
        assert not run.figures("gateway").once_and_in_order
    figures = lost.figures("gateway")
    assert (figures.late, figures.worst_delay_ms, figures.recovery_seconds) == (1, None, None)


def test_link_use_counts_only_the_upload_with_the_link_up():
    run = Run(Plan(30))
    run.note(31, [], [Arrival("proxy", "bulk", 0, at) for at in (4, 6, 29, 31)])
    assert run.figures("proxy").link_used == 2 * 1_200 / (20 * 250_000)


@pytest.fixture
def demo(tmp_path_factory):
    """Starts one, in a session and a temporary folder of its own, and sees that both end empty."""
    folder, started = tmp_path_factory.mktemp("demo"), []

    def start(*options):
        process = subprocess.Popen(
            [GATEWAY, "demo", "--uplink", *options],
            env=os.environ | {"TMPDIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        started.append(process)
        return process

    yield start
    for process in started:
        process.terminate()
        process.wait()
        wait_for(lambda pid=process.pid: not members(pid), "its processes to end")
    assert not list(folder.iterdir())


def members(session):
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = file.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            found.append(file.parent)
    return found


def test_every_alarm_crosses_both_links_once_and_in_order(demo):
    process = demo("--seconds", "2", "--policy", "edf", "--json")
    output, errors = process.communicate()
    assert process.returncode == 0, errors
    summary = json.loads(output)
    assert summary["policy"]["name"] == "edf"
    for side in summary["gateway"], summary["proxy"]:
        assert side["once_and_in_order"] and side["alarms"] == side["delivered"] == 40
        assert side["median_delay_ms"] > 50  # the link's own delay, which load can only add to


@pytest.mark.parametrize(("send", "stop"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_a_signal_leaves_nothing_behind(demo, send, stop):
    process = demo("--seconds", "600")
    # Itself, multiprocessing's tracker, the relay, both ends and the stations.
    wait_for(lambda: len(members(process.pid)) >= 6, "its processes")
    send(process.pid, stop)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--seconds", "1e9"], "from 1 to 3,600"), (["--policy", "paper"], "trained for")],
)
def test_bad_options_are_refused(demo, options, cause):
    process = demo(*options)
    assert cause in process.communicate()[1]
    assert process.returncode
