"""Both ends of the uplink's carriers, and relays between them, on loopback and a fake clock."""

import contextlib
import heapq
import itertools
import random
import select
import socket
import time
from collections import defaultdict

import pytest
import zmq

from gateway.config.addresses import HostPort
from gateway.ports.keys import Keys
from gateway.uplink.carriers.dialler import Dialler
from gateway.uplink.carriers.listener import Listener
from gateway.uplink.carriers.reactor import NEVER_NS

both = pytest.mark.parametrize("scheme", ["quic", "tcp"])
NOISE = random.Random(0).randbytes(400_000)
SECOND = 1_000_000_000
RECEIVER, SITE, STRANGER = (zmq.curve_keypair() for _ in range(3))
SITE_KEYS = Keys(*SITE, RECEIVER[0])


def listing(**sites):
    return Keys(*RECEIVER, names=frozenset((name, pair[0]) for name, pair in sites.items()))


def free_place():
    while True:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind(("127.0.0.1", 0))
            with contextlib.suppress(OSError):
                udp.bind(tcp.getsockname())
                return HostPort(*tcp.getsockname())


class Session:
    """Keeps what it is given."""

    def __init__(self, connection):
        self.connection, self.notes, self.closed = connection, [], []
        self.pieces = defaultdict(list)

    def on_data(self, channel, offset, data, now_ns):
        self.pieces[channel].append((offset, data))

    def on_note(self, note, now_ns):
        self.notes.append(note)

    def on_closed(self, problem, now_ns):
        self.closed.append(problem)

    def stream(self, channel):
        """Up to the first gap."""
        whole = bytearray()
        for offset, data in sorted(self.pieces[channel]):
            if offset <= len(whole):
                whole[offset : offset + len(data)] = data
        return bytes(whole)


class World:
    def __init__(self):
        # Far from the real clock, so that the kernel's stamps are set aside.
        self.now = time.monotonic_ns() + 86400 * SECOND
        self.parts, self.gateways, self.receivers, self.refusals = [], [], [], []
        self.keys, self.patience_ms = listing(farm=SITE), 1

    def add(self, part):
        self.parts.append(part)
        return part

    def remove(self, part):
        self.parts.remove(part)
        part.close()

    def listen(self, *endpoints, keyed=True):
        keys = (lambda: self.keys) if keyed else None
        on_open = self._opener(self.receivers)
        return self.add(Listener(list(endpoints), keys, on_open, self._on_refusal))

    def dial(self, scheme, place, site="farm", keys=SITE_KEYS):
        return self.add(Dialler(scheme, place, site, 2, keys, self._opener(self.gateways)))

    def connect(self, scheme, **path):
        """The two sessions. With a path, QUIC goes through `self.relay`."""
        self.place = place = free_place()
        self.listener = self.listen((scheme, place))
        if path:
            self.relay = self.add(Relay(place, **path))
            place = self.relay.place
        self.dialler = self.dial(scheme, place)
        self.until(lambda: self.gateways and self.receivers, 120)
        return self.gateways[-1], self.receivers[-1]

    def until(self, condition, seconds=30):
        """The clock moves only while no socket is ready."""
        end = self.now + int(seconds * SECOND)
        give_up = time.monotonic() + 3
        while not condition():
            if self.now < end:
                give_up = time.monotonic() + 3
            # TCP's timers, and look-ups, run on the real clock.
            assert time.monotonic() < give_up, "it never happened"
            self._step(end)

    def run(self, seconds):
        end = self.now + int(seconds * SECOND)
        self.until(lambda: self.now >= end, seconds)

    def _step(self, end):
        waiting = select.poll()
        for part in self.parts:
            waiting.register(part.descriptor, select.POLLIN)
        if not waiting.poll(self.patience_ms):
            due = min(end, self.now + SECOND // 4, *(part.due_ns for part in self.parts))
            self.now = max(self.now, due)
        for part in self.parts:
            part.attend(self.now)

    def _on_refusal(self, problem, peer):
        self.refusals.append(problem)

    def _opener(self, sessions):
        def on_open(connection, now_ns):
            sessions.append(Session(connection))
            return sessions[-1]

        return on_open


class Relay:
    """A path for one gateway's datagrams. Like a NAT, it has a far port for each of its sockets."""

    def __init__(self, to, trip=0.0, loss=0.0, jitter=0.0, copies=0.0, bits=1e12, seed=1):
        self.trip, self.loss, self.jitter, self.copies, self.bits = trip, loss, jitter, copies, bits
        self.outbound, self.delivered = [], []  # the second has what reached the gateway
        self._to, self._random = (to.host, to.port), random.Random(seed)
        self._epoll = select.epoll()
        self.descriptor = self._epoll.fileno()
        self._near, self._gateway = self._socket(), None
        self._far = defaultdict(self._socket)
        self.place = HostPort(*self._near.getsockname())
        self._queue, self._order, self._free_ns = [], itertools.count(), [0, 0]

    @property
    def due_ns(self):
        return self._queue[0][0] if self._queue else NEVER_NS

    def change_port(self):
        old, self._far[self._gateway] = self._far[self._gateway], self._socket()
        old.close()
        return self._far[self._gateway].getsockname()[1]

    def attend(self, now):
        for gateway, source in [*self._far.items(), (None, self._near)]:
            is_out = source is self._near
            with contextlib.suppress(BlockingIOError):
                while True:
                    data, sender = source.recvfrom(2000)
                    if is_out:
                        self._gateway = sender
                        self.outbound.append((now, data))
                    self._carry(data, is_out, gateway or sender, now)
        for _ in range(32):
            if self.due_ns <= now:
                _, _, is_out, data, gateway = heapq.heappop(self._queue)
                if is_out:
                    self._far[gateway].sendto(data, self._to)
                else:
                    self._near.sendto(data, gateway)
                    self.delivered.append((now, data))

    def close(self):
        for each in (self._near, *self._far.values(), self._epoll):
            each.close()

    def _carry(self, data, is_out, gateway, now):
        sent = max(now, self._free_ns[is_out]) + int((len(data) + 28) * 8 / self.bits * SECOND)
        self._free_ns[is_out] = sent
        for _ in range(1 + (self._random.random() < self.copies)):
            if self._random.random() >= self.loss:
                due = sent + int((self.trip / 2 + self._random.random() * self.jitter) * SECOND)
                heapq.heappush(self._queue, (due, next(self._order), is_out, data, gateway))

    def _socket(self):
        made = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
        made.bind(("127.0.0.1", 0))
        self._epoll.register(made, select.EPOLLIN)
        return made


def send(world, session, channel, data):
    session.connection.write(channel, data)
    return session.connection.flush(world.now)


def carries(world, gateway, receiver):
    before = receiver.stream(1)
    send(world, gateway, 1, b"alarm")
    world.until(lambda: receiver.stream(1) == before + b"alarm")
