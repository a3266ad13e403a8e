"""Network addresses, as a configuration writes them."""

import ipaddress
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

MAX_IPC_PATH_BYTES = 107
# Every address, a name or IPv4 address, or an IPv6 address in brackets.
_HOST_PORT = re.compile(r"(?P<host>\*|[\w.-]+|\[[\w:.%-]+\]):(?P<port>\d{1,5})", re.ASCII)


@dataclass(frozen=True)
class HostPort:
    """A TCP address."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> HostPort:
        found = _HOST_PORT.fullmatch(text)
        if not found or not 0 < int(found["port"]) < 65536:
            raise ValueError("should give a host and a port from 1 to 65535, as in 127.0.0.1:5560")
        return cls(found["host"].strip("[]"), int(found["port"]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host in ("localhost", "lo")

    @property
    def is_wildcard(self) -> bool:
        return self.host in ("*", "0.0.0.0", "::")

    @property
    def is_name(self) -> bool:
        """Whether it has to be looked up."""
        return not (
            self.is_loopback or self.is_wildcard or re.fullmatch(r"[\d.]+|.*:.*", self.host)
        )

    def from_this_host(self) -> HostPort:
        """Where a local client reaches a server that listens here."""
        if self.is_wildcard or self.host in ("localhost", "lo"):
            return HostPort("::1" if self.host == "::" else "127.0.0.1", self.port)
        return self

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Endpoint:
    """An endpoint, which its owner binds, or connects to if it is written with `>`."""

    place: HostPort | Path
    connects: bool = False
    is_quic: bool = False  # only an uplink's can be
    is_private: bool = False  # between a process and its MQTT bridge

    @classmethod
    def parse(cls, text: str, folder: Path = Path(), allows_quic: bool = False) -> Endpoint:
        connects = text.startswith(">")
        transport, _, rest = text.removeprefix(">").partition("://")
        if transport == "tcp" or (transport == "quic" and allows_quic):
            place = HostPort.parse(rest)
            if connects and place.is_wildcard:
                raise ValueError("cannot connect to every address; name one host")
            return cls(place, connects, transport == "quic")
        if transport != "ipc" or not rest:
            if allows_quic:
                raise ValueError("should look like quic://hub.example:5590 or tcp://*:5590")
            raise ValueError("should look like tcp://127.0.0.1:5560 or ipc:///run/alarm.sock")
        if rest.startswith("@"):
            raise ValueError("an abstract socket has no permissions to guard it; use a path")
        path = Path(os.path.normpath(folder.absolute() / rest))
        if len(bytes(path)) > MAX_IPC_PATH_BYTES:
            raise ValueError(f"{path} is over the {MAX_IPC_PATH_BYTES} bytes of a socket's path")
        return cls(path, connects)

    @property
    def address(self) -> str:
        """The form that ZeroMQ takes."""
        if isinstance(self.place, Path):
            return f"ipc://{self.place}"
        # ZeroMQ resolves host names when it connects, but not when it binds.
        named = self.place.host == "localhost"
        scheme = "quic" if self.is_quic else "tcp"
        return f"{scheme}://{self.place.from_this_host() if named else self.place}"

    def overlaps(self, other: Endpoint) -> bool:
        """Whether the two name the same place, or both bind a port and one on every address."""
        here, there = self.place, other.place
        if self.is_quic != other.is_quic:
            return False
        if isinstance(here, Path) or isinstance(there, Path) or self.connects or other.connects:
            return self.address == other.address
        either_is_wildcard = here.is_wildcard or there.is_wildcard
        return here.port == there.port and (either_is_wildcard or self.address == other.address)

    @property
    def is_local(self) -> bool:
        return isinstance(self.place, Path) or self.place.is_loopback

    @property
    def needs_lookup(self) -> bool:
        """Whether it connects to a host by name."""
        return self.connects and isinstance(self.place, HostPort) and self.place.is_name

    def peer(self) -> Endpoint:
        """The other end, for a client on this host."""
        if self.connects or isinstance(self.place, Path):
            return replace(self, connects=not self.connects)
        return replace(self, place=self.place.from_this_host(), connects=True)

    def __str__(self) -> str:
        return (">" if self.connects else "") + self.address


@dataclass(frozen=True)
class Broker:
    """An MQTT broker."""

    place: HostPort
    is_tls: bool = False

    @classmethod
    def parse(cls, text: str) -> Broker:
        scheme, _, rest = text.removeprefix(">").partition("://")
        is_tls, rest = scheme == "mqtts", rest.removesuffix("/")
        if "@" in rest:
            raise ValueError("give the login in [mqtt], as username and password_file")
        has_port = ":" in rest.rpartition("]")[2]
        place = HostPort.parse(rest if has_port else f"{rest}:{8883 if is_tls else 1883}")
        if place.is_wildcard:
            raise ValueError("cannot connect to every address; name one host")
        return cls(replace(place, host=place.host.lower()), is_tls)

    @property
    def is_local(self) -> bool:
        return self.place.is_loopback

    def is_same(self, other: object) -> bool:
        """As far as can be told without looking a name up."""
        return isinstance(other, Broker) and self._identity == other._identity

    @property
    def _identity(self) -> HostPort:
        host, own = self.place.host.removesuffix("."), os.uname().nodename.lower()
        is_here = self.is_local or host in ("localhost", "ip6-localhost", own)
        return replace(self.place, host="" if is_here else host)

    def __str__(self) -> str:
        return f"{'mqtts' if self.is_tls else 'mqtt'}://{self.place}"


@dataclass(frozen=True)
class BrokerEnd:
    """A class's own connection to a broker."""

    broker: Broker
    class_name: str
    is_ingress: bool

    @property
    def key(self) -> str:
        return "ingress" if self.is_ingress else "egress"

    def __str__(self) -> str:
        return f"class {self.class_name!r}, {self.key} {self.broker}"
