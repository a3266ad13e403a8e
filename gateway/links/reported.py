"""A link whose rate is pushed to the gateway, by a script that can ask the modem."""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import zmq
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT, ReportedLink
from gateway.links.live import LiveLink, capacity_range

log = logging.getLogger(__name__)

_MOST_READS = 100  # in a slot, so that a flood of reports cannot make it late


class Reported(LiveLink):
    """Each message is one number, as text, in the unit of the `min_` and `max_` keys."""

    def __init__(self, config: Config, socket: zmq.Socket[bytes]) -> None:
        super().__init__()
        self.reports = self.bad_reports = 0
        self.stale = True
        self._socket = socket
        self._reported, self._reported_ns = 0.0, -math.inf
        self.prepare(config)()

    def prepare(self, config: Config) -> Callable[[], None]:
        return partial(self._retune, config)

    def metrics(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("csac_link_report_stale", "1 while at the minimum.", self.stale)
        yield CounterMetricFamily("csac_link_reports", "Rates reported.", self.reports)
        yield CounterMetricFamily("csac_link_bad_reports", "Reports ignored.", self.bad_reports)

    def describe(self) -> dict[str, Any]:
        return {"stale": self.stale}

    def _retune(self, config: Config) -> None:
        self.peak = capacity_range(config)[1]
        self._link, self._slot_seconds = cast(ReportedLink, config.link), config.slot_ms / 1000

    def start_slot(self, number: int, now_ns: int) -> None:
        for _ in range(_MOST_READS):
            if not cast(int, self._socket.events) & zmq.POLLIN:
                break
            self._take(self._socket.recv_multipart(), now_ns)
        link, was_stale = self._link, self.stale
        self.stale = now_ns - self._reported_ns > link.stale_ms * 1e6
        if self.stale and (not was_stale or number == 0):
            log.warning("no fresh report of the link's rate, so it is taken to be the minimum")
        elif was_stale and not self.stale:
            log.info("the link's rate is being reported")
        rate = 0 if self.stale else self._reported * (BYTES_PER_MEGABIT if link.counts_bytes else 1)
        self.capacity = min(max(rate, link.rates[0]), link.rates[1]) * self._slot_seconds

    def _take(self, frames: list[bytes], now_ns: int) -> None:
        try:
            (rate,) = map(float, frames)
        except ValueError:
            rate = math.nan
        if 0 <= rate < math.inf:
            self._reported, self._reported_ns = rate, now_ns
            self.reports += 1
            return
        if not self.bad_reports:
            log.warning(
                "ignored the rate report %.40r, which is not one number such as 12.5; "
                "more like it are only counted",
                b" ".join(frames),
            )
        self.bad_reports += 1
