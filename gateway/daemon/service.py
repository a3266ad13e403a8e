"""Assembles a daemon, and runs it from start to stop."""

import gc
import logging
import signal
import sys
from contextlib import ExitStack
from dataclasses import asdict
from http import HTTPStatus
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from gateway.config import Config
from gateway.daemon.control_server import claim, serve_commands
from gateway.daemon.lane import open_lanes
from gateway.daemon.loop import SlotLoop
from gateway.daemon.metrics import Collector
from gateway.daemon.web import serve_pages
from gateway.links.live import ModelledLink
from gateway.policy.loading import policy_name
from gateway.scheduler import Scheduler
from gateway.site import state_dir
from gateway.wire.sockets import Sockets

log = logging.getLogger(__name__)

# How long another thread, rendering a scrape say, may keep the slot loop from the GIL.
_SWITCH_SECONDS = 0.0001


def run(config: Config) -> None:
    """Carry packets until SIGTERM or SIGINT. Call it from the main thread."""
    stopping: list[int] = []
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, lambda number, _: stopping.append(number))
    folder = state_dir(config.file, config.state_dir)
    link = ModelledLink(config)
    with ExitStack() as stack:
        stack.enter_context(claim(folder))
        scheduler = Scheduler(config)
        sockets = stack.enter_context(Sockets(config))
        loop = SlotLoop(scheduler, link, open_lanes(config, scheduler, sockets, link.peak))
        registry = CollectorRegistry()
        registry.register(Collector(loop))
        ProcessCollector(registry=registry)

        def status() -> dict[str, Any]:
            return {"classes": [asdict(each) for each in scheduler.report()]}

        pages = {"/metrics": lambda: (HTTPStatus.OK, generate_latest(registry))}
        stack.enter_context(serve_pages(config.metrics, pages))
        gc.freeze()  # a full collection of numba's objects would stall a slot
        sys.setswitchinterval(_SWITCH_SECONDS)
        stack.enter_context(serve_commands(folder, {"status": status}))
        log.info("ready: policy %r, metrics on %s", policy_name(scheduler.policy), config.metrics)
        while not stopping:
            loop.run_slot()
        sockets.close(linger_ms=1_000)
