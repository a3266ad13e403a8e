"""The receiver's counts, by site, as Prometheus metrics."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.uplink.receiver.sites import Receiver

# A field of a stream, its kind and metric, and that metric's help.
_STREAM_METRICS = [
    ("received", CounterMetricFamily, "packets_received", "Packets taken from the site."),
    ("received_bytes", CounterMetricFamily, "received_bytes", "Payload taken from the site."),
    ("delivered", CounterMetricFamily, "packets_delivered", "Packets handed to a consumer."),
    ("held_packets", GaugeMetricFamily, "held_packets", "Packets waiting for a consumer."),
]


def collect(receiver: Receiver) -> Iterator[Metric]:
    now, sites = time.monotonic(), list(receiver.sites.values())
    streams = [([s.name, name], each) for s in sites for name, each in list(s.streams.items())]
    for key, family, name, meaning in _STREAM_METRICS:
        metric = family(f"csac_receiver_{name}", meaning, labels=["site", "class"])
        for labels, stream in streams:
            metric.add_metric(labels, getattr(stream, key))
        yield metric
    drops = CounterMetricFamily(
        "csac_receiver_packets_dropped", "Packets lost here.", labels=["site", "class", "reason"]
    )
    for labels, stream in streams:
        for reason in "malformed", "incomplete":
            drops.add_metric([*labels, reason], getattr(stream, reason))
    connected = GaugeMetricFamily("csac_receiver_connected", "1 while heard from.", labels=["site"])
    seen = GaugeMetricFamily(
        "csac_receiver_last_seen_timestamp_seconds", "When last heard from.", labels=["site"]
    )
    for site in sites:
        connected.add_metric([site.name], site.is_connected(now))
        seen.add_metric([site.name], site.heard_at)
    stalled = GaugeMetricFamily(
        "csac_receiver_stalled", "1 while the class's consumer is away or full.", labels=["class"]
    )
    for name, delivery in receiver.deliveries.items():
        stalled.add_metric([name], delivery.stalled)
    refusals = CounterMetricFamily(
        "csac_receiver_refusals", "Peers turned away.", labels=["reason"]
    )
    for reason, count in receiver.refusals.items():
        refusals.add_metric([reason], count)
    yield from (drops, connected, seen, stalled, refusals)
