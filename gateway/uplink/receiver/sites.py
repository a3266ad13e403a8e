"""The far end of the uplink: admits sites, acknowledges what they send, and passes it on."""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import zmq

from gateway.config.receiver import ReceiverConfig
from gateway.ports import sizing
from gateway.ports.egress import Egress
from gateway.ports.monitor import Monitor
from gateway.system.waiting import wait
from gateway.uplink import protocol
from gateway.uplink.protocol import Ack, Hello, Packets, Piece, Refusal, Refused
from gateway.uplink.receiver.delivery import Delivery, Stream

log = logging.getLogger(__name__)

MAX_SITES = 1_000

_READ_MARK = 256
_MOST_READS = 64  # between deliveries
_SESSIONS_KEPT = 4
_LOG_SECONDS = 60
_POLLIN, _EVENTS = int(zmq.POLLIN), int(zmq.EVENTS)


@dataclass(eq=False)
class Site:
    name: str
    streams: dict[str, Stream] = field(default_factory=dict)
    routes: list[tuple[Delivery, Stream]] = field(default_factory=list)  # by channel
    peer: bytes = b""
    session: str = ""
    serials: dict[str, int] = field(default_factory=dict)  # the highest taken, by session
    heard: float = -math.inf
    heard_at: float = 0.0  # the same, by the calendar

    def is_connected(self, now: float) -> bool:
        return bool(self.peer) and now - self.heard < protocol.SILENCE_SECONDS


