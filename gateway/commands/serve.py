"""Commands that run a service."""

import contextlib
import logging
import queue
from collections.abc import Iterator

from gateway.commands.arguments import ConfigFile
from gateway.system.signals import Signals


def run(config: ConfigFile) -> None:
    """Run the gateway. SIGHUP reloads it; SIGTERM or Ctrl-C drains and stops it."""
    signals = Signals()
    from gateway.config import load_config

    site = load_config(config)
    from gateway.daemon import service

    with _logging():
        service.run(site, signals)


def receive(config: ConfigFile) -> None:
    """Run the far end of the uplink. SIGHUP reloads its clients; SIGTERM or Ctrl-C stops it."""
    signals = Signals()
    from gateway.config.receiver import load_receiver_config

    far_end = load_receiver_config(config)
    from gateway.daemon import kernels
    from gateway.uplink.receiver import service

    with _logging():
        kernels.load_receiver()
        service.receive(far_end, signals)


@contextlib.contextmanager
def _logging() -> Iterator[None]:
    """Write the log from a thread, so that a slow reader of it cannot hold up a slot."""
    from logging.handlers import QueueHandler, QueueListener

    records: queue.SimpleQueue[logging.LogRecord] = queue.SimpleQueue()
    logging.basicConfig(
        format="%(asctime)s %(levelname)s %(message)s", handlers=[QueueHandler(records)]
    )
    logging.getLogger("gateway").setLevel(logging.INFO)
    with QueueListener(records, logging.StreamHandler()):
        yield
