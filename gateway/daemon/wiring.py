"""Opens the sources, the sinks and the link that a configuration names, and joins them up."""

from collections.abc import Sequence

import zmq

from gateway.config import Config
from gateway.config.addresses import Endpoint
from gateway.config.links import MeasuredLink, ReportedLink
from gateway.daemon.loop import SlotLoop
from gateway.daemon.route import Route
from gateway.links.live import LiveLink, Modelled
from gateway.links.reported import Reported
from gateway.ports import sizing
from gateway.ports.egress import Egress
from gateway.ports.ingress import Ingress
from gateway.ports.interfaces import Sink
from gateway.ports.monitor import Monitor
from gateway.scheduler.scheduler import Scheduler
from gateway.store.log import Log

_REPORTS_MARK = 100


def build_loop(scheduler: Scheduler, logs: Sequence[Log], monitor: Monitor) -> SlotLoop:
    config = scheduler.config
    stated = None if isinstance(config.link, MeasuredLink) else _stated_link(config, monitor)
    link: LiveLink
    if stated and not config.uplink:
        link, sinks = stated, _egresses(config, monitor, stated.peak)
    else:
        from gateway.uplink.link import Uplink  # slow to load, so only where it is used

        link = uplink = Uplink(scheduler, list(logs), stated, monitor.keys)
        sinks = uplink.sinks
    routes = [
        Route(scheduler, index, Ingress(config, each, monitor), logs[index], sinks[index])
        for index, each in enumerate(config.classes)
    ]
    return SlotLoop(scheduler, link, routes)


def _stated_link(config: Config, monitor: Monitor) -> LiveLink:
    if isinstance(config.link, ReportedLink):
        return Reported(
            config, monitor.create(zmq.PULL, config.link.endpoint, _REPORTS_MARK).socket
        )
    return Modelled(config)


def _egresses(config: Config, monitor: Monitor, peak_capacity: float) -> list[Sink]:
    """One for each class, which may share it with others."""
    opened: dict[Endpoint | None, Sink] = {}
    for each in config.classes:
        if each.egress and each.egress not in opened:
            mark = sizing.send_mark(config, each, peak_capacity)
            socket = monitor.create(zmq.PUSH, each.egress, mark).socket
            opened[each.egress] = Egress(socket, each.framing_out)
    return [opened[each.egress] for each in config.classes]
