"""Looks up hosts away from the packet path: with DNS silent, a look-up takes many seconds."""

import logging
import socket
import threading
import time

from gateway.config.addresses import HostPort

log = logging.getLogger(__name__)

_RETRY_SECONDS, _FRESH_SECONDS = 2, 30


def look_up(place: HostPort) -> list[HostPort]:
    """Every address of a host, IPv4 and IPv6, best first. It waits, and raises `OSError`."""
    try:
        found = socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
    except UnicodeError:
        raise OSError(0, "not a valid host name") from None
    return list(dict.fromkeys(HostPort(str(each[4][0]), place.port) for each in found))


class Addresses:
    """The addresses to try for a host, in turn. They are kept through a look-up that fails."""

    def __init__(self, place: HostPort) -> None:
        self.problem: str | None = None
        self._place = place
        self._known = [] if place.is_name else [place.from_this_host()]
        self._turn, self._next_look_up = -1, 0.0
        self._refresh()

    def next(self) -> HostPort | None:
        """The one after the last, or None until one is known. It never waits."""
        self._refresh()
        if not (known := self._known):
            return None
        self._turn += 1
        return known[self._turn % len(known)]

    def _refresh(self) -> None:
        if self._place.is_name and time.monotonic() >= self._next_look_up:
            self._next_look_up = float("inf")
            threading.Thread(target=self._look_up, daemon=True).start()

    def _look_up(self) -> None:
        try:
            self._known, self.problem = look_up(self._place), None
        except OSError as error:
            problem = f"cannot look up {self._place.host}: {error.strerror}"
            if problem != self.problem:
                log.warning("%s", problem)
            self.problem = problem
        self._next_look_up = time.monotonic() + (_RETRY_SECONDS if self.problem else _FRESH_SECONDS)
