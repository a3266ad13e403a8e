"""The far end's configuration: a file of its own, or the part of a gateway's that concerns it."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, PrivateAttr, model_validator

from gateway.config.addresses import BrokerEnd, Endpoint
from gateway.config.host import Host, Outbound, Uplink, require_distinct
from gateway.config.loading import validate
from gateway.config.locations import is_receivers, read_toml
from gateway.config.schema import ClassConfig, Config
from gateway.config.values import ClassEndpoint, Table


class Destination(Outbound):
    egress: ClassEndpoint


class ReceiverConfig(Host):
    uplink: Uplink
    classes: list[Destination] = Field(min_length=1, max_length=256)

    _is_a_gateways: bool = PrivateAttr(False)
    _has_metrics: bool = PrivateAttr(False)

    @property
    def has_unused_metrics(self) -> bool:
        """Whether its file has the gateway's key, and no gateway to read that."""
        return self._has_metrics and not self._is_a_gateways

    @property
    def listen(self) -> list[Endpoint]:
        return self.uplink.listen or ([self.uplink.endpoint] if self.uplink.endpoint else [])

    @property
    def broker_ends(self) -> list[BrokerEnd]:
        return [each.sink for each in self.classes if isinstance(each.sink, BrokerEnd)]

    @property
    def uplink_has_keys(self) -> bool:
        """It uses them even on loopback, if its gateways do, so that it can be tunnelled."""
        if not (self.curve and self.curve.clients_dir):
            return False
        expected = not self._is_a_gateways or bool(self.curve.server_key_file)
        return expected or not all(each.is_local for each in self.listen)

    @property
    def lists_its_sites(self) -> bool:
        """Whether each key in `clients_dir` is a site's. A gateway's file may have producers'."""
        return self.uplink_has_keys and not self._is_a_gateways

    def is_encrypted(self, endpoint: Endpoint) -> bool:
        return self.uplink_has_keys if endpoint in self.listen else super().is_encrypted(endpoint)

    @model_validator(mode="after")
    def _endpoints_are_sound(self) -> Self:
        if not self.listen:
            raise ValueError('uplink.listen: required, but missing; write, say, "quic://*:5590"')
        for place in self.listen:
            self._require_keys(place, "uplink.listen", self.uplink.plaintext, " under [uplink]")
        self._require_tls(self.broker_ends)
        for each in self.classes:
            if not isinstance(each.egress, Endpoint):
                continue
            self._require_keys(each.egress, f"classes[{each.name!r}].egress", self.plaintext)
            if self.is_encrypted(each.egress) and not each.egress.connects:
                self._require_consumers_list(each)
        own = [(Endpoint(self.uplink.metrics), "uplink.metrics")]
        own += [(each, "uplink.listen") for each in self.listen]
        require_distinct(self.classes, own)
        return self

    def _require_consumers_list(self, each: Destination) -> None:
        assert self.curve is not None
        sites, consumers = self.curve.clients_dir, self.curve.consumers_dir
        if not consumers or (sites and sites.resolve() == consumers.resolve()):
            raise ValueError(
                f"classes[{each.name!r}].egress: {each.egress} is beyond loopback, so its "
                "consumers' keys need a folder of their own, as [curve] consumers_dir; a key in "
                "clients_dir is a site's, and must not read what other sites send"
            )


def load_receiver_config(file: Path) -> ReceiverConfig:
    """Raises `ConfigError`."""
    table = read_toml(file)
    own = _without(table, Config, ReceiverConfig)
    if isinstance(own.get("classes"), list):
        own["classes"] = [_without(each, ClassConfig, Destination) for each in own["classes"]]
    config = validate(ReceiverConfig, own, file)
    config._is_a_gateways = not is_receivers(table)
    config._has_metrics = "metrics" in table
    return config


def _without(table: Any, gateways: type[Table], receivers: type[Table]) -> Any:
    """The table, less the keys that only a gateway reads."""
    unused = gateways.model_fields.keys() - receivers.model_fields.keys()
    if not isinstance(table, dict):
        return table
    return {key: value for key, value in table.items() if key not in unused}
