"""What `Producer` and `Consumer` share: a socket, its keys, and news of its connections.

They load neither numba nor onnxruntime. Any ZeroMQ client can do the same: see docs/wire.md.
"""

import contextlib
import socket as system
import struct
from os import PathLike
from pathlib import Path
from typing import Literal, Self, get_args

import zmq

from gateway.config.addresses import Endpoint, HostPort
from gateway.ports.keys import Keys, read_key
from gateway.ports.names import look_up

Framing = Literal["batch", "acknowledged"]
Packet = bytes | tuple[bytes, ...]  # a tuple is a multipart one's frames: (topic, payload), say
KeyFiles = tuple[str | PathLike[str], str | PathLike[str]]

_MARK = 64
_OPENED = zmq.EVENT_CONNECTED | zmq.EVENT_ACCEPTED
_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_AUTH


def _choose_address(peer: Endpoint) -> tuple[str, bool]:
    """An address, and whether it is IPv6. Of a name's addresses, ZeroMQ tries only the first."""
    if not peer.needs_lookup or not isinstance(peer.place, HostPort):
        return peer.address, "[" in peer.address or "*" in peer.address
    try:
        places = look_up(peer.place)
    except OSError:  # ZeroMQ goes on asking
        return peer.address, False
    usual = next((each for each in places if ":" not in each.host), places[0])
    for place in [usual, *(each for each in places if each != usual)] if places[1:] else []:
        with contextlib.suppress(OSError), system.create_connection((place.host, place.port), 4):
            if place != usual:
                return f"tcp://{place}", ":" in place.host
            break
    return peer.address, ":" in usual.host


class Client:
    def __init__(self, kind: int, endpoint: str, keys: KeyFiles | None, framing: Framing) -> None:
        if framing not in get_args(Framing):
            raise ValueError('framing should be "batch" or "acknowledged", as the class has it')
        self._acknowledges = framing == "acknowledged"
        peer, secure = Endpoint.parse(endpoint).peer(), None
        if keys:
            secret = read_key(Path(keys[0]), secret=True)
            secure = Keys(zmq.curve_public(secret), secret, read_key(Path(keys[1]), secret=False))
            if not peer.connects:
                raise ValueError("keys are for an endpoint that the gateway binds")
        self._context = zmq.Context()
        self._socket = socket = self._context.socket(zmq.DEALER if self._acknowledges else kind)
        if self._acknowledges:  # nothing is kept for a connection that is not there
            socket.immediate, socket.probe_router = True, kind == zmq.PULL
        address, socket.ipv6 = _choose_address(peer)
        socket.hwm, socket.linger = _MARK, 0
        if self._acknowledges and kind == zmq.PULL:  # a dropped acknowledgement might be the last
            socket.sndhwm = 0
        if secure:
            secure.visit(socket, secure.server)
        # After a refusal ZeroMQ drops what it holds, and says nothing. A stranger's does no harm.
        watched = zmq.EVENT_HANDSHAKE_SUCCEEDED | _OPENED | zmq.EVENT_DISCONNECTED
        socket.monitor("inproc://monitor", watched | (_REFUSED if peer.connects else 0))
        self._monitor = self._context.socket(zmq.PAIR)
        self._monitor.rcvhwm = 0  # ZeroMQ's thread would wait for a full monitor
        self._monitor.connect("inproc://monitor")
        self._has_met = self._is_refused = False
        self._connections = 0
        self._peer, self._descriptors = peer, set[int]()
        (socket.connect if peer.connects else socket.bind)(address)

    def close(self) -> None:
        self._release(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _release(self, linger_ms: int) -> None:
        if not self._socket.closed:
            self._socket.disable_monitor()
            self._context.destroy(linger_ms)

    def _check_welcome(self, wait_ms: int = 0) -> None:
        while self._monitor.poll(0 if self._has_met else wait_ms):
            event, descriptor = struct.unpack("=HI", self._monitor.recv_multipart()[0])
            if event & _OPENED:
                self._descriptors.add(descriptor)
            elif event == zmq.EVENT_DISCONNECTED:
                self._descriptors.discard(descriptor)
                wait_ms = 0
            else:
                self._connections += 1
                self._has_met, self._is_refused = True, self._is_refused or bool(event & _REFUSED)
        if self._is_refused:
            raise ConnectionError(
                "the gateway refused this client, and anything sent is lost: check its keys, "
                "which only an endpoint beyond loopback takes, and its framing"
            )
