"""The three setups, each on a path of its own, and running them side by side."""

import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from benchmarks import rig
from benchmarks.mqtt import brokers, station
from benchmarks.mqtt.ours import PREFIX, Ours
from benchmarks.mqtt.traffic import Traffic
from benchmarks.uplink.emulator import Capacity
from benchmarks.uplink.network import FAR_ADDRESS, Network, Route
from gateway.demo.processes import scratch

ROUTE = Route(Capacity.steps(2), trip_ms=60, back=Capacity.steps(2))

# Each setup's bridge connections.
SETUPS = {
    "ours": {},
    "bridge": {"all": "#"},
    "bridge-per-class": {name: f"{name}/#" for name in station.CLASSES},
}


class Trial:
    """Connected, with nothing published yet."""

    def __init__(self, stack, folder, setup, route):
        self._stack, self.net = stack, (net := Network(stack, route))
        net.edge.ip("-6 address flush dev wan")  # or router solicitations would be counted
        brokers.start_pair(net.edge, net.far, folder, FAR_ADDRESS, SETUPS[setup])
        self.ours = Ours(net.edge, net.far, folder, FAR_ADDRESS) if setup == "ours" else None

    def play(self, messages):
        prefix = PREFIX if self.ours else b""  # the bridge is spared its bytes
        return Traffic(self._stack, self.net.edge, self.net.far, messages, prefix)

    def ip_bytes(self):
        """Both ways: as the station's interface counts them, and as the gateway claims."""
        claimed = self.ours.ip_bytes() if self.ours else np.nan
        with self.net.edge.entered():
            fields = Path("/proc/thread-self/net/dev").read_text().partition("wan:")[2].split()
        return np.array([int(fields[0]) + int(fields[8]), claimed])


@contextmanager
def trial(setup, route=ROUTE):
    with scratch() as (stack, folder):
        made = Trial(stack, folder, setup, route)
        yield made
        if made.ours:
            made.ours.check()


def side_by_side(experiment, setups):
    """Each setup's result. Each has a process, whose id is in the names of its namespaces."""
    with ExitStack() as stack:
        pipes = {}
        for setup in setups:
            pipes[setup], sender = rig.FORK.Pipe(duplex=False)
            child = rig.FORK.Process(target=_report, args=(experiment, setup, sender))
            child.start()
            sender.close()
            stack.callback(child.join)
            stack.callback(child.terminate)
        return {setup: pipe.recv() for setup, pipe in pipes.items()}


def _report(experiment, setup, pipe):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends it, once, so that it tidies up
    pipe.send(experiment(setup))
