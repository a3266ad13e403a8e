"""One setup on one route, from laying the network to measuring a stretch of traffic."""

import time
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from benchmarks.uplink import ends
from benchmarks.uplink.network import FAR_ADDRESS, Network, Route
from benchmarks.uplink.traffic import ALARM, Traffic, percentile, sleep_until
from gateway.demo.processes import scratch

CARRIERS = "quic", "tcp"
SETUPS = *CARRIERS, "bbr"


class Case(NamedTuple):
    route: Route = Route()
    deadline_ms: float = 100
    budget: float = 0.005
    alarms: float = 100  # a second
    has_bulk: bool = True
    has_download: bool = False
    warm: float = 5
    seconds: float = 30
    policy: str = "strict"


class Figures(NamedTuple):
    used: float  # payload over capacity
    late: float  # with those that never came
    reported: float  # as missed, by `status`
    p99_ms: float


@contextmanager
def trial(setup, case, seed=0):
    with scratch() as (stack, folder):
        made = Trial(stack, folder, setup, case, seed)
        try:
            yield made
        finally:
            for end in filter(None, (made.gateway, made.receiver)):
                end.check()


class Trial:
    """Connected, with its producers paused."""

    def __init__(self, stack, folder, setup, case, seed):
        self.case, self.gateway, self.receiver = case, None, None
        self.net = net = Network(stack, case.route, seed, "bbr" if setup == "bbr" else "cubic")
        self.traffic = Traffic(net.edge, folder)
        if setup == "bbr":
            ends.start_peer(net.edge, net.far, folder, FAR_ADDRESS)
            time.sleep(1 + case.route.trip_ms / 250)
        else:
            endpoint = f"{setup}://{FAR_ADDRESS}:{ends.PORT}"
            ends.make_keys(folder)
            self.receiver = ends.Receiver(net.far, folder, endpoint)
            self.gateway = ends.Gateway(
                net.edge, folder, endpoint, case.deadline_ms, case.budget, policy=case.policy
            )
            self.gateway.await_receiver(self.receiver)
        self.traffic.consume()
        self.traffic.produce(case.alarms, case.has_bulk, seed)
        time.sleep(0.3 + case.route.trip_ms / 1_000)  # for the gateway to hear of its consumer

    def warm_up(self):
        """It ends as the route's capacity starts from its beginning."""
        self.net.origin.value = time.monotonic() + self.case.warm
        self.traffic.resume()
        sleep_until(self.net.origin.value)

    def measure(self, meanwhile=lambda: None):
        case, traffic, begin = self.case, self.traffic, time.monotonic()
        first, before = traffic.produced[ALARM], self._claims()
        meanwhile()
        sleep_until(end := begin + case.seconds)
        last, (missed, received) = traffic.produced[ALARM], self._claims() - before
        delays = traffic.delays_ms(first, last, patience=3 + case.deadline_ms / 1_000)
        return Figures(
            self.used(begin, end),
            np.mean(delays > case.deadline_ms) if len(delays) else np.nan,
            missed / received if received else np.nan,
            percentile(delays, 99),
        )

    def used(self, begin, end):
        by, origin = self.case.route.capacity.bytes_by, self.net.origin.value
        return self.traffic.bytes_between(begin, end) / (by(end - origin) - by(begin - origin))

    def _claims(self):
        return np.array(self.gateway.alarms() if self.gateway else (0, 0))
