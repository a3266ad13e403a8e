"""The keys of a configuration, their defaults, and the rules that hold between them."""

import os
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from gateway.config.addresses import Broker, BrokerEnd, Endpoint, HostPort
from gateway.config.host import Framing, Host, Outbound, Uplink, require_distinct
from gateway.config.links import Link, MeasuredLink, ReportedLink, TraceLink
from gateway.config.loops import require_no_loop
from gateway.config.rules import RuleName
from gateway.config.traffic import TraceTraffic, Traffic
from gateway.config.values import (
    MIB,
    ClassEndpoint,
    FilePath,
    Fraction,
    HttpAddress,
    Milliseconds,
    Text,
    TopicFilter,
)

MOST_IN_MEMORY = 10_000_000  # packets


class ClassConfig(Outbound):
    """One class of traffic."""

    ingress: ClassEndpoint
    topics: list[TopicFilter] = Field([], max_length=256)
    buffer_packets: int = Field(ge=1, le=10_000_000_000)
    buffer_bytes: int = Field(64 * MIB, ge=1, le=262_144 * MIB)
    when_full: Literal["drop_newest", "drop_oldest", "block"]
    deadline_ms: Milliseconds | None = None
    budget: float | None = Field(None, ge=0, lt=1)
    max_missed: float | None = Field(None, ge=0, lt=1)
    weight: float = Field(1.0, ge=1e-3, le=1e6)
    min_share: Fraction = 0.0
    expire_ms: Milliseconds | None = None
    store: Literal["disk", "memory"] | None = None
    compress: bool = True
    traffic: Traffic | None = None

    @property
    def framing_in(self) -> Framing:
        return "acknowledged" if isinstance(self.ingress, Broker) else self.framing

    @property
    def source(self) -> Endpoint | BrokerEnd:
        ingress = self.ingress
        return BrokerEnd(ingress, self.name, True) if isinstance(ingress, Broker) else ingress

    @property
    def is_on_disk(self) -> bool:
        if self.store:
            return self.store == "disk"
        return self.allowed_missed is not None or self.framing_in == "acknowledged"

    @property
    def allowed_missed(self) -> float | None:
        """`max_missed`, or its default. None for a class to which nothing is promised."""
        if self.max_missed is None and self.budget is not None:
            return min(2 * self.budget, 1.0)
        return self.max_missed

    @model_validator(mode="after")
    def _budget_needs_deadline(self) -> Self:
        for key, name in ("budget", "a budget"), ("max_missed", "max_missed"):
            if getattr(self, key) is not None and self.deadline_ms is None:
                raise ValueError(f"{name} needs a deadline; add deadline_ms, or remove {key}")
        if self.buffer_packets > MOST_IN_MEMORY and not self.is_on_disk:
            raise ValueError(f'buffer_packets over {MOST_IN_MEMORY:,} needs store = "disk"')
        return self

    @model_validator(mode="after")
    def _keys_suit_the_ingress(self) -> Self:
        if not isinstance(self.ingress, Broker):
            if self.topics:
                raise ValueError("topics go beside an ingress such as mqtt://127.0.0.1:1883")
        elif not self.topics:
            raise ValueError('an MQTT ingress needs its filters; write, say, topics = ["alarms/#"]')
        elif self.framing_out == "batch":
            raise ValueError(
                "an MQTT ingress gives a topic and a payload, which a batch cannot hold"
            )
        return self


class Config(Host):
    """A site: its link, and its classes from the highest priority down."""

    slot_ms: float = Field(10.0, ge=1, le=1_000)
    policy: Text = "strict"
    fallback: RuleName = "strict"
    guard: bool = True
    send_early: bool = True
    metrics: HttpAddress = HostPort("127.0.0.1", 9464)
    state_dir: FilePath | None = None
    history_minutes: float = Field(60.0, ge=0, le=1_440)
    sync_ms: float = Field(100.0, ge=0, le=3_600_000)
    link: Link
    uplink: Uplink | None = None
    classes: list[ClassConfig] = Field(min_length=1, max_length=16)
    training: dict[str, Any] = Field(default_factory=dict)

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
        """The ZeroMQ ones that the gateway opens, each with the key that names it."""
        found: dict[Endpoint, str] = {}
        for each in self.classes:
            if isinstance(each.ingress, Endpoint):
                found.setdefault(each.ingress, f"classes[{each.name!r}].ingress")
            if isinstance(each.egress, Endpoint) and not self.uplink:
                found.setdefault(each.egress, f"classes[{each.name!r}].egress")
        if isinstance(self.link, ReportedLink):
            found.setdefault(self.link.endpoint, "link.endpoint")
        return found

    @property
    def broker_ends(self) -> list[BrokerEnd]:
        """Those that the gateway opens. With an uplink, the egresses are the receiver's."""
        ends = [each.source for each in self.classes]
        ends += [each.sink for each in self.classes if each.egress and not self.uplink]
        return [each for each in ends if isinstance(each, BrokerEnd)]

    @property
    def uplink_has_keys(self) -> bool:
        return bool(self.uplink and self.is_encrypted(self.uplink.dialled))

    def is_encrypted(self, endpoint: Endpoint) -> bool:
        """The uplink uses keys even on loopback, so that it can be tunnelled."""
        if self.uplink and endpoint == self.uplink.dialled:
            return self._has_keys_for(endpoint)
        return super().is_encrypted(endpoint)

    @model_validator(mode="after")
    def _packets_have_a_way_out(self) -> Self:
        if self.uplink:
            if not self.uplink.endpoint:
                raise ValueError("uplink.endpoint: required, but missing; name the receiver")
            dialled = self.uplink.dialled
            self._require_keys(dialled, "uplink.endpoint", self.uplink.plaintext, " under [uplink]")
        elif isinstance(self.link, MeasuredLink):
            raise ValueError(
                "link.source: a measured link learns its rate from the far end, so it needs an "
                "[uplink] table, whose endpoint is where `csac-gateway receive` listens"
            )
        elif lacking := [each.name for each in self.classes if not each.egress]:
            raise ValueError(f"classes[{lacking[0]!r}].egress: required, but missing")
        return self

    @model_validator(mode="after")
    def _endpoints_are_sound(self) -> Self:
        for endpoint, key in self.endpoints.items():
            self._require_keys(endpoint, key, self.plaintext)
        own = [(Endpoint(self.metrics), "metrics")]
        for each in self.classes:
            if isinstance(each.ingress, Endpoint):
                own.append((each.ingress, f"class {each.name!r}, ingress"))
        if isinstance(self.link, ReportedLink):
            own.append((self.link.endpoint, "link.endpoint"))
        require_distinct(self.classes, own)
        return self

    @model_validator(mode="after")
    def _brokers_are_sound(self) -> Self:
        self._require_tls(self.broker_ends)
        if uplink := self.uplink:
            site = None if self.uplink_has_keys else uplink.site
            require_no_loop(self.classes, site, is_one_host=uplink.dialled.is_local)
        else:
            require_no_loop(self.classes, os.uname().nodename, is_one_host=True)
        return self

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if (total := sum(each.min_share for each in self.classes)) > 1 + 1e-9:
            raise ValueError(f"classes: min_share adds up to {total:g}; keep the sum within 1")
        return self
