"""Opens the sources, the sinks and the link that a configuration names, and joins them up."""

from collections.abc import Sequence

import zmq

from gateway.config import ClassConfig, Config
from gateway.config.addresses import BrokerEnd, Endpoint
from gateway.config.links import MeasuredLink, ReportedLink
from gateway.daemon.loop import SlotLoop
from gateway.daemon.route import Route
from gateway.links.live import LiveLink, Modelled
from gateway.links.reported import Reported
from gateway.ports import sizing
from gateway.ports.acknowledged_egress import AcknowledgedEgress, Share, open_egress
from gateway.ports.acknowledged_ingress import AcknowledgedIngress
from gateway.ports.egress import Egress
from gateway.ports.ingress import Ingress
from gateway.ports.interfaces import Sink, Source
from gateway.ports.monitor import Monitor
from gateway.ports.mqtt.bridge import Bridge
from gateway.scheduler.scheduler import Scheduler
from gateway.store.keeper import KeptLog
from gateway.store.log import Log

_REPORTS_MARK = 100


def build_loop(
    scheduler: Scheduler, logs: Sequence[KeptLog], monitor: Monitor, bridge: Bridge
) -> SlotLoop:
    config = scheduler.config
    stated = None if isinstance(config.link, MeasuredLink) else _stated_link(config, monitor)
    link: LiveLink
    if stated and not config.uplink:
        link, sinks = stated, _egresses(config, logs, monitor, stated.peak)
    else:
        from gateway.uplink.herald import Faults  # slow to load, so only where they are used
        from gateway.uplink.link import Uplink

        def faults() -> Faults:
            is_disk_failing = any(each.journal.problem for each in logs)
            return Faults(is_disk_failing, bool(bridge.problems), bridge.unqueued)

        link = uplink = Uplink(scheduler, list(logs), stated, monitor.keys, faults)
        sinks = uplink.sinks
    routes = [
        Route(scheduler, index, _source(config, each, monitor), logs[index], sinks[index])
        for index, each in enumerate(config.classes)
    ]
    return SlotLoop(scheduler, link, routes)


def _stated_link(config: Config, monitor: Monitor) -> LiveLink:
    if isinstance(config.link, ReportedLink):
        return Reported(
            config, monitor.create(zmq.PULL, config.link.endpoint, _REPORTS_MARK).socket
        )
    return Modelled(config)


def _source(config: Config, each: ClassConfig, monitor: Monitor) -> Source:
    kind = AcknowledgedIngress if each.framing_in == "acknowledged" else Ingress
    return kind(config, each, monitor)


def _egresses(config: Config, logs: Sequence[Log], monitor: Monitor, peak: float) -> list[Sink]:
    """One for each class, which may share its socket with others."""
    opened: dict[Endpoint | BrokerEnd, Egress | AcknowledgedEgress] = {}
    sinks: list[Sink] = []
    for each, log in zip(config.classes, logs, strict=True):
        if each.sink not in opened:
            opened[each.sink], _ = open_egress(each, monitor, sizing.send_mark(config, each, peak))
        egress = opened[each.sink]
        sinks.append(Share(egress, log) if isinstance(egress, AcknowledgedEgress) else egress)
    return sinks
