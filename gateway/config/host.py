"""What a gateway and a receiver both have: endpoints, and who may use them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from gateway.config.addresses import Broker, BrokerEnd, Endpoint, HostPort
from gateway.config.locations import RECEIVER_METRICS
from gateway.config.values import (
    DAY_MS,
    MAX_PACKET_BYTES,
    MIB,
    ClassEndpoint,
    FilePath,
    HttpAddress,
    Name,
    Table,
    Text,
    TopicPrefix,
    UplinkEndpoint,
)

Framing = Literal["plain", "batch", "acknowledged"]


class Curve(Table):
    """Keys for the uplink, and for TCP endpoints beyond loopback."""

    secret_key_file: FilePath
    server_key_file: FilePath | None = None  # of the peers that this host connects to
    clients_dir: FilePath | None = None  # of the peers that may connect to it
    consumers_dir: FilePath | None = None  # of those that may read an egress, in their place


class Mqtt(Table):
    """How this host logs in to its brokers, and knows them."""

    username: Text | None = None
    password_file: FilePath | None = None
    ca_file: FilePath | None = None
    cert_file: FilePath | None = None
    key_file: FilePath | None = None

    @model_validator(mode="after")
    def _pairs_are_whole(self) -> Self:
        for key, needed in ("password_file", "username"), ("key_file", "cert_file"):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"{key} needs {needed}; add that, or remove {key}")
        return self


class Uplink(Table):
    """The connection between a gateway and the far end."""

    endpoint: UplinkEndpoint | None = None  # that `run` connects to
    listen: list[UplinkEndpoint] = Field([], max_length=16)  # that `receive` binds, if not the same
    metrics: HttpAddress = HostPort.parse(RECEIVER_METRICS)  # of `receive`
    site: Name = Field(default_factory=lambda: os.uname().nodename)
    site_frame: bool = False
    plaintext: bool = False
    keepalive_s: float = Field(25.0, ge=0.1, le=3_600)

    @field_validator("listen", mode="before")
    @classmethod
    def _one_or_several(cls, value: object) -> object:
        return [] if value is None else value if isinstance(value, list) else [value]

    @property
    def dialled(self) -> Endpoint:
        assert self.endpoint is not None
        return self.endpoint.peer()


class Outbound(Table):
    """A class, as far as its consumer is concerned."""

    name: Name
    egress: ClassEndpoint | None = None
    topic_prefix: TopicPrefix | None = None
    framing: Framing = "plain"
    egress_framing: Framing | None = None

    @property
    def framing_out(self) -> Framing:
        if isinstance(self.egress, Broker):
            return "acknowledged"
        return self.egress_framing or self.framing

    @property
    def sink(self) -> Endpoint | BrokerEnd:
        """Classes may share a ZeroMQ socket, but never a connection to a broker."""
        assert self.egress is not None
        egress = self.egress
        return BrokerEnd(egress, self.name, False) if isinstance(egress, Broker) else egress

    @model_validator(mode="after")
    def _keys_suit_the_egress(self) -> Self:
        if not isinstance(self.egress, Broker):
            if self.topic_prefix:
                raise ValueError("topic_prefix goes beside an egress such as mqtt://127.0.0.1:1883")
        elif self.egress_framing:
            raise ValueError("an MQTT egress has no egress_framing; remove it")
        elif self.framing == "batch":
            raise ValueError(
                "an MQTT egress needs a topic and a payload, which a batch cannot hold"
            )
        return self


class Host(Table):
    """The keys that `run` and `receive` read alike."""

    max_packet_bytes: int = Field(MIB, ge=1, le=MAX_PACKET_BYTES)
    drain_ms: float = Field(5_000.0, ge=0, le=DAY_MS)
    ipc_mode: int = 0o660
    plaintext: bool = False
    curve: Curve | None = None
    # Left out of recordings: some brokers take a token as the user's name.
    mqtt: Mqtt = Field(Mqtt(), exclude=True)

    _file: Path = PrivateAttr(Path("config"))

    def model_post_init(self, context: Any) -> None:
        if context:
            self._file = context["file"]

    @property
    def file(self) -> Path:
        """Where this was read from. Relative paths start in its folder."""
        return self._file

    def is_encrypted(self, endpoint: Endpoint) -> bool:
        """Beyond loopback, keys are used whenever they are given, even if `plaintext` is set."""
        return not endpoint.is_local and self._has_keys_for(endpoint)

    def _has_keys_for(self, endpoint: Endpoint) -> bool:
        if not (curve := self.curve):
            return False
        if endpoint.connects:
            return bool(curve.server_key_file)
        return bool(curve.clients_dir or (curve.consumers_dir and self._is_egress(endpoint)))

    def _is_egress(self, endpoint: Endpoint) -> bool:
        return any(each.egress == endpoint for each in getattr(self, "classes", ()))

    def _require_keys(self, endpoint: Endpoint, key: str, plaintext: bool, where: str = "") -> None:
        if not (endpoint.is_local or self.is_encrypted(endpoint) or plaintext):
            peers = "server_key_file" if endpoint.connects else "clients_dir"
            peers = (
                "consumers_dir" if self._is_egress(endpoint) and not endpoint.connects else peers
            )
            raise ValueError(
                f"{key}: {endpoint} is beyond loopback, so it needs [curve] secret_key_file "
                f"and {peers} (see `csac-gateway keygen`), or else plaintext = true{where}"
            )

    def _require_tls(self, ends: Sequence[BrokerEnd]) -> None:
        for end in ends:
            if not (end.broker.is_local or end.broker.is_tls or self.plaintext):
                raise ValueError(
                    f"classes[{end.class_name!r}].{end.key}: {end.broker} is beyond loopback, so "
                    "it needs mqtts://, or else plaintext = true"
                )

    @model_validator(mode="after")
    def _mode_is_octal(self) -> Self:
        if self.ipc_mode & ~0o777 or self.ipc_mode & 0o600 != 0o600:
            raise ValueError("ipc_mode: write it in octal, with the owner's rw: 0o660, say")
        return self


def require_distinct(classes: Sequence[Outbound], others: list[tuple[Endpoint, str]]) -> None:
    """Names are unique, and so are endpoints, except for an egress that classes share."""
    names, users = [each.name for each in classes], list(others)
    egresses: dict[Endpoint, Outbound] = {}
    for each in classes:
        if names.count(each.name) > 1:
            raise ValueError(f"classes: two have the name {each.name!r}; rename one")
        if not isinstance(each.egress, Endpoint):
            continue
        if (first := egresses.setdefault(each.egress, each)) is each:
            users.append((each.egress, f"class {each.name!r}, egress"))
        elif first.framing_out != each.framing_out:
            raise ValueError(
                f"classes {first.name!r} and {each.name!r} share an egress, "
                "so they need the same egress_framing"
            )
    for place, (endpoint, user) in enumerate(users):
        for taken, other in users[:place]:
            if endpoint.overlaps(taken):
                raise ValueError(f"{user}: {endpoint} is also used by {other}; choose another")
