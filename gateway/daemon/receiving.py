"""Runs the far end from start to stop."""

import contextlib
import gc
import logging
import time
from collections.abc import Iterator
from http import HTTPStatus

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.config.receiver import ReceiverConfig, load_receiver_config
from gateway.daemon.metrics import metrics_page, peers
from gateway.daemon.signals import Signals
from gateway.daemon.supervisor import Supervisor
from gateway.daemon.web import serve_pages
from gateway.errors import GatewayError
from gateway.uplink.receiver import Receiver
from gateway.wire.doorman import Doorman
from gateway.wire.keys import read_keys
from gateway.wire.sockets import Sockets

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.25
_LEAST_LINGER_MS = 100
# A field of a stream, its kind and metric, and that metric's help.
_STREAM_METRICS = [
    ("received", CounterMetricFamily, "packets_received", "Packets taken from the site."),
    ("received_bytes", CounterMetricFamily, "received_bytes", "Payload taken from the site."),
    ("delivered", CounterMetricFamily, "packets_delivered", "Packets handed to a consumer."),
    ("held_packets", GaugeMetricFamily, "held_packets", "Packets waiting for a consumer."),
]


def receive(config: ReceiverConfig, signals: Signals) -> None:
    """Take packets from gateways until told to stop, then hand over what is held."""
    with Sockets(config) as sockets:
        doorman, supervisor = Doorman(config, read_keys(config), sockets.context), Supervisor()
        receiver = Receiver(config, sockets, doorman)
        pages = {
            "/metrics": metrics_page(lambda: [*_metrics(receiver), *peers(doorman)]),
            "/healthz": lambda: (HTTPStatus.OK, b"ok\n"),
        }
        gc.freeze()
        with doorman.on_duty(), serve_pages(config.uplink.metrics, pages):
            log.info("ready: on %s, metrics on %s", config.listen, config.uplink.metrics)
            supervisor.tell("READY=1")
            while not signals.stops:
                receiver.step(_STEP_SECONDS)
                supervisor.beat()
                for door in doorman.stranded():
                    doorman.redial(door)
                if signals.reload:
                    signals.reload = False
                    _reload_clients(config, doorman)
            supervisor.stopping(config.drain_ms)
            receiver.is_open, deadline = False, time.monotonic() + config.drain_ms / 1000
            while not receiver.is_empty and time.monotonic() < deadline and signals.stops == 1:
                receiver.step(0.02)
        left = sum(
            each.held_packets for s in receiver.sites.values() for each in s.streams.values()
        )
        log.log(logging.WARNING if left else logging.INFO, "stopped with %d packets left", left)
        if not sockets.close(max(1000 * (deadline - time.monotonic()), _LEAST_LINGER_MS)):
            log.warning("a consumer did not take all that was sent to it")


def _reload_clients(config: ReceiverConfig, doorman: Doorman) -> None:
    with contextlib.suppress(GatewayError):
        if load_receiver_config(config.file) != config:
            log.warning("%s has changed, which takes a restart", config.file)
    try:
        doorman.allow(read_keys(config))
        log.info("reloaded clients_dir: %d keys", len(doorman.keys.clients))
    except GatewayError as error:
        log.error("not reloaded: %s", error)


def _metrics(receiver: Receiver) -> Iterator[Metric]:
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
