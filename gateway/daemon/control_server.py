"""The daemon's end of the control socket, and the lock that makes it the only daemon there."""

import fcntl
import json
import os
import socketserver
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeAlias

from gateway.catalog import MAX_POLICY_BYTES
from gateway.control import SOCKET, socket_path
from gateway.errors import GatewayError
from gateway.process.serving import serving

Command: TypeAlias = Callable[..., dict[str, Any]]

_MAX_LINE_BYTES = 1 << 16


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `state_dir` for this process. The kernel lets go of it if the process dies."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise GatewayError(
            f"cannot use {folder}: {error.strerror}; set state_dir to a folder of your own"
        ) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise GatewayError(f"another gateway is already running in {folder}") from None
        yield
    finally:
        os.close(lock)


@contextmanager
def serve_commands(folder: Path, commands: dict[str, Command]) -> Iterator[None]:
    """Answer `gateway.control.request`, on a socket that only its owner and root can open."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            reply = _answer(commands, self.rfile)
            content = reply.get("content", b"")
            line = json.dumps(reply | {"content": len(content)} if content else reply)
            self.wfile.write(line.encode() + b"\n")
            self.wfile.write(content)

    file = folder / SOCKET
    with socket_path(folder) as path:
        server = socketserver.ThreadingUnixStreamServer(path, Handler, bind_and_activate=False)
        server.daemon_threads = True
        try:
            file.unlink(missing_ok=True)
            server.server_bind()
            file.chmod(0o600)  # nobody can connect before it listens
            server.server_activate()
        except OSError as error:
            server.server_close()
            raise GatewayError(f"cannot open {file}: {error.strerror}") from None
    try:
        with serving(server):
            yield
    finally:
        file.unlink(missing_ok=True)


def _answer(commands: dict[str, Command], stream: BufferedIOBase) -> dict[str, Any]:
    try:
        try:
            arguments = json.loads(stream.readline(_MAX_LINE_BYTES))
            command = commands[arguments.pop("command")]
            if "content" in arguments:
                arguments["content"] = stream.read(min(arguments["content"], MAX_POLICY_BYTES))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise GatewayError("not a command that this gateway knows") from None
        return command(**arguments)
    except GatewayError as error:
        return {"error": str(error), "exit_status": error.exit_status}
