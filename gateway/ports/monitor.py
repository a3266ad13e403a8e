"""Decides who may connect to a process's ZeroMQ sockets, and watches over those who have."""

import contextlib
import ctypes
import os
import resource
import socket as system
import struct
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import zmq
from zmq.utils import z85

from gateway.config.addresses import BrokerEnd, Endpoint
from gateway.config.host import Host
from gateway.ports import sizing
from gateway.ports.keys import Keys
from gateway.ports.peers import EVENTS, Peers
from gateway.ports.sockets import Sockets

_HANDSHAKE_SECONDS = 10
_PATROL_SECONDS = 1.0
_KEPT_FOR_CONSUMERS = 16


class Monitor:
    """The ZAP handler of a context, which fails closed, and the monitor of its sockets."""

    def __init__(self, config: Host, keys: Keys, sockets: Sockets) -> None:
        self.keys = keys
        self.endpoints: list[Peers] = []
        self._config, self._sockets = config, sockets
        self._lock = threading.Lock()
        self._reports: list[zmq.Socket[bytes]] = []
        self._zap = sockets.context.socket(zmq.REP)
        self._zap.bind("inproc://zeromq.zap.01")
        self._most_peers = self._first_heap = 0

    def create(
        self, kind: int, endpoint: Endpoint | BrokerEnd, mark: int, is_egress: bool = False
    ) -> Peers:
        """A socket under watch. It is bound or connected only once the monitor is on duty."""
        if isinstance(endpoint, BrokerEnd):
            endpoint = self._sockets.private(endpoint)
        socket, number = self._sockets.create(kind, endpoint, mark), len(self.endpoints)
        socket.handshake_ivl = 1000 * _HANDSHAKE_SECONDS
        if self._config.is_encrypted(endpoint) and endpoint.connects:
            self.keys.visit(socket, self.keys.server)
        elif self._config.is_encrypted(endpoint):
            self.keys.serve(socket, domain=b"%d" % number)
        socket.monitor(f"inproc://monitor{number}", EVENTS)
        reports = self._sockets.context.socket(zmq.PAIR)
        reports.rcvhwm = 0  # ZeroMQ's thread would wait for a full monitor
        reports.connect(f"inproc://monitor{number}")
        self._reports.append(reports)
        self.endpoints.append(Peers(endpoint, socket, is_egress))
        return self.endpoints[-1]

    def allow(self, keys: Keys) -> None:
        """Replace the lists of clients, and disconnect any that they no longer have."""
        with self._lock:
            old, self.keys = self.keys, replace(self.keys, names=keys.names, readers=keys.readers)
            for peers in self.endpoints:
                peers.expel(old.admitted(peers.are_consumers) - keys.admitted(peers.are_consumers))

    def send_away(self, peers: Peers) -> None:
        with self._lock:
            peers.send_away()

    def await_consumers(self, give_up: Callable[[], bool]) -> bool:
        """At a stop, wait until consumers have what was sent to them. Returns whether they do."""
        in_a_row = 0  # ZeroMQ may have been about to write more
        while True:
            with self._lock:
                found = [
                    c
                    for p in self.endpoints
                    if p.socket_kind == zmq.PUSH
                    for c in p.connections.values()
                ]
                in_a_row = in_a_row + 1 if all([each.has_taken_all() for each in found]) else 0  # noqa: C419
            if in_a_row > 2 or give_up():
                return in_a_row > 0
            time.sleep(0.005)

    @contextlib.contextmanager
    def on_duty(self) -> Iterator[None]:
        """Open every endpoint, and answer from a thread until the block ends."""
        # A peer takes two descriptors. The third is for those that come before they can be barred.
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most_peers = (limit - len(os.listdir("/proc/self/fd"))) // 3  # noqa: PTH208
        self._first_heap = _heap_bytes()
        stop, stopped = system.socketpair()
        thread = threading.Thread(target=self._serve, args=[stopped.fileno()], daemon=True)
        with stop, stopped:
            thread.start()
            try:
                for peers in self.endpoints:
                    if not peers.endpoint.needs_lookup:
                        self._sockets.attach(peers.socket, peers.endpoint)
                yield
            finally:
                for peers in self.endpoints:
                    peers.socket.disable_monitor()
                stop.shutdown(system.SHUT_WR)
                thread.join()
                for peers in self.endpoints:
                    peers.close()

    def _serve(self, stopped: int) -> None:
        poller, next_patrol = zmq.Poller(), 0.0
        for source in (*self._reports, self._zap, stopped):
            poller.register(source, zmq.POLLIN)
        while stopped not in (ready := dict(poller.poll(self._patience_ms()))):
            with self._lock:
                # Events first: a connection is always reported before its key is asked about.
                for peers, reports in zip(self.endpoints, self._reports, strict=True):
                    while reports.poll(0):
                        peers.note_event(*struct.unpack("=HI", reports.recv_multipart()[0]))
                        self._limit(peers)
                if self._zap in ready:
                    self._zap.send_multipart(self._verdict(self._zap.recv_multipart()))
                now, all_asked = time.monotonic(), not self._zap.poll(0)
                for peers in self.endpoints:
                    peers.sweep(now)
                    if all_asked:
                        peers.forget_closed()
                    if now >= next_patrol:
                        peers.patrol(now)
                    self._limit(peers)
                next_patrol = now + _PATROL_SECONDS if now >= next_patrol else next_patrol

    def _patience_ms(self) -> int:
        if any(peers.ending for peers in self.endpoints):
            return 2
        barred = any(peers.listener and peers.listener.is_barred for peers in self.endpoints)
        return 50 if barred else round(1000 * _PATROL_SECONDS)

    def _limit(self, peers: Peers) -> None:
        """Keep new peers out while there are no descriptors or memory for them."""
        if not peers.listener or peers.is_leaving:
            return
        count = sum(len(each.connections) for each in self.endpoints)
        most = self._most_peers - (0 if peers.are_consumers else _KEPT_FOR_CONSUMERS)
        is_crowded = (
            peers.unread_newcomers() >= sizing.NEWCOMERS
            and _heap_bytes() - self._first_heap > sizing.NEWCOMER_BYTES
        )
        peers.listener.bar(count >= most or is_crowded)
        if count >= most:
            peers.warn("new peers are turned away, at %d; raise the limit on open files", count)
        elif is_crowded:
            peers.warn("new producers are kept waiting until the class has caught up")

    def _verdict(self, request: list[bytes]) -> list[bytes]:
        """ZeroMQ RFC 27."""
        version, number, domain, _address, _identity, mechanism, *credentials = request
        peers = self.endpoints[int(domain)]
        key = z85.encode(credentials[0]) if mechanism == b"CURVE" else b""
        if key:
            peers.note_key(key)
        allowed = key in self.keys.admitted(peers.are_consumers)
        status = [b"200", b"OK"] if allowed else [b"400", b"not an allowed client"]
        return [version, number, *status, key, b""]  # the key is the connection's User-Id


class _Heap(ctypes.Structure):
    """glibc's `struct mallinfo`."""

    _fields_ = (
        ("_", ctypes.c_uint * 4),
        ("mapped", ctypes.c_uint),
        ("__", ctypes.c_uint * 2),
        ("used", ctypes.c_uint),
        ("___", ctypes.c_uint * 2),
    )


def _heap_bytes() -> int:
    """What is allocated. Beyond the start, it is nearly all ZeroMQ's, which keeps no count."""
    mallinfo = ctypes.CDLL(None).mallinfo
    mallinfo.restype = _Heap
    heap = mallinfo()
    return int(heap.mapped + heap.used)
