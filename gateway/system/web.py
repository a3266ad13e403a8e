"""Serves a few pages over HTTP, away from the slot loop."""

import socket
import socketserver
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from gateway.config.addresses import HostPort
from gateway.errors import GatewayError
from gateway.system.serving import serving

type Page = Callable[[], tuple[HTTPStatus, bytes]]


@contextmanager
def serve_pages(address: HostPort, pages: dict[str, Page]) -> Iterator[None]:
    """Answer GET requests for the paths in `pages`."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            page = pages.get(self.path.partition("?")[0])
            status, body = page() if page else (HTTPStatus.NOT_FOUND, "\n".join(pages).encode())
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: Any) -> None:
            """Requests are not worth a line each."""

    both = address.host == "*" and socket.has_dualstack_ipv6()

    # Not `HTTPServer`, which asks DNS for its own name: a connection that no configuration names.
    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
        allow_reuse_address = daemon_threads = True

        def server_bind(self) -> None:
            if both:
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            super().server_bind()

    try:
        server = Server(("" if address.host == "*" else address.host, address.port), Handler)
    except OSError as error:
        raise GatewayError(f"cannot serve metrics on {address}: {error.strerror}") from None
    with serving(server):
        yield
