"""The receiver's counts, by site, as Prometheus metrics."""

import time
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.uplink.receiver.sites import Receiver

# A field of an inbox, its kind and metric, and that metric's help.
_INBOX_METRICS = [
    ("received", CounterMetricFamily, "packets_received", "Packets taken from the site."),
    ("received_bytes", CounterMetricFamily, "received_bytes", "Payload taken from the site."),
    ("delivered", CounterMetricFamily, "packets_delivered", "Packets handed to a consumer."),
    ("repeated", CounterMetricFamily, "packets_repeated", "Sent again, and recognised."),
    ("held_packets", GaugeMetricFamily, "held_packets", "Packets waiting for a consumer."),
]


def collect(receiver: Receiver) -> Iterator[Metric]:
    epoch, sites = time.time() - time.monotonic(), list(receiver.sites.values())
    inboxes = [([s.name, name], each) for s in sites for name, each in list(s.inboxes.items())]
    for key, family, name, meaning in _INBOX_METRICS:
        metric = family(f"csac_receiver_{name}", meaning, labels=["site", "class"])
        for labels, inbox in inboxes:
            metric.add_metric(labels, getattr(inbox, key))
        yield metric
    drops = CounterMetricFamily(
        "csac_receiver_packets_dropped", "Packets lost here.", labels=["site", "class", "reason"]
    )
    for labels, inbox in inboxes:
        drops.add_metric([*labels, "malformed"], inbox.malformed)
    connected = GaugeMetricFamily("csac_receiver_connected", "1 while heard from.", labels=["site"])
    seen = GaugeMetricFamily(
        "csac_receiver_last_seen_timestamp_seconds", "When last heard from.", labels=["site"]
    )
    for site in sites:
        connected.add_metric([site.name], site.visit is not None)
        seen.add_metric([site.name], epoch + site.heard_ns / 1e9)
    stalled = GaugeMetricFamily(
        "csac_receiver_stalled", "1 while the class's consumer is away or full.", labels=["class"]
    )
    for name, outlet in receiver.outlets.items():
        stalled.add_metric(
            [name], outlet.is_blocked or outlet.sink.is_hung or not outlet.has_consumers
        )
    refusals = CounterMetricFamily(
        "csac_receiver_refusals", "Peers turned away.", labels=["reason"]
    )
    for reason, count in receiver.refusals.items():
        refusals.add_metric([reason], count)
    yield from (drops, connected, seen, stalled, refusals)
