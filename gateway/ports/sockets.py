"""Opens ZeroMQ sockets with safe options, and closes them in bounded time."""

import contextlib
import logging
import os
import shutil
import socket as system
import stat
import tempfile
import time
from pathlib import Path
from typing import Self

import zmq

from gateway.config.addresses import MAX_IPC_PATH_BYTES, BrokerEnd, Endpoint
from gateway.config.host import Host
from gateway.errors import GatewayError
from gateway.ports.sizing import backstop_bytes
from gateway.system.files import kind_of

log = logging.getLogger(__name__)

_LEAST_LINGER_MS = 100
_PRIVATE_NAME_BYTES = 32  # a private folder's name, and a socket's within it


class Sockets:
    """The sockets of one process."""

    def __init__(self, config: Host) -> None:
        self.context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._config = config
        self._opened: list[zmq.Socket[bytes]] = []
        self._files: list[Path] = []
        self.private_folder: Path | None = None
        self._private: dict[BrokerEnd, Endpoint] = {}

    def private(self, end: BrokerEnd) -> Endpoint:
        """Where the MQTT bridge, and no other user's program, can be that end's peer."""
        self.private_folder = self.private_folder or _make_private_folder()
        fresh = Endpoint(self.private_folder / str(len(self._private)), is_private=True)
        return self._private.setdefault(end, fresh)

    def create(self, kind: int, endpoint: Endpoint, mark: int) -> zmq.Socket[bytes]:
        """A socket for `endpoint` that holds `mark` messages for each peer, yet to be attached."""
        socket = self.context.socket(kind)
        self._opened.append(socket)
        socket.linger = 0
        # Set once: changing it as a peer leaves makes libzmq 4.3.5 use freed memory, and crash.
        socket.sndhwm = socket.rcvhwm = mark
        socket.ipv6 = "[" in endpoint.address or "*" in endpoint.address
        if endpoint.connects:
            socket.immediate = kind != zmq.PULL  # with no peer, a packet stays in its queue
        else:
            socket.maxmsgsize = backstop_bytes(self._config)
        return socket

    def attach(self, socket: zmq.Socket[bytes], endpoint: Endpoint) -> None:
        """Bind or connect it."""
        try:
            if endpoint.connects:
                socket.connect(endpoint.address)
            else:
                self._bind(socket, endpoint)
        except (zmq.ZMQError, OSError) as error:
            raise GatewayError(f"cannot open {endpoint}: {os.strerror(error.errno or 0)}") from None

    def finish(self, spare_ms: float, were_taken: bool) -> None:
        """Close everything at a stop, and warn if a consumer has been left short."""
        if not (self.close(max(spare_ms, _LEAST_LINGER_MS)) and were_taken):
            log.warning("a consumer did not take all that was sent to it")

    def close(self, linger_ms: float = 0) -> bool:
        """Close everything. Returns whether peers took all that was sent within `linger_ms`."""
        deadline = time.monotonic() + int(linger_ms) / 1000
        for socket in self._opened:
            socket.close(linger=int(linger_ms))
        self.context.destroy(linger=0)
        for file in self._files:
            with contextlib.suppress(OSError):
                file.unlink()
        self._files.clear()
        if self.private_folder:
            shutil.rmtree(self.private_folder, ignore_errors=True)
        return time.monotonic() < deadline - 0.002  # ZeroMQ's timer can be a millisecond early

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _bind(self, socket: zmq.Socket[bytes], endpoint: Endpoint) -> None:
        if not isinstance(endpoint.place, Path):
            socket.bind(endpoint.address)
            return
        require_vacant(endpoint.place)
        umask = os.umask(0o777 & ~(0o600 if endpoint.is_private else self._config.ipc_mode))
        try:
            socket.bind(endpoint.address)
        finally:
            os.umask(umask)
        self._files.append(endpoint.place)


def _make_private_folder() -> Path:
    """Not in `state_dir`, which may be read-only, or too long for a socket's path."""
    for place in os.getenv("RUNTIME_DIRECTORY"), os.getenv("TMPDIR"), "/tmp", "/dev/shm":
        if place and len(bytes(Path(place).absolute())) + _PRIVATE_NAME_BYTES < MAX_IPC_PATH_BYTES:
            with contextlib.suppress(OSError):
                return Path(tempfile.mkdtemp(prefix="csac-mqtt-", dir=place)).absolute()
    raise GatewayError("MQTT needs a folder for its sockets; set TMPDIR to a short, writable path")


def require_vacant(path: Path) -> None:
    """Binding replaces whatever is at the path, so allow only nothing, or a dead socket."""
    if kind_of(path.parent) != stat.S_IFDIR:
        raise GatewayError(f"cannot open ipc://{path}: there is no folder {path.parent}")
    if not path.exists():
        return
    if not path.is_socket():
        raise GatewayError(
            f"cannot open ipc://{path}: a file is there; move it, or use another path"
        )
    with system.socket(system.AF_UNIX) as probe, contextlib.suppress(ConnectionRefusedError):
        probe.setblocking(False)
        probe.connect(str(path))
        raise GatewayError(f"cannot open ipc://{path}: another program is listening there")
