"""The metrics that a gateway and a receiver both export."""

from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from types import SimpleNamespace
from typing import cast

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway.process.web import Page
from gateway.wire.doorman import Doorman


def metrics_page(source: Callable[[], Iterable[Metric]]) -> Page:
    """The page for Prometheus: what `source` gives, and the process's own figures."""
    process = ProcessCollector(registry=None)
    both = cast(Collector, SimpleNamespace(collect=lambda: [*source(), *process.collect()]))
    return lambda: (HTTPStatus.OK, generate_latest(both))


def peers(doorman: Doorman) -> Iterator[Metric]:
    labels = ["endpoint"]
    opened = GaugeMetricFamily("csac_peers", "Open connections.", labels=labels)
    left = CounterMetricFamily(
        "csac_disconnects", "Connections that ended, with whatever was in them.", labels=labels
    )
    refused = CounterMetricFamily(
        "csac_handshake_failures", "Peers with a wrong key or protocol.", labels=labels
    )
    unread = CounterMetricFamily(
        "csac_unread_bytes", "Discarded by ZeroMQ as an ipc producer hung up.", labels=labels
    )
    for door in doorman.doors:
        unread.add_metric([str(door.endpoint)], door.unread_bytes)
        opened.add_metric([str(door.endpoint)], len(door.connections))
        left.add_metric([str(door.endpoint)], door.disconnects)
        refused.add_metric([str(door.endpoint)], door.failures)
    yield from (opened, left, refused, unread)
