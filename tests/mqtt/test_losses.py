"""Broker to broker, through a gateway and a receiver, while each of them is stopped in turn."""

import contextlib
import os
import signal
from pathlib import Path

import pytest

from tests.support.brokers import await_ready
from tests.support.far_end import FarEnd, uplink
from tests.support.live import PATIENCE_SECONDS, wait_for

BURST = 600


class Route:
    def __init__(self, site, broker, qos):
        self.local, self.central, self._qos = broker(), broker(), qos
        keys = {"ingress": self.local.url, "egress": self.central.url, "topics": ["readings/#"]}
        keys |= {"topic_prefix": "sites/{site}/", "buffer_packets": 100_000, "when_full": "block"}
        link = {"source": "fixed", "rate_pps": 4_000}
        self.gateway = site(keys, uplink=uplink("quic"), link=link, drain_ms=50)
        self.far = FarEnd(self.gateway)
        self.gateway.start()
        self.await_ready()
        self.sensor, self.reader, self.sent = self.local.client(), self.central.client("#"), 0

    def await_ready(self):
        await_ready(self.gateway.keys["metrics"], self.gateway.keys["uplink"]["metrics"])

    def publish(self):
        for number in range(self.sent, self.sent + BURST):
            self.sensor.publish("readings/1", b"%d" % number, self._qos)
        self.sent += BURST

    @contextlib.contextmanager
    def in_mid_flow(self):
        """The block starts with messages at every stage. After it, each must have arrived."""
        arrived = len(self.reader.messages)
        self.publish()
        wait_for(lambda: len(self.reader.messages) > arrived, "the first of a burst")
        self.publish()
        yield
        self.publish()
        self.sensor.flush()
        wait_for(lambda: set(self.numbers) == set(range(self.sent)), "every message")

    @property
    def numbers(self):
        return [int(each.payload) for each in self.reader.messages]


def bridge_of(process):
    children = Path(f"/proc/{process.pid}/task").glob("*/children")
    (pid,) = (int(pid) for each in children for pid in each.read_text().split())
    return pid


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.mark.parametrize("qos", [1, 2])
def test_nothing_is_lost_when_any_of_the_four_processes_is_killed(site, broker, qos):
    route = Route(site, broker, qos)
    for end in route.gateway, route.far:
        with route.in_mid_flow():
            os.kill(bridge_of(end.process), signal.SIGKILL)
        assert end.scrape()("mqtt_restarts_total") == 1
        assert "the MQTT process was killed by signal 9" in end.log
        with route.in_mid_flow():
            orphan = bridge_of(end.process)
            end.process.kill()
            end.process.wait()
            wait_for(lambda pid=orphan: has_ended(pid), "the bridge to follow its parent")
            end.start()
    assert {each.topic for each in route.reader.messages} == {"sites/edge/readings/1"}


def test_clean_restarts_lose_nothing_and_our_own_repeat_nothing(site, broker):
    route = Route(site, broker, qos=1)
    for end in route.gateway, route.far:
        with route.in_mid_flow():
            end.process.terminate()
            assert end.process.wait(PATIENCE_SECONDS) == 0
            end.start()
    assert route.numbers == list(range(route.sent))
    for each in route.local, route.central:
        with route.in_mid_flow():
            each.stop()
            each.start()
    assert route.gateway.scrape()("mqtt_failures_total", reason="disconnected") == 1
    assert route.far.scrape()("mqtt_messages_dropped_total") == 0
