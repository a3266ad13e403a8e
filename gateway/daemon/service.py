"""Runs a daemon from start to stop, with the threads that serve and tend it."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from gateway.config import Config
from gateway.config.locations import state_dir
from gateway.daemon import kernels
from gateway.daemon.assembly import Daemon
from gateway.daemon.control_server import Command, claim, serve_commands
from gateway.daemon.draining import drain
from gateway.daemon.metrics import collect
from gateway.daemon.status import describe
from gateway.errors import GatewayError
from gateway.policy.loading import policy_name
from gateway.policy.names import Candidate
from gateway.ports.metrics import metrics_page
from gateway.ports.sockets import Sockets
from gateway.system.serving import repeating
from gateway.system.signals import Signals
from gateway.system.supervisor import Supervisor
from gateway.system.tuning import allow_more_files, settle_in
from gateway.system.web import Page, serve_pages

log = logging.getLogger(__name__)

_UNHEALTHY_SECONDS = 2


def run(config: Config, signals: Signals) -> None:
    """Carry packets until told to stop, then drain."""
    allow_more_files()
    folder = state_dir(config.file, config.state_dir)
    with claim(folder), Sockets(config) as sockets:
        kernels.load_gateway(config)
        daemon, supervisor = Daemon(config, folder, sockets), Supervisor()

        def run_slot() -> None:
            daemon.loop.run_slot()
            daemon.handover.run_pending()
            supervisor.beat()

        settle_in()
        with _attended(daemon, folder, signals):
            daemon.storage.note_risks(config)
            policy = policy_name(daemon.scheduler.in_service)
            log.info("ready: policy %s, metrics on %s", policy, config.metrics)
            supervisor.tell("READY=1")
            while not signals.stops:
                run_slot()
            daemon.draining = True
            log.info("draining for up to %g ms", daemon.config.drain_ms)
            supervisor.stopping(daemon.config.drain_ms)
            deadline = time.monotonic() + daemon.config.drain_ms / 1000
            drain(daemon, run_slot, give_up=lambda: signals.stops > 1)
            taken = daemon.monitor.await_consumers(
                lambda: time.monotonic() > deadline or signals.stops > 1
            )
        sockets.finish(1000 * (deadline - time.monotonic()) if signals.stops == 1 else 0, taken)


@contextlib.contextmanager
def _attended(daemon: Daemon, folder: Path, signals: Signals) -> Iterator[None]:
    def tend() -> None:
        with contextlib.suppress(GatewayError):  # a refusal has been logged and counted
            if signals.reload:
                signals.reload = False
                daemon.reload()
            daemon.watch_policy_file()
            daemon.save_choice()
            daemon.redial()

    with (
        daemon.monitor.on_duty(),
        daemon.bridge.running(),
        serve_pages(daemon.config.metrics, _pages(daemon)),
        serve_commands(folder, _commands(daemon)),
        repeating(0.25, tend),
        repeating(0.1, daemon.free_stuck_policy),
        contextlib.closing(daemon.handover),
    ):
        yield


def _pages(daemon: Daemon) -> dict[str, Page]:
    def health() -> tuple[HTTPStatus, bytes]:
        if daemon.loop.overdue_seconds > _UNHEALTHY_SECONDS:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"the slot loop has stalled\n"
        return HTTPStatus.OK, b"ok\n"

    def readiness() -> tuple[HTTPStatus, bytes]:
        if daemon.draining:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"draining\n"
        return daemon.bridge.readiness() if daemon.bridge.problems else health()

    return {
        "/metrics": metrics_page(lambda: collect(daemon)),
        "/healthz": health,
        "/readyz": readiness,
    }


def _commands(daemon: Daemon) -> dict[str, Command]:
    def then_status(change: Callable[..., None]) -> Command:
        def command(**arguments: Any) -> dict[str, Any]:
            change(**arguments)
            return describe(daemon)

        return command

    return {
        "status": lambda: describe(daemon),
        "record": daemon.record,
        "swap": then_status(lambda **fields: daemon.swap(Candidate(**fields))),
        "rollback": then_status(daemon.rollback),
        "reload": then_status(daemon.reload),
    }
