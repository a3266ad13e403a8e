"""Runs the far end from start to stop."""

import contextlib
import json
import logging
import os
from http import HTTPStatus
from time import monotonic_ns

from gateway.config.addresses import BrokerEnd, Endpoint
from gateway.config.locations import fingerprint
from gateway.config.receiver import ReceiverConfig, load_receiver_config
from gateway.core.records import NEVER
from gateway.errors import GatewayError
from gateway.ports import sizing
from gateway.ports.acknowledged_egress import AcknowledgedEgress, open_egress
from gateway.ports.keys import read_keys
from gateway.ports.metrics import metrics_page, peers
from gateway.ports.monitor import Monitor
from gateway.ports.mqtt.bridge import Bridge
from gateway.ports.peers import Peers
from gateway.ports.sockets import Sockets
from gateway.system.signals import Signals
from gateway.system.supervisor import Supervisor
from gateway.system.tuning import allow_more_files, settle_in
from gateway.system.waiting import wait
from gateway.system.web import Page, serve_pages
from gateway.uplink.carriers.listener import Listener
from gateway.uplink.receiver.metrics import render
from gateway.uplink.receiver.outlet import Outlet
from gateway.uplink.receiver.sites import Receiver
from gateway.uplink.receiver.status import describe

log = logging.getLogger(__name__)

_FAREWELL_NS, _GLANCE_NS = 2_000_000_000, 10_000_000
# What waits beyond an outlet waits in one line for all sites, so the kernel is given little.
_SEND_BUFFER_BYTES = 64 << 10


class _Service:
    def __init__(self, config: ReceiverConfig, monitor: Monitor, bridge: Bridge) -> None:
        self._config, self._monitor, self._bridge = config, monitor, bridge
        self._outlets: dict[Endpoint | BrokerEnd, tuple[Outlet, Peers]] = {}
        for each in config.classes:
            if each.sink not in self._outlets:
                mark = sizing.delivery_mark(config)
                egress, found = open_egress(each, monitor, mark, config.uplink.site_frame)
                found.socket.sndbuf = _SEND_BUFFER_BYTES
                is_clear = (
                    egress.is_clear
                    if isinstance(egress, AcknowledgedEgress)
                    else found.is_any_clear
                )
                self._outlets[each.sink] = Outlet(egress, sizing.max_frames(each), is_clear), found
        outlets = {each.name: self._outlets[each.sink][0] for each in config.classes}
        self.receiver = Receiver(outlets)
        self.listener = Listener(
            [("quic" if each.is_quic else "tcp", each.place) for each in config.listen],
            (lambda: monitor.keys) if config.uplink_has_keys else None,
            self.receiver.open,
            lambda problem, peer: self.receiver.note_refusal(
                problem.kind, f"{peer.rpartition(':')[0] or peer}: {problem.text}", monotonic_ns()
            ),
            config.ipc_mode,
        )

    def step(self, until_ns: int = NEVER) -> None:
        """Wait for something to do; then read, deliver and report."""
        receiver, listener, watched = self.receiver, self.listener, [self.listener.descriptor]
        for outlet, _ in self._outlets.values():
            if (outlet.is_blocked or outlet.confirms) and outlet.sink.descriptor is not None:
                watched.append(outlet.sink.descriptor)
        ready = wait(watched, min(receiver.due_ns, listener.due_ns, until_ns) - monotonic_ns())
        if listener.descriptor in ready or monotonic_ns() >= listener.due_ns:
            listener.attend(monotonic_ns())
        for outlet, consumers in self._outlets.values():
            if consumers.needs_redial:
                consumers.redial()
                outlet.is_blocked = True  # so that it is asked again
            outlet.has_consumers = bool(consumers.connections)
        receiver.step(monotonic_ns())

    def reload(self) -> None:
        config, monitor = self._config, self._monitor
        with contextlib.suppress(GatewayError):
            if load_receiver_config(config.file) != config:
                log.warning("%s has changed, which takes a restart", config.file)
        try:
            monitor.allow(read_keys(config))
            self.listener.expel(monotonic_ns())
            log.info("reloaded clients_dir: %d keys", len(monitor.keys.clients))
        except GatewayError as error:
            log.error("not reloaded: %s", error)

    def stop(self, deadline_ns: int, signals: Signals) -> None:
        """Hand over what no gateway has, and leave the rest for them to send again."""
        receiver = self.receiver
        while receiver.unsafe_packets and monotonic_ns() < deadline_ns and signals.stops == 1:
            self.step()
        self._bridge.stop_publishing(self._monitor, lambda: self.step(monotonic_ns() + _GLANCE_NS))
        left, until_ns = receiver.unsafe_packets, monotonic_ns() + _FAREWELL_NS
        receiver.leave(monotonic_ns())
        while receiver.visits and monotonic_ns() < until_ns and signals.stops == 1:
            wait([self.listener.descriptor], _GLANCE_NS)
            self.listener.attend(monotonic_ns())
        log.log(logging.WARNING if left else logging.INFO, "stopped with %d packets left", left)


def _pages(
    config: ReceiverConfig, receiver: Receiver, monitor: Monitor, bridge: Bridge
) -> dict[str, Page]:
    started_ns, file = monotonic_ns(), fingerprint(config.file)
    shared = metrics_page(lambda: [*peers(monitor), *bridge.metrics()])

    def expected() -> list[str]:
        return [name for name, _ in monitor.keys.names] if config.lists_its_sites else []

    def status() -> tuple[HTTPStatus, bytes]:
        own = {
            "pid": os.getpid(),
            "file": file,
            "uptime_seconds": (monotonic_ns() - started_ns) / 1e9,
            "listen": list(map(str, config.listen)),
            "mqtt": bridge.describe(),
        }
        # In pieces, as `dumps` would hold the GIL, and so every packet, until it had finished.
        pieces = json.JSONEncoder().iterencode(own | describe(receiver, expected(), monotonic_ns()))
        return HTTPStatus.OK, "".join(pieces).encode()

    return {
        "/metrics": lambda: (HTTPStatus.OK, render(receiver, expected()) + shared()[1]),
        "/status": status,
        "/healthz": lambda: (HTTPStatus.OK, b"ok\n"),
        "/readyz": bridge.readiness,
    }


def receive(config: ReceiverConfig, signals: Signals) -> None:
    """Take packets from gateways until told to stop."""
    allow_more_files()
    with Sockets(config) as sockets:
        monitor, supervisor = Monitor(config, read_keys(config), sockets), Supervisor()
        bridge = Bridge(config, sockets)
        service = _Service(config, monitor, bridge)
        pages = _pages(config, service.receiver, monitor, bridge)
        settle_in()
        with monitor.on_duty(), bridge.running(), serve_pages(config.uplink.metrics, pages):
            with contextlib.closing(service.listener):
                places = " and ".join(map(str, config.listen))
                log.info("ready: on %s, metrics on %s", places, config.uplink.metrics)
                supervisor.tell("READY=1")
                while not signals.stops:
                    service.step()
                    supervisor.beat()
                    if signals.reload:
                        signals.reload = False
                        service.reload()
                supervisor.stopping(config.drain_ms)
                deadline_ns = monotonic_ns() + round(config.drain_ms * 1e6)
                service.stop(deadline_ns, signals)
            taken = monitor.await_consumers(
                lambda: monotonic_ns() > deadline_ns or signals.stops > 1
            )
        sockets.finish((deadline_ns - monotonic_ns()) / 1e6 if signals.stops == 1 else 0, taken)
