"""The slot loop on real sockets, under a scripted clock."""

from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

from gateway import Scheduler, load_config
from gateway.daemon import loop as loop_module
from gateway.daemon.wiring import build_loop
from gateway.ports.keys import Keys
from gateway.ports.monitor import Monitor
from gateway.ports.mqtt.bridge import Bridge
from gateway.ports.sockets import Sockets
from gateway.store.log import Log
from tests.support.live import scenario, wait_for
from training.simulation.conditions import Block, Conditions
from training.simulation.simulator import Simulator

ORIGIN_NS = 10**9


class Script:
    """Each time the loop waits, time jumps to the next arrival, which is then really sent."""

    def __init__(self, gateway, stack, monkeypatch, capacities):
        config = load_config(gateway.file)
        self.scheduler = Scheduler(config, logged=True)
        sockets = stack.enter_context(Sockets(config))
        monitor = Monitor(config, Keys(), sockets)
        at = self.scheduler.cores, self.scheduler.ring
        logs = [Log(*at, index) for index in range(len(config.classes))]
        self.loop = build_loop(self.scheduler, logs, monitor, Bridge(config, sockets))
        routes, link = self.loop.routes, self.loop.link
        stack.enter_context(monitor.on_duty())
        link.start_slot = lambda slot, _: setattr(link, "capacity", float(capacities[slot]))
        self.producers = [gateway.producer(route.index) for route in routes]
        self.consumers = [gateway.consumer(route.index, rcvhwm=0) for route in routes]
        wait_for(lambda: all(route.sink.is_ready() for route in routes))
        self.now_ns, self._events = ORIGIN_NS, []
        monkeypatch.setattr(loop_module, "monotonic_ns", lambda: self.now_ns)
        monkeypatch.setattr(loop_module, "time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setattr(loop_module, "wait", self._wait)

    def play(self, arrivals, until_ns):
        """Run a slot with these (time, class) arrivals, and wake from it at `until_ns`."""
        self._events = [(until_ns, None), *sorted(arrivals, reverse=True)]
        self.loop.run_slot()

    def _wait(self, watched, *_):
        if not watched:  # a nap
            return []
        time_ns, index = self._events.pop()
        self.now_ns = ORIGIN_NS + time_ns
        if index is None:
            return []
        self.producers[index].send(bytes(200))
        ingress = self.loop.routes[index].source
        assert ingress.socket.poll(60_000)
        return [ingress.descriptor]


@pytest.fixture
def script(monkeypatch):
    with ExitStack() as stack:
        yield lambda gateway, capacities: Script(gateway, stack, monkeypatch, capacities)


@pytest.mark.parametrize("send_early", [False, True])
def test_daemon_and_simulator_agree_on_one_trace(site, script, send_early):
    gateway = site(**scenario("paper") | {"send_early": send_early})
    config, slots = load_config(gateway.file), 30
    trace = Conditions(config, 1, seed=0).draw(slots + 300)
    trace.capacity[8:14] = 150  # a dip, so that buffers overflow
    parts = iter([Block(*(each[:1] for each in trace)), Block(*(each[1:] for each in trace))])
    simulator = Simulator(config, SimpleNamespace(runs=1, draw=lambda _: next(parts)))
    daemon = script(gateway, trace.capacity[:, 0].tolist())
    policy = daemon.scheduler.policy

    for slot in range(slots):
        arrivals = []
        for index, count in enumerate(trace.packets[slot, 0].tolist()):
            gap_ns = config.slot_ns // count
            arrivals += [
                (slot * config.slot_ns + gap_ns // 2 + k * gap_ns, index) for k in range(count)
            ]
        daemon.play(arrivals, (slot + 1) * config.slot_ns)
        ours = daemon.scheduler.snapshot()["queues"][0, :3]
        theirs = simulator.cores["queues"][0, :3]
        np.testing.assert_array_equal(ours["history"], theirs["history"])  # all that a state reads
        simulator.run(policy, 1)
        for field in "received", "quota_units", "sent", "dropped", "late", "delay_ns":
            np.testing.assert_array_equal(ours["totals"][field], theirs["totals"][field], field)
    assert ours["totals"]["dropped"].sum() > 0


def test_a_stall_is_not_made_up_for_with_a_burst(site, script):
    daemon = script(site({"deadline_ms": 50}, send_early=False), [10] * 200)
    daemon.play([(k, 0) for k in range(1, 501)], until_ns=10**9)  # asleep for 99 slots
    daemon.play([(10**9, None)], until_ns=10**9 + 10**7)  # it first looks for what piled up
    (report,) = daemon.scheduler.report()
    assert (report.sent, report.queued) == (10, 490)
    assert report.violation_slots == 99 - 5