class Receiver:
    """Everything here runs on one thread, and nothing waits for a peer."""

    def __init__(self, config: ReceiverConfig, monitor: Monitor) -> None:
        self.sites: dict[str, Site] = {}
        self.refusals = dict.fromkeys(Refusal.REASONS, 0)
        self.deliveries: dict[str, Delivery] = {}
        self.is_open = True
        self._config, self._monitor = config, monitor
        self._peers: dict[bytes, Site] = {}
        self._logged: dict[str, float] = {}
        self._stalled: list[bool] = []
        shared: dict[object, Delivery] = {}
        for each in config.classes:
            if each.egress not in shared:
                socket = monitor.create(zmq.PUSH, each.egress, sizing.delivery_mark(config)).socket
                shared[each.egress] = Delivery(Egress(socket, each.framing_out), each.framing_out)
            self.deliveries[each.name] = shared[each.egress]
        self._outlets = list(shared.values())
        self._socket = monitor.create(zmq.ROUTER, config.listen, _READ_MARK).socket
        self._socket.probe_router = True  # greets each new connection with `PROMPT`
        self._socket.maxmsgsize = protocol.MAX_MESSAGE_BYTES
        self._has_keys = config.is_encrypted(config.listen)

    @property
    def is_empty(self) -> bool:
        return all(each.is_empty for each in self._outlets)

    def step(self, patience_seconds: float) -> None:
        """Read, deliver and acknowledge; then, if there is nothing more to do, wait."""
        now = time.monotonic()
        owed = self._read(now) if self.is_open else set()
        for outlet in self._outlets:
            outlet.deliver(now)
        if (stalled := [each.stalled for each in self._outlets]) != self._stalled:
            self._stalled, owed = stalled, set(self._peers.values())
        for site in owed:
            mask = sum(outlet.stalled << place for place, (outlet, _) in enumerate(site.routes))
            self._tell(site.peer, Ack(site.serials[site.session], mask).encode())
        if not (self.is_open and self._is_readable()):
            self._wait(patience_seconds)

    def _is_readable(self) -> bool:
        return bool(cast(int, self._socket.get(_EVENTS)) & _POLLIN)

    def _wait(self, seconds: float) -> None:
        if any(not each.is_blocked and not each.is_empty for each in self._outlets):
            return
        if any(each.is_blocked and not each.stalled for each in self._outlets):
            seconds = min(seconds, 0.01)
        watched = [each.egress.socket.fileno() for each in self._outlets]
        wait(watched + [self._socket.fileno()] * self.is_open, round(seconds * 1e9))

    def _read(self, now: float) -> set[Site]:
        """Returns the sites that are owed an acknowledgement."""
        owed = set()
        for _ in range(_MOST_READS):
            if not self._is_readable():
                break
            peer, frame = self._socket.recv(), self._socket.recv(copy=False)
            try:
                if frame.more:
                    self._socket.recv_multipart()
                    raise Refusal("malformed", "it sent a multipart message")
                if site := self._handle(peer, frame, now):
                    site.heard, site.heard_at = now, time.time()
                    owed.add(site)
            except Refusal as refusal:
                self._refuse(peer, refusal, now)
        return {site for site in owed if site.peer}

    def _handle(self, peer: bytes, frame: zmq.Frame, now: float) -> Site | None:
        message, site = protocol.parse(frame.buffer), self._peers.get(peer)
        if site and not self._is_from(site.name, frame):  # a peer may choose any routing id
            self._part(peer)
            site = None
        if isinstance(message, Hello):
            return self._admit(peer, message, frame, now)
        if site is None:  # the tail of a connection that has since been replaced, most likely
            if message == protocol.PING:
                self._tell(peer, protocol.PROMPT)
        elif isinstance(message, Packets | Piece):
            if message.channel >= len(site.routes):
                raise Refusal("malformed", "it sent a class that its hello did not name")
            if message.serial > site.serials[site.session]:
                delivery, stream = site.routes[message.channel]
                delivery.accept(stream, message)
                site.serials[site.session] = message.serial
        elif message == protocol.BYE:
            log.info("site %r has left", site.name)
            self._part(peer)
        return site

    def _is_from(self, name: str, frame: zmq.Frame) -> bool:
        key = str(frame.get("User-Id")).encode() if self._has_keys else b""
        return not self._has_keys or (name, key) in self._monitor.keys.names

    def _admit(self, peer: bytes, hello: Hello, frame: zmq.Frame, now: float) -> Site:
        name = hello.site
        if not self._is_from(name, frame):
            cause = f"its key is not the one in the receiver's clients_dir as {name}.key"
            raise Refusal("name", f"site {name!r}: {cause}; check uplink.site")
        if unknown := [each for each in hello.classes if each not in self.deliveries]:
            cause = f"the receiver has no class {', '.join(map(repr, unknown))}"
            raise Refusal("class", f"site {name!r}: {cause}; add it there, or rename it")
        if len(set(hello.classes)) < len(hello.classes):
            raise Refusal("malformed", f"site {name!r} names a class twice")
        site = self.sites.get(name) or self._new_site(name, now)
        if site.session != hello.session and site.is_connected(now):
            cause = "another gateway is connected under that name"
            raise Refusal("duplicate", f"site {name!r}: {cause}; give each its own uplink.site")
        if site.peer != peer:
            log.info("site %r has connected", name)
        self._part(peer)
        self._part(site.peer)
        self._peers[peer], site.peer = site, peer
        self._start_session(site, hello)
        return site

    def _new_site(self, name: str, now: float) -> Site:
        if len(self.sites) >= MAX_SITES:
            quietest = min(self.sites.values(), key=lambda each: each.heard)
            if quietest.is_connected(now) or any(each.held for each in quietest.streams.values()):
                raise Refusal("limit", f"site {name!r}: the receiver has {MAX_SITES:,} already")
            self._part(self.sites.pop(quietest.name).peer)
        self.sites[name] = Site(name)
        return self.sites[name]

    def _start_session(self, site: Site, hello: Hello) -> None:
        label = bytearray(site.name.encode() if self._config.uplink.site_frame else b"")
        for name in hello.classes:
            stream = site.streams.setdefault(name, Stream(np.frombuffer(label, np.uint8)))
            if site.session != hello.session:
                stream.partial = bytearray()
        site.routes = [(self.deliveries[name], site.streams[name]) for name in hello.classes]
        site.session = hello.session
        site.serials[site.session] = site.serials.pop(site.session, 0)
        site.serials = dict(list(site.serials.items())[-_SESSIONS_KEPT:])

    def _part(self, peer: bytes) -> None:
        if site := self._peers.pop(peer, None):
            site.peer = b""

    def _refuse(self, peer: bytes, refusal: Refusal, now: float) -> None:
        self.refusals[refusal.reason] += 1
        self._part(peer)
        self._tell(peer, Refused(str(refusal)).encode())
        self._logged = {text: until for text, until in self._logged.items() if until > now}
        if str(refusal) not in self._logged and len(self._logged) < 100:
            self._logged[str(refusal)] = now + _LOG_SECONDS
            log.warning("refused a gateway: %s", refusal)

    def _tell(self, peer: bytes, frame: bytes) -> None:
        """A ROUTER drops what it cannot send, and the next acknowledgement covers for that."""
        self._socket.send(peer, zmq.SNDMORE)
        self._socket.send(frame)
