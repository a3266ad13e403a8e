"""Talks to a running daemon: a line of JSON each way, over a socket in its `state_dir`.

Either may be followed by a file, whose length it then gives as `content`.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gateway.config.locations import find_state_dir
from gateway.errors import ConfigError, GatewayError

SOCKET = "control.sock"

_TIMEOUT_SECONDS = 60


class NotRunning(GatewayError):
    """No daemon is listening."""


def request(
    config_file: Path, command: str, content: bytes | None = None, **arguments: Any
) -> dict[str, Any]:
    """Have the daemon that runs `config_file` carry out a command. Raises `GatewayError`."""
    folder = find_state_dir(config_file)
    if content is not None:
        arguments["content"] = len(content)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_TIMEOUT_SECONDS)
            with socket_path(folder) as path:
                connection.connect(path)
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            if content:
                connection.sendall(content)
            with connection.makefile("rb") as stream:
                line, attached = stream.readline(), stream.read()
    except FileNotFoundError, ConnectionRefusedError:
        raise NotRunning(
            f"no gateway is running for {config_file} (looked in {folder}); "
            f"start one with `csac-gateway run {config_file}`, or restart it if state_dir changed"
        ) from None
    except PermissionError:
        raise GatewayError(f"only the gateway's own user and root may open {folder}") from None
    except OSError as error:
        raise GatewayError(f"the gateway did not answer: {error}") from None
    if not line.endswith(b"\n"):
        raise GatewayError("the gateway stopped before it answered")
    reply: dict[str, Any] = json.loads(line)
    if "error" in reply:
        kind = ConfigError if reply["exit_status"] == ConfigError.exit_status else GatewayError
        raise kind(reply["error"])
    if "content" in reply:
        if reply["content"] != len(attached):
            raise GatewayError("the gateway stopped before it had answered in full")
        reply["content"] = attached
    return reply


@contextmanager
def socket_path(folder: Path) -> Iterator[str]:
    """A name for the socket that fits in a socket address, however deep its folder is."""
    descriptor = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET}"
    finally:
        os.close(descriptor)
