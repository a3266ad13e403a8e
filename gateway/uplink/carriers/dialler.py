"""The gateway's way out: keeps one connection to the receiver, and says why if it has none.

Tries overlap, so that a long path has time to answer while a short one that comes back, or
another of the name's addresses, is found at once. The first to be answered ends the others.
"""

import random
from pathlib import Path

from gateway.config.addresses import HostPort
from gateway.ports.keys import Keys
from gateway.ports.names import Addresses
from gateway.uplink.carriers.handshake import Visitor
from gateway.uplink.carriers.interface import MAX_CHANNELS, OnOpen, Problem, Scheme
from gateway.uplink.carriers.link import HANDSHAKE_NS, Link
from gateway.uplink.carriers.problems import REFUSALS, STALLED, unanswered
from gateway.uplink.carriers.quic_link import DialledQuic
from gateway.uplink.carriers.reactor import Reactor
from gateway.uplink.carriers.tcp_client import DialledTcp

_SECOND_NS = 1_000_000_000
# Between tries: at first, at most, and at most after a silence of `_LONG_NS`.
_SOON_NS, _GAP_NS, _LONG_GAP_NS = _SECOND_NS // 10, _SECOND_NS, 3 * _SECOND_NS
_LONG_NS = 60 * _SECOND_NS
_MAX_REFUSED_NS = 30 * _SECOND_NS
# How long a try may hear nothing: before its first answer, and after.
_UNANSWERED_NS, _STALLED_NS = 10 * _SECOND_NS, 25 * _SECOND_NS


class Dialler:
    def __init__(
        self,
        scheme: Scheme,
        place: HostPort | Path,
        site: str,
        channels: int,
        keys: Keys | None,
        on_open: OnOpen,
        keepalive_s: float = 25,
    ) -> None:
        if channels > MAX_CHANNELS or (scheme == "quic" and isinstance(place, Path)):
            raise ValueError(f"{scheme} cannot carry {channels} classes to {place}")
        self._scheme, self._place, self.on_open = scheme, place, on_open
        self._keepalive_s = keepalive_s
        self._identity = site, channels, keys
        self._addresses = None if isinstance(place, Path) else Addresses(place)
        self.reactor = Reactor()
        self.descriptor = self.reactor.descriptor
        self.problem: Problem | None = Problem("silence", f"no answer from {place} yet")
        # Whether anything waits to be sent. The owner keeps it current.
        self.is_wanted = False
        self._link: Link | None = None
        self._tries: list[Link] = []
        self._next_try_ns = self._pause_ns = self._now_ns = 0
        self._down_since_ns: int | None = None
        self.reactor.call_by(0, self._dial)

    @property
    def due_ns(self) -> int:
        return self.reactor.due_ns

    @property
    def ip_bytes(self) -> tuple[int, int]:
        """Sent and received since the start. Any thread may ask."""
        return 0, 0

    def hurry(self) -> None:
        """Forget any back-off, and dial now."""
        self._next_try_ns = self._pause_ns = 0
        self.reactor.call_by(0, self._dial)

    def attend(self, now_ns: int) -> None:
        self._now_ns = now_ns
        self.reactor.run(now_ns)
        if len(self._tries) > 1 and (best := self._answered()):
            self._abandon(all_but=best)

    def drop(self, problem: Problem, now_ns: int) -> None:
        """Give up the connection, and dial again. Its handler is not told."""
        self._now_ns = now_ns
        if self._link:
            self._link.close(*problem)
        self.problem = problem

    def close(self) -> None:
        self._abandon()
        if self._link:
            self._link.close("closed", "the gateway has stopped")
        self.reactor.close()

    def opened(self, link: Link, now_ns: int) -> None:
        self._abandon(all_but=link)
        self._link, self._tries, self.problem, self._down_since_ns = link, [], None, None

    def ended(self, link: Link, problem: Problem, now_ns: int) -> None:
        now_ns = max(now_ns, self._now_ns)
        if link is self._link:
            self._link = None
            # One that ends as soon as it opens must not be dialled in a tight loop.
            is_steady = now_ns - link.began_ns > _MAX_REFUSED_NS
            if is_steady or (problem.kind not in REFUSALS and self._pause_ns > _GAP_NS):
                self._pause_ns = 0
        elif link in self._tries:
            self._tries.remove(link)
            if not link.is_answered and problem.kind == "silence":
                problem = unanswered(link.peer, problem.text)
                if self._tries:  # the later ones keep their own pace
                    self.problem = problem
                    return
        else:
            return
        self._back_off(problem, now_ns)

    def _back_off(self, problem: Problem, now_ns: int) -> None:
        self.problem = problem
        if problem.kind in REFUSALS:
            self._pause_ns = min(max(2 * self._pause_ns, _GAP_NS), _MAX_REFUSED_NS)
        else:
            self._pause_ns = min(max(2 * self._pause_ns, _SOON_NS), self._gap_ns(now_ns))
        # Spread out, since a receiver's restart cuts off a whole fleet at one moment.
        self._next_try_ns = now_ns + int(self._pause_ns * random.uniform(0.7, 1))
        self.reactor.call_by(self._next_try_ns, self._dial)

    def _gap_ns(self, now_ns: int) -> int:
        if self._down_since_ns is None:
            self._down_since_ns = now_ns
        return _LONG_GAP_NS if now_ns - self._down_since_ns > _LONG_NS else _GAP_NS

    def _dial(self, now_ns: int) -> None:
        if self._link:
            return
        is_due = now_ns >= self._next_try_ns
        self._expire(now_ns)
        if is_due:
            self._next_try_ns = now_ns + self._gap_ns(now_ns)
            if not self._answered():
                self._try(now_ns)
        self.reactor.call_by(self._next_try_ns, self._dial)

    def _expire(self, now_ns: int) -> None:
        for link in list(self._tries):
            if not link.is_answered and now_ns - link.began_ns >= _UNANSWERED_NS:
                cause = link.trouble if isinstance(link, DialledQuic) else ""
                link.fail(Problem("silence", cause), now_ns)
            elif now_ns - link.heard_ns > _STALLED_NS or now_ns - link.began_ns > HANDSHAKE_NS:
                link.fail(STALLED, now_ns)

    def _try(self, now_ns: int) -> None:
        place = self._addresses.next() if self._addresses else self._place
        if place is None:
            if self._addresses and (text := self._addresses.problem):
                self.problem = Problem("lookup", f"{text}; check the name, and this host's DNS")
            else:
                self._next_try_ns = now_ns + _SOON_NS
            return
        handshake = Visitor(*self._identity)
        try:
            if self._scheme == "tcp" or isinstance(place, Path):
                self._tries.append(DialledTcp(self, handshake, place, self._keepalive_s, now_ns))
            # QUIC repeats its first datagram by itself, and a second try would fill a slow link.
            elif all(link.peer != str(place) for link in self._tries):
                self._tries.append(DialledQuic(self, handshake, place, now_ns))
        except OSError as error:
            self._back_off(unanswered(place, error.strerror or ""), now_ns)

    def _answered(self) -> Link | None:
        return next((link for link in self._tries if link.is_answered), None)

    def _abandon(self, all_but: Link | None = None) -> None:
        tries, self._tries = self._tries, [all_but] if all_but else []
        for link in tries:
            if link is not all_but:
                link.close("closed", "the gateway has given up this try")
