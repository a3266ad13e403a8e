"""One real receiver and one real gateway, among many sites that a few processes play.

As root, with iproute2: it runs on the loopback of a namespace of its own. Delays are those of the
real gateway's alarms, from producer to consumer. Lists are written with commas.
"""

import signal
import sys
import time
from contextlib import contextmanager

import numpy as np
import typer

from benchmarks import rig
from benchmarks.uplink import ends
from benchmarks.uplink.namespaces import Namespace
from benchmarks.uplink.players import play
from benchmarks.uplink.table import Table
from benchmarks.uplink.traffic import ALARM, BULK, OTHER, Traffic, percentile
from gateway.demo.processes import scratch
from tests.support.live import wait_for

# The class that one site floods and at how many Mbit/s, each class's egress, and the seconds that
# bulk's own consumer takes over a packet.
MODES = {
    "quiet": (None, (0, 1), 0),
    "alarm": ((ALARM, 10), (0, 1), 0),
    "shared": ((BULK, 10), (0, 0), None),
    "bulk": ((BULK, 400), (0, 1), 0),
    "bulkstall": ((BULK, 400), (0, 1), 3_600),
}
_COLUMNS = (
    ("connected", ",.0f"),
    ("packets/s", ",.0f"),
    ("receiver", ".0%"),
    ("players", ".0%"),
    ("MiB", ".0f"),
    ("scrape ms", ",.0f"),
    ("p50 ms", ",.1f"),
    ("p99 ms", ",.1f"),
)

app = typer.Typer(help=__doc__, add_completion=False, pretty_exceptions_enable=False)


class Fleet:
    def __init__(self, host, folder, scheme, sites, processes, egresses):
        self._host, self._folder, self._scheme = host, folder, scheme
        self.rate, self.traffic = rig.FORK.RawValue("d", 1), Traffic(host, folder)
        names, endpoint = (
            [f"site{n}" for n in range(sites - 1)],
            f"{scheme}://127.0.0.1:{ends.PORT}",
        )
        ends.make_keys(folder, ["edge", "flooder", *names])
        self._receiver = ends.Receiver(host, folder, endpoint, egresses)
        self._gateway = ends.Gateway(host, folder, endpoint)
        self._gateway.await_receiver(self._receiver)
        self._players = []
        for first in range(processes):
            self.play(names[first::processes])
        wait_for(lambda: time.sleep(1) or self._receiver.sites() == sites, "every site")
        self.traffic.produce(50, bulk=False)

    def play(self, names, flood=None):
        arguments = self._folder, self._scheme, ends.PORT, names, self.rate, flood
        self._players.append(self._host.fork(play, *arguments))

    def measure(self, seconds):
        """A value for each column. There is one scrape, half way through."""
        self.traffic.resume()
        time.sleep(2)
        first, before = self.traffic.produced[ALARM], self._counts()
        time.sleep(seconds / 2)
        asked = time.monotonic()
        connected, scrape_ms = self._receiver.sites(), 1_000 * (time.monotonic() - asked)
        time.sleep(seconds / 2)
        last, (elapsed, *grown) = self.traffic.produced[ALARM], self._counts() - before
        delays = self.traffic.delays_ms(first, last, patience=5)
        self._gateway.check()
        resident = rig.resident_bytes(self._receiver.process) / 2**20
        ranks = percentile(delays, 50), percentile(delays, 99)
        return connected, *np.divide(grown, elapsed), resident, scrape_ms, *ranks

    def _counts(self):
        receiver = ends.processor_seconds(self._receiver.process)
        players = sum(map(ends.processor_seconds, self._players))
        return np.array([time.monotonic(), self.traffic.consumed[OTHER], receiver, players])


@contextmanager
def fleet(scheme, sites, processes, egresses=(0, 1)):
    with scratch() as (stack, folder):
        yield Fleet(Namespace(stack, "host"), folder, scheme, sites, processes, egresses)


@app.command()
def load(
    sites: int = 1_000,
    rates: str = "0.1,1,2,4,8",
    setups: str = "quic,tcp",
    seconds: float = 15,
    processes: int = 3,
):
    """Each site sends so many 200-byte alarms a second, one at a time.

    If packets/s falls short of what is offered while the receiver has time to spare, the players
    are the limit, and the machine has too few cores.
    """
    table = Table(f"{sites:,} sites; processor use is in shares of a core", *_COLUMNS)
    for scheme in setups.split(","):
        with fleet(scheme, sites, processes) as made:
            made.traffic.consume()
            for rate in map(float, rates.split(",")):
                slower, made.rate.value = min(made.rate.value, rate), rate
                time.sleep(min(1 / slower, 10) * 2 * (rate > slower))  # for gaps drawn before
                table.add(f"{scheme}, {rate * sites:,.0f}/s offered", made.measure(seconds))


@app.command()
def fairness(
    sites: int = 50,
    modes: str = ",".join(MODES),
    setups: str = "quic,tcp",
    seconds: float = 15,
    consumer_queue: int = 1_000,
):
    """One site floods, and the alarms' consumer takes 1 ms a packet.

    alarm: it floods that class. shared: it floods bulk, which has the same egress. bulk: that has
    its own consumer. bulkstall: which has stopped. The consumer's queue is ZeroMQ's own, which is
    first come, first served, and beyond the receiver's reach.
    """
    table = Table(f"{sites:,} sites; the consumer queues {consumer_queue:,} packets", *_COLUMNS)
    for mode in modes.split(","):
        flood, egresses, bulk_pause = MODES[mode]
        for scheme in setups.split(","):
            with fleet(scheme, sites - bool(flood), 1, egresses) as made:
                made.traffic.consume([0], 0.001, consumer_queue)
                if bulk_pause is not None:
                    made.traffic.consume([1], bulk_pause)
                if flood:
                    made.play(["flooder"], flood)
                table.add(f"{mode:10} {scheme}", made.measure(seconds))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespace is removed
    app()
