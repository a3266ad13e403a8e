"""The daemon's end of the control socket, and the lock that makes it the only daemon there."""

import errno
import fcntl
import json
import logging
import os
import socketserver
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from gateway.daemon.control_client import SOCKET, socket_path
from gateway.errors import GatewayError
from gateway.policy.names import MAX_POLICY_BYTES
from gateway.system.serving import serving

log = logging.getLogger(__name__)

type Command = Callable[..., dict[str, Any]]

_MAX_LINE_BYTES = 1 << 16
_DISK_FAULTS = errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EIO  # packets go on all the same


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `state_dir` for this process. The kernel lets go of it if the process dies."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o600)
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
    """Answer `control_client.request`, on a socket that only its owner and root can open."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            line, content = _answer(commands, self.rfile)
            self.wfile.write(line)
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
            if error.errno not in _DISK_FAULTS:
                raise GatewayError(f"cannot open {file}: {error.strerror}") from None
            log.error("cannot open %s: %s; commands will not find this run", file, error.strerror)
            yield
            return
    try:
        with serving(server):
            yield
    finally:
        file.unlink(missing_ok=True)


def _answer(commands: dict[str, Command], stream: BufferedIOBase) -> tuple[bytes, bytes]:
    """The reply's line, and the file that follows it."""
    try:
        arguments = json.loads(stream.readline(_MAX_LINE_BYTES))
        command = commands[name := arguments.pop("command")]
        if "content" in arguments:
            arguments["content"] = stream.read(min(arguments["content"], MAX_POLICY_BYTES))
    except ValueError, KeyError, TypeError, AttributeError, RecursionError:
        return _refusal(GatewayError("not a command that this gateway knows"))
    try:
        return _encode(command(**arguments))
    except GatewayError as error:
        return _refusal(error)
    except Exception as error:
        log.exception("the %s command failed", name)
        return _refusal(
            GatewayError(
                f"{name} failed inside the gateway, with {type(error).__name__}: {error}; "
                "the gateway is still running, and its log has the details"
            )
        )


def _refusal(error: GatewayError) -> tuple[bytes, bytes]:
    return _encode({"error": str(error), "exit_status": error.exit_status})


def _encode(reply: dict[str, Any]) -> tuple[bytes, bytes]:
    content = reply.get("content", b"")
    line = json.dumps(reply | {"content": len(content)} if content else reply)
    return line.encode() + b"\n", content
