"""Finds what is running from a file: a gateway, a receiver, or both.

A receiver keeps no folder for a control socket, so it is asked where it serves its metrics.
"""

import json
import socket
from pathlib import Path
from typing import Any

from gateway.config.addresses import HostPort
from gateway.config.locations import RECEIVER_METRICS, fingerprint, is_receivers, read_toml
from gateway.daemon.control_client import NotRunning, request
from gateway.errors import ConfigError

_TIMEOUT_SECONDS = 10


def find_status(file: Path) -> dict[str, Any]:
    """A gateway's fields if one is running, and a receiver's under `receiver`."""
    table = read_toml(file)
    if is_receivers(table):
        address = _address(file, table["uplink"])
        if receiver := _ask(address):
            return {"receiver": receiver}
        raise NotRunning(
            f"no receiver answers for {file} at {address}; start one with "
            f"`csac-gateway receive {file}`, or restart it if uplink.metrics changed"
        )
    receiver = _sharing(file, table["uplink"]) if "uplink" in table else None
    try:
        return request(file, "status") | ({"receiver": receiver} if receiver else {})
    except NotRunning as error:
        if receiver:
            return {"receiver": receiver, "no_gateway": str(error)}
        raise


def _sharing(file: Path, uplink: Any) -> dict[str, Any] | None:
    """The receiver that runs from this same file, on this host."""
    try:
        address = _address(file, uplink)
        family, *_, place = socket.getaddrinfo(address.host, 0)[0]
        with socket.socket(family) as probe:
            probe.bind(place)  # which fails for another host's address
    except ConfigError, OSError, UnicodeError:
        return None
    found = _ask(address)
    return found if found and found.get("file") == fingerprint(file) else None


def _address(file: Path, uplink: Any) -> HostPort:
    written = uplink.get("metrics") if isinstance(uplink, dict) else None
    try:
        address = HostPort.parse(str(written or RECEIVER_METRICS))
    except ValueError as error:
        raise ConfigError(f"{file}: uplink.metrics: {error}") from None
    return address.from_this_host()


def _ask(address: HostPort) -> dict[str, Any] | None:
    from http.client import HTTPConnection, HTTPException

    connection = HTTPConnection(address.host, address.port, timeout=_TIMEOUT_SECONDS)
    try:
        connection.request("GET", "/status")
        found = json.load(connection.getresponse())
    except OSError, HTTPException, ValueError:
        return None
    finally:
        connection.close()
    return found if isinstance(found, dict) and "sites" in found else None
