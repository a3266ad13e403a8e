"""Runs servers and chores on threads of their own."""

import contextlib
import logging
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Iterator

from gateway.system.waiting import wait

log = logging.getLogger(__name__)

_HOUR_NS = 3_600 * 10**9


@contextlib.contextmanager
def serving(server: socketserver.TCPServer) -> Iterator[None]:
    """Serve until the block ends. Unlike `serve_forever`, it neither polls nor is slow to stop."""
    stop, stopped = socket.socketpair()
    server.handle_error = _log_error  # type: ignore[method-assign,assignment]
    server.timeout = 0

    def serve() -> None:
        while stopped.fileno() not in wait([server.fileno(), stopped.fileno()], _HOUR_NS):
            server.handle_request()

    thread = threading.Thread(target=serve, daemon=True)
    with server, stop, stopped:
        thread.start()
        try:
            yield
        finally:
            stop.shutdown(socket.SHUT_WR)
            thread.join()


@contextlib.contextmanager
def repeating(seconds: float, chore: Callable[[], None]) -> Iterator[None]:
    """Do a chore every so often, until the block ends."""
    stop = threading.Event()

    def repeat() -> None:
        while not stop.wait(seconds):
            try:
                chore()
            except Exception:
                log.exception("a background task failed")

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _log_error(*_: object) -> None:
    if not isinstance(sys.exception(), OSError):  # a client that went away is not news
        log.exception("a request failed")
