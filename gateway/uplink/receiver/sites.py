"""Admits sites, passes on what they send, and tells them what has been delivered."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from gateway.uplink import protocol, stream
from gateway.uplink.carriers.interface import CONTROL, Connection
from gateway.uplink.protocol import Refusal
from gateway.uplink.receiver.inbox import Inbox
from gateway.uplink.receiver.outlet import Outlet
from gateway.uplink.receiver.standing import Noticeboard
from gateway.uplink.receiver.visit import Visit

log = logging.getLogger(__name__)

MAX_SITES = 1_000
REASONS = (
    "protocol",
    "malformed",
    "key",
    "revoked",
    "name",
    "class",
    "duplicate",
    "limit",
    "silence",
)

_SECOND = 1_000_000_000
_TEND_NS = _SECOND // 4
_GRACE_NS = 15 * _SECOND  # beyond a site's `keepalive_s`, and for a hello
_LOG_NS = 60 * _SECOND


@dataclass(eq=False)
class Site:
    name: str
    inboxes: dict[str, Inbox] = field(default_factory=dict)
    board: Noticeboard = field(default_factory=Noticeboard)
    visit: Visit | None = None
    session: str = ""
    parted_ns: int = 0  # when its last connection was last heard from
    # Another gateway that wants the name, which it gets unless this one answers in time.
    rival: Visit | None = None

    @property
    def heard_ns(self) -> int:
        visit = self.visit  # read once, as other threads ask
        return visit.connection.heard_ns if visit else self.parted_ns


class Receiver:
    """It is handed times, and never waits. A packet is acknowledged once it has been
    delivered or handed over, so until then a restart here costs nothing.
    """

    def __init__(self, outlets: dict[str, Outlet]) -> None:
        self.outlets, self.sites = outlets, dict[str, Site]()
        self.refusals = dict.fromkeys(REASONS, 0)
        self.visits: dict[Visit, None] = {}
        self.fresh: dict[Inbox, Outlet] = {}  # those that have new bytes
        self._distinct = list(dict.fromkeys(outlets.values()))
        self._owners: dict[Inbox, Site] = {}
        self._owed: dict[Visit, None] = {}
        self._logged: dict[str, int] = {}
        self._tend_ns, self._had_consumers, self._is_leaving = 0, [False], False
        stream.load_kernels()

    @property
    def due_ns(self) -> int:
        """When `step` is next needed, unless a connection or a blocked outlet needs it sooner."""
        reports = (each.report_ns for each in self._owed)
        return min([self._tend_ns, *reports, *(each.due_ns for each in self._distinct)])

    @property
    def unsafe_packets(self) -> int:
        """Those that are held, and that no connected gateway has."""
        pairs = self._owners.items()
        return sum(inbox.orphans if site.visit else inbox.held_packets for inbox, site in pairs)

    def roll(self, expected: Iterable[str]) -> list[Site]:
        """Every site that it knows, and a blank for each other that is expected. Any thread may."""
        known = self.sites.copy()
        return [*known.values(), *(Site(name) for name in sorted(set(expected) - known.keys()))]

    def open(self, connection: Connection, now_ns: int) -> Visit:
        self.visits[visit := Visit(self, connection, now_ns)] = None
        return visit

    def step(self, now_ns: int) -> None:
        """Deliver what has come, and report on it."""
        if self._is_leaving:
            return
        for inbox, outlet in self.fresh.items():
            inbox.sort_out(now_ns)
            outlet.add(inbox)
        self.fresh.clear()
        for outlet in self._distinct:
            is_due = outlet.turns or outlet.is_blocked or outlet.confirms
            for inbox in outlet.deliver(now_ns) if is_due else ():
                if visit := self._owners[inbox].visit:
                    self.owe_report(visit)
        if (consumers := [each.has_consumers for each in self._distinct]) != self._had_consumers:
            self._had_consumers, self._tend_ns = consumers, now_ns
        if now_ns >= self._tend_ns:
            self._tend(now_ns)
        for visit in [each for each in self._owed if each.report_ns <= now_ns]:
            del self._owed[visit]
            visit.report(now_ns)

    def leave(self, now_ns: int) -> None:
        """Deliver no more, and have each gateway hang up once it has heard what was delivered."""
        self._is_leaving = True
        for visit in list(self.visits):
            visit.report(now_ns)
            visit.connection.write(CONTROL, protocol.frame(protocol.LEAVING))
            visit.connection.flush(now_ns)

    def owe_report(self, visit: Visit) -> None:
        if visit in self.visits:
            self._owed[visit] = None

    def admit(self, visit: Visit, now_ns: int) -> None:
        """Raises `Refusal`."""
        assert visit.hello is not None
        if unknown := [each for each in visit.hello.classes if each not in self.outlets]:
            cause = f"the receiver has no class {', '.join(map(repr, unknown))}"
            raise Refusal("class", f"{cause}; add it there, or rename it")
        if self._is_leaving:
            self._close(visit, "closed", "the receiver is stopping")
            return
        site = self.sites.get(visit.connection.site) or self._new_site(visit.connection.site)
        if site.visit and site.session != visit.hello.session:
            if site.rival:
                raise _duplicate()
            site.rival, visit.opened_ns = visit, now_ns
            self._challenge(site, now_ns)
        else:
            self._welcome(site, visit, now_ns)

    def refuse(self, visit: Visit, refusal: Refusal, now_ns: int) -> None:
        if visit in self.visits:
            text = f"site {visit.connection.site!r}: {refusal}"
            self.note_refusal(refusal.reason, text, now_ns)
            self._close(visit, "refused", f"refused: {text}")

    def note_refusal(self, reason: str, text: str, now_ns: int) -> None:
        self.refusals[reason if reason in self.refusals else "protocol"] += 1
        self._logged = {each: until for each, until in self._logged.items() if until > now_ns}
        if text not in self._logged and len(self._logged) < 100:
            self._logged[text] = now_ns + _LOG_NS
            log.warning("refused a gateway: %s", text)

    def part(self, visit: Visit, cause: str) -> None:
        self.visits.pop(visit, None)
        self._owed.pop(visit, None)
        visit.routes = []
        if (site := self.sites.get(visit.connection.site)) and site.visit is visit:
            site.visit, site.parted_ns = None, visit.connection.heard_ns
            log.info("site %r has left: %s", site.name, cause)
        elif site and site.rival is visit:
            site.rival = None

    def _close(self, visit: Visit, kind: str, text: str) -> None:
        visit.connection.close(kind, text)
        self.part(visit, text)

    def _welcome(self, site: Site, visit: Visit, now_ns: int) -> None:
        assert visit.hello is not None
        if site.visit:
            self._close(site.visit, "closed", "a new connection has taken its place")
        label = np.frombuffer(bytearray(site.name.encode()), np.uint8)
        routes = []
        for name in visit.hello.classes:
            outlet = self.outlets[name]
            inbox = site.inboxes.setdefault(
                name, Inbox(label, outlet.max_frames, outlet.note_change)
            )
            self._owners[inbox] = site
            inbox.sort_out(now_ns)  # what an earlier session left may be nowhere else
            outlet.add(inbox)
            routes.append((inbox, outlet))
        is_new = site.session != visit.hello.session
        site.session, site.visit = visit.hello.session, visit
        visit.welcome(routes, is_new, now_ns)
        log.info("site %r has connected from %s", site.name, visit.connection.peer)

    def _new_site(self, name: str) -> Site:
        if len(self.sites) >= MAX_SITES:
            quietest = min(self.sites.values(), key=lambda each: (bool(each.visit), each.heard_ns))
            if (
                quietest.visit
                or quietest.rival
                or any(i.held_packets for i in quietest.inboxes.values())
            ):
                raise Refusal("limit", f"the receiver has {MAX_SITES:,} sites already")
            for inbox in self.sites.pop(quietest.name).inboxes.values():
                del self._owners[inbox]
                self.fresh.pop(inbox, None)
                for outlet in self._distinct:
                    outlet.turns.pop(inbox, None)
        self.sites[name] = Site(name)
        return self.sites[name]

    def _challenge(self, site: Site, now_ns: int) -> None:
        """A gateway that has crashed and come back looks just like a second one with its name."""
        rival, holder = site.rival, site.visit
        assert rival is not None
        if holder and holder.connection.heard_ns > rival.opened_ns:
            self.refuse(rival, _duplicate(), now_ns)
        elif holder and now_ns < rival.opened_ns + _SECOND + holder.connection.handshake_ns:
            holder.connection.post(protocol.PING)
            holder.connection.flush(now_ns)
        else:
            site.rival = None
            self._welcome(site, rival, now_ns)

    def _tend(self, now_ns: int) -> None:
        self._tend_ns = now_ns + _TEND_NS
        for site in [each for each in self.sites.values() if each.rival]:
            self._challenge(site, now_ns)
        for visit in list(self.visits):
            if not visit.hello:
                heard_ns, keepalive_s = visit.opened_ns, 0.0
            else:
                heard_ns, keepalive_s = visit.connection.heard_ns, visit.hello.keepalive_s
            if now_ns - heard_ns > keepalive_s * _SECOND + _GRACE_NS:
                self._close(visit, "silence", "the receiver heard nothing for too long")
            elif visit.has_news(now_ns):
                self.owe_report(visit)


def _duplicate() -> Refusal:
    cause = "another gateway is connected under that name"
    return Refusal("duplicate", f"{cause}; give each its own uplink.site")
