"""The gateway's way out: keeps one connection to the receiver, and says why if it has none.

A try is a whole handshake. Tries at different addresses overlap, so that a long path has time to
answer, and the first to be answered ends the others. While none is, the dialler knocks, and an
answer to a knock starts a fresh try at once. `timetable` says when each is due.
"""

import contextlib
from pathlib import Path

from gateway.ports.keys import Keys
from gateway.ports.names import Addresses
from gateway.uplink.carriers.handshake import Visitor
from gateway.uplink.carriers.interface import MAX_CHANNELS, OnOpen, Place, Problem, Scheme
from gateway.uplink.carriers.knocks import QuicKnocks, TcpKnocks
from gateway.uplink.carriers.link import HANDSHAKE_NS, Link
from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.problems import REFUSALS, STALLED, unanswered
from gateway.uplink.carriers.quic_link import DialledQuic
from gateway.uplink.carriers.reactor import Reactor
from gateway.uplink.carriers.tcp_client import DialledTcp
from gateway.uplink.carriers.timetable import Timetable

_SECOND_NS = 1_000_000_000
# Between looks at a look-up that is awaited, and at tries that may have run out of time.
_LOOK_UP_NS, _GLANCE_NS = _SECOND_NS // 10, _SECOND_NS
# A connection makes up for earlier trouble once it has lasted this long, or longer if it is then
# refused. So one that ends as soon as it opens is not dialled in a tight loop.
_STEADY_NS, _STEADY_REFUSED_NS = 2 * _SECOND_NS, 30 * _SECOND_NS
# How long a try may hear nothing: before its first answer, and after.
_UNANSWERED_NS, _STALLED_NS = 10 * _SECOND_NS, 25 * _SECOND_NS


class Dialler:
    def __init__(
        self,
        scheme: Scheme,
        place: Place,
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
        self._link: Link | None = None
        self._tries: dict[Link, Place] = {}
        self._meter, self._timetable = Meter(), Timetable(keepalive_s)
        knocks = QuicKnocks if scheme == "quic" else TcpKnocks
        self._knocks = knocks(self.reactor, self._meter, self._on_answer)
        # Where the last connection was made, and where a knock has just been answered.
        self._known_good: Place | None = None
        self._inviting: Place | None = None
        self._now_ns = self._bytes_at_pause = 0
        self.reactor.call_by(0, self._dial)

    @property
    def due_ns(self) -> int:
        return self.reactor.due_ns

    @property
    def ip_bytes(self) -> tuple[int, int]:
        """Sent and received since the start. Any thread may ask."""
        return self._meter.read()

    @property
    def is_wanted(self) -> bool:
        """Whether anything waits to be sent: true unless the owner says otherwise."""
        return self._timetable.is_wanted

    @is_wanted.setter
    def is_wanted(self, is_wanted: bool) -> None:
        if is_wanted and not self.is_wanted:
            self.reactor.call_by(0, self._dial)
        self._timetable.is_wanted = is_wanted

    def hurry(self) -> None:
        """Forget any back-off, and dial now."""
        self._timetable.reset()
        self.reactor.call_by(0, self._dial)

    def attend(self, now_ns: int) -> None:
        self._now_ns = now_ns
        self.reactor.run(now_ns)
        if best := self._answered():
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
        self._link, self._known_good, self.problem = link, self._tries.pop(link), None
        self._timetable.trip_ns = link.handshake_ns

    def ended(self, link: Link, problem: Problem, now_ns: int) -> None:
        now_ns, is_refused = max(now_ns, self._now_ns), problem.kind in REFUSALS
        if link is self._link:
            self._link = None
            if now_ns - link.began_ns > (_STEADY_REFUSED_NS if is_refused else _STEADY_NS):
                self._timetable.reset()
        elif not self._tries.pop(link, None):
            return
        elif not link.is_answered and problem.kind == "silence":
            self.problem = unanswered(link.peer, problem.text)
            return
        self.problem = problem
        self._pause(is_refused, now_ns)

    def _pause(self, is_refused: bool, now_ns: int) -> None:
        before, self._bytes_at_pause = self._bytes_at_pause, sum(self.ip_bytes)
        self._timetable.pause(is_refused, self._bytes_at_pause - before, now_ns)
        self.reactor.call_by(self._timetable.resume_ns, self._dial)

    def _on_answer(self, place: Place) -> None:
        """It waits for the other sockets to be read, since a try may have been answered too."""
        self._inviting = place
        self.reactor.call_by(0, self._dial)

    def _dial(self, now_ns: int) -> None:
        if self._link:
            return
        self._expire(now_ns)
        due_ns = now_ns + _GLANCE_NS
        if not self._answered():
            self._reach_out(now_ns)
            next_ns = min(self._timetable.try_ns, self._timetable.knock_ns)
            due_ns = min(due_ns, next_ns if next_ns > now_ns else now_ns + _LOOK_UP_NS)
        self.reactor.call_by(due_ns, self._dial)

    def _reach_out(self, now_ns: int) -> None:
        timetable = self._timetable
        if place := self._inviting:
            # Tries that a knock has beaten are taken for lost. The pause is in case this one is.
            self._abandon()
            self._known_good = None
            self._pause(False, now_ns)
            self._try(place, now_ns)
        elif now_ns >= timetable.try_ns:
            if place := self._next_place():
                self._try(place, now_ns)
        elif now_ns >= timetable.knock_ns and (place := self._next_place()):
            timetable.note_knock(now_ns)
            for each in {place, self._known_good or place}:
                with contextlib.suppress(OSError):  # the next try says why
                    self._knocks.knock(each, timetable.trip_ns, now_ns)

    def _expire(self, now_ns: int) -> None:
        for link in list(self._tries):
            if not link.is_answered and now_ns - link.began_ns >= _UNANSWERED_NS:
                cause = link.trouble if isinstance(link, DialledQuic) else ""
                link.fail(Problem("silence", cause), now_ns)
            elif now_ns - link.heard_ns > _STALLED_NS or now_ns - link.began_ns > HANDSHAKE_NS:
                link.fail(STALLED, now_ns)

    def _next_place(self) -> Place | None:
        if not self._addresses:
            return self._place
        if not (place := self._addresses.next()) and (text := self._addresses.problem):
            self.problem = Problem("lookup", f"{text}; check the name, and this host's DNS")
        return place

    def _try(self, place: Place, now_ns: int) -> None:
        self._timetable.note_try(now_ns)
        # A try repeats its first packet by itself, and a second would fill a slow link.
        if place in self._tries.values():
            return
        self._timetable.note_knock(now_ns)  # it does for one
        handshake, meter = Visitor(*self._identity), self._meter
        link: Link
        try:
            if self._scheme == "tcp" or isinstance(place, Path):
                link = DialledTcp(self, handshake, place, meter, self._keepalive_s, now_ns)
            else:
                link = DialledQuic(self, handshake, place, meter, now_ns)
            self._tries[link] = place
        except OSError as error:
            self.problem = unanswered(place, error.strerror or "")

    def _answered(self) -> Link | None:
        return next((link for link in self._tries if link.is_answered), None)

    def _abandon(self, all_but: Link | None = None) -> None:
        self._knocks.stop()
        self._inviting = None
        for link in [each for each in self._tries if each is not all_but]:
            del self._tries[link]
            link.close("closed", "the gateway has given up this try")
