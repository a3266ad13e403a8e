"""The keys of a configuration, their defaults, and the rules that hold between them."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, model_validator

from gateway.catalog import RuleName
from gateway.config.addresses import Endpoint, HostPort
from gateway.config.links import Link, TraceLink
from gateway.config.traffic import TraceTraffic, Traffic
from gateway.config.values import (
    DAY_MS,
    MIB,
    FilePath,
    Fraction,
    HttpAddress,
    Milliseconds,
    Name,
    Table,
    Text,
    ZmqEndpoint,
)

Framing = Literal["plain", "batch"]


class ClassConfig(Table):
    """One class of traffic."""

    name: Name
    ingress: ZmqEndpoint
    egress: ZmqEndpoint
    buffer_packets: int = Field(ge=1, le=10_000_000)
    buffer_bytes: int = Field(64 * MIB, ge=1, le=65_536 * MIB)
    when_full: Literal["drop_newest", "drop_oldest", "block"]
    deadline_ms: Milliseconds | None = None
    budget: float | None = Field(None, ge=0, lt=1)
    weight: float = Field(1.0, ge=1e-3, le=1e6)
    min_share: Fraction = 0.0
    expire_ms: Milliseconds | None = None
    framing: Framing = "plain"
    egress_framing: Framing | None = None
    traffic: Traffic | None = None

    @property
    def framing_out(self) -> Framing:
        return self.egress_framing or self.framing

    @model_validator(mode="after")
    def _budget_needs_deadline(self) -> Self:
        if self.budget is not None and self.deadline_ms is None:
            raise ValueError("a budget needs a deadline; add deadline_ms, or remove budget")
        return self


class Curve(Table):
    """Keys for TCP endpoints beyond loopback."""

    secret_key_file: FilePath
    server_key_file: FilePath | None = None  # of the peers that the gateway connects to
    clients_dir: FilePath | None = None  # of the peers that may connect to it


class Uplink(Table):
    """The connection to the far end."""

    endpoint: ZmqEndpoint


class Config(Table):
    """A site: its link, and its classes from the highest priority down."""

    slot_ms: float = Field(10.0, ge=1, le=1_000)
    policy: Text = "strict"
    fallback: RuleName = "strict"
    guard: bool = True
    send_early: bool = True
    metrics: HttpAddress = HostPort("127.0.0.1", 9464)
    state_dir: FilePath | None = None
    max_packet_bytes: int = Field(MIB, ge=1, le=256 * MIB)
    drain_ms: float = Field(5_000.0, ge=0, le=DAY_MS)
    history_minutes: float = Field(60.0, ge=0, le=1_440)
    ipc_mode: int = 0o660
    plaintext: bool = False
    curve: Curve | None = None
    link: Link
    uplink: Uplink | None = None
    classes: list[ClassConfig] = Field(min_length=1, max_length=16)
    training: dict[str, Any] = Field(default_factory=dict)

    _file: Path = PrivateAttr(Path("config"))

    def model_post_init(self, context: Any) -> None:
        if context:
            self._file = context["file"]

    @property
    def file(self) -> Path:
        """Where this was read from. Relative paths start in its folder."""
        return self._file

    @property
    def slot_ns(self) -> int:
        return round(self.slot_ms * 1e6)

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.classes]

    @property
    def unit(self) -> Literal["packets", "bytes"]:
        """What capacity and quotas count."""
        return "bytes" if self.link.counts_bytes else "packets"

    @property
    def trace_files(self) -> list[Path]:
        parts = [self.link, *(each.traffic for each in self.classes)]
        return [part.file for part in parts if isinstance(part, TraceLink | TraceTraffic)]

    @property
    def endpoints(self) -> dict[Endpoint, str]:
        """The data endpoints, each with the key that names it first."""
        found: dict[Endpoint, str] = {}
        for each in self.classes:
            found.setdefault(each.ingress, f"classes[{each.name!r}].ingress")
            found.setdefault(each.egress, f"classes[{each.name!r}].egress")
        return found

    def is_encrypted(self, endpoint: Endpoint) -> bool:
        """Beyond loopback, keys are used whenever they are given, even if `plaintext` is set."""
        if endpoint.is_local or self.curve is None:
            return False
        return bool(self.curve.server_key_file if endpoint.connects else self.curve.clients_dir)

    @model_validator(mode="after")
    def _exposed_endpoints_have_keys(self) -> Self:
        for endpoint, key in self.endpoints.items():
            if not (endpoint.is_local or self.is_encrypted(endpoint) or self.plaintext):
                peers = "server_key_file" if endpoint.connects else "clients_dir"
                raise ValueError(
                    f"{key}: {endpoint} is beyond loopback, so it needs [curve] secret_key_file "
                    f"and {peers} (see `csac-gateway keygen`), or else plaintext = true"
                )
        return self

    @model_validator(mode="after")
    def _classes_agree(self) -> Self:
        for name in self.names:
            if self.names.count(name) > 1:
                raise ValueError(f"classes: two have the name {name!r}; rename one")
        if (total := sum(each.min_share for each in self.classes)) > 1 + 1e-9:
            raise ValueError(f"classes: min_share adds up to {total:g}; keep the sum within 1")
        return self

    @model_validator(mode="after")
    def _mode_is_octal(self) -> Self:
        if self.ipc_mode & ~0o777 or self.ipc_mode & 0o600 != 0o600:
            raise ValueError("ipc_mode: write it in octal, with the owner's rw: 0o660, say")
        return self

    @model_validator(mode="after")
    def _endpoints_are_distinct(self) -> Self:
        users = {Endpoint(self.metrics): "metrics"}

        def claim(endpoint: Endpoint, user: str) -> None:
            for taken, other in users.items():
                if other != user and endpoint.overlaps(taken):
                    raise ValueError(f"{user}: {endpoint} is also used by {other}; choose another")
            users[endpoint] = user

        egresses: dict[Endpoint, ClassConfig] = {}
        for each in self.classes:
            claim(each.ingress, f"class {each.name!r}, ingress")
            first = egresses.setdefault(each.egress, each)
            claim(each.egress, f"class {first.name!r}, egress")
            if first.framing_out != each.framing_out:
                raise ValueError(
                    f"classes {first.name!r} and {each.name!r} share an egress, "
                    "so they need the same egress_framing"
                )
        return self
