"""Runs a standard-library server on a thread of its own."""

import contextlib
import logging
import select
import socket
import socketserver
import sys
import threading
from collections.abc import Iterator

log = logging.getLogger(__name__)


@contextlib.contextmanager
def serving(server: socketserver.BaseServer) -> Iterator[None]:
    """Serve until the block ends. Unlike `serve_forever`, it neither polls nor is slow to stop."""
    stop, stopped = socket.socketpair()
    server.handle_error = _log_error  # type: ignore[method-assign,assignment]
    server.timeout = 0

    def serve() -> None:
        while stopped.fileno() not in select.select([server.fileno(), stopped.fileno()], (), ())[0]:
            server.handle_request()

    thread = threading.Thread(target=serve, daemon=True)
    with server, stop, stopped:
        thread.start()
        try:
            yield
        finally:
            stop.shutdown(socket.SHUT_WR)
            thread.join()


def _log_error(*_: object) -> None:
    if not isinstance(sys.exception(), OSError):  # a client that went away is not news
        log.exception("a request failed")
