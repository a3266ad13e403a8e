"""The metrics that a gateway and a receiver both export."""

from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from types import SimpleNamespace
from typing import cast

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.ports.monitor import Monitor
from gateway.system.web import Page


def metrics_page(source: Callable[[], Iterable[Metric]]) -> Page:
    """The page for Prometheus: what `source` gives, and the process's own figures."""
    process = ProcessCollector(registry=None)
    both = cast(Collector, SimpleNamespace(collect=lambda: [*source(), *process.collect()]))
    return lambda: (HTTPStatus.OK, generate_latest(both))


def peers(monitor: Monitor) -> Iterator[Metric]:
    public = [each for each in monitor.endpoints if not each.endpoint.is_private]
    opened = GaugeMetricFamily("csac_peers", "Open connections.", labels=["endpoint"])
    for each in public:
        opened.add_metric([str(each.endpoint)], len(each.connections))
    yield opened
    for field, name, meaning in [
        ("disconnects", "disconnects", "Connections that ended, with whatever was in them."),
        ("failures", "handshake_failures", "Peers with a wrong key or protocol."),
        ("resets", "producer_resets", "Producers' connections that ended with an unknown loss."),
        ("unread_bytes", "unread_bytes", "Discarded by ZeroMQ as a producer's connection ended."),
        ("unsent_bytes", "unsent_bytes", "Known to be lost with consumers that vanished."),
    ]:
        counter = CounterMetricFamily(f"csac_{name}", meaning, labels=["endpoint"])
        for each in public:
            counter.add_metric([str(each.endpoint)], getattr(each, field))
        yield counter
