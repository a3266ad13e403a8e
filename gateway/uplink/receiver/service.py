"""Runs the far end from start to stop."""

import contextlib
import logging
import time
from http import HTTPStatus

from gateway.config.receiver import ReceiverConfig, load_receiver_config
from gateway.errors import GatewayError
from gateway.ports.keys import read_keys
from gateway.ports.metrics import metrics_page, peers
from gateway.ports.monitor import Monitor
from gateway.ports.sockets import Sockets
from gateway.system.signals import Signals
from gateway.system.supervisor import Supervisor
from gateway.system.tuning import allow_more_files, settle_in
from gateway.system.web import serve_pages
from gateway.uplink.receiver.metrics import collect
from gateway.uplink.receiver.sites import Receiver

log = logging.getLogger(__name__)

_STEP_SECONDS = 0.25
_LEAST_LINGER_MS = 100


def receive(config: ReceiverConfig, signals: Signals) -> None:
    """Take packets from gateways until told to stop, then hand over what is held."""
    allow_more_files()
    with Sockets(config) as sockets:
        monitor, supervisor = Monitor(config, read_keys(config), sockets), Supervisor()
        receiver = Receiver(config, monitor)
        pages = {
            "/metrics": metrics_page(lambda: [*collect(receiver), *peers(monitor)]),
            "/healthz": lambda: (HTTPStatus.OK, b"ok\n"),
        }
        settle_in()
        with monitor.on_duty(), serve_pages(config.uplink.metrics, pages):
            log.info("ready: on %s, metrics on %s", config.listen, config.uplink.metrics)
            supervisor.tell("READY=1")
            while not signals.stops:
                receiver.step(_STEP_SECONDS)
                supervisor.beat()
                for each in monitor.endpoints:
                    if each.needs_redial:
                        each.redial()
                if signals.reload:
                    signals.reload = False
                    _reload_clients(config, monitor)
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


def _reload_clients(config: ReceiverConfig, monitor: Monitor) -> None:
    with contextlib.suppress(GatewayError):
        if load_receiver_config(config.file) != config:
            log.warning("%s has changed, which takes a restart", config.file)
    try:
        monitor.allow(read_keys(config))
        log.info("reloaded clients_dir: %d keys", len(monitor.keys.clients))
    except GatewayError as error:
        log.error("not reloaded: %s", error)
