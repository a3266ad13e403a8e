"""The kinds of value that a configuration is made of."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
)

from gateway.config.addresses import Broker, Endpoint, HostPort
from gateway.config.topics import check_filter, check_prefix

DAY_MS = 86_400_000
MIB = 1 << 20
MAX_PACKET_BYTES = 256 * MIB


class Table(BaseModel):
    """A TOML table: unknown keys are refused, and no value is converted to another type."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


def _folder(info: ValidationInfo) -> Path:
    return Path(info.context["folder"]) if info.context else Path.cwd()


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError("should be printable text in quotes, and not empty")
    return value


def _path(value: Any, info: ValidationInfo) -> Path:
    if isinstance(value, Path):
        return value
    try:
        return _folder(info) / Path(_text(value)).expanduser()
    except RuntimeError:
        raise ValueError("starts with a home folder that is unknown; write the full path") from None


def _endpoint(value: Any, info: ValidationInfo) -> Endpoint:
    return value if isinstance(value, Endpoint) else Endpoint.parse(_text(value), _folder(info))


def _class_endpoint(value: Any, info: ValidationInfo) -> Endpoint | Broker:
    if isinstance(value, str) and value.removeprefix(">").startswith(("mqtt://", "mqtts://")):
        return Broker.parse(_text(value))
    return value if isinstance(value, Broker) else _endpoint(value, info)


def _uplink_endpoint(value: Any, info: ValidationInfo) -> Endpoint:
    if isinstance(value, Endpoint):
        return value
    return replace(Endpoint.parse(_text(value), _folder(info), allows_quic=True), connects=False)


def _host_port(value: Any) -> HostPort:
    return value if isinstance(value, HostPort) else HostPort.parse(str(value))


_AS_TEXT = PlainSerializer(str, when_used="json")

FilePath = Annotated[Path, PlainValidator(_path), _AS_TEXT]
ZmqEndpoint = Annotated[Endpoint, PlainValidator(_endpoint), _AS_TEXT]
ClassEndpoint = Annotated[Endpoint | Broker, PlainValidator(_class_endpoint), _AS_TEXT]
UplinkEndpoint = Annotated[Endpoint, PlainValidator(_uplink_endpoint), _AS_TEXT]
HttpAddress = Annotated[HostPort, PlainValidator(_host_port), _AS_TEXT]
Name = Annotated[str, Field(max_length=64), AfterValidator(_text)]
Text = Annotated[str, AfterValidator(_text)]
TopicFilter = Annotated[Text, AfterValidator(check_filter)]
TopicPrefix = Annotated[Text, AfterValidator(check_prefix)]
Milliseconds = Annotated[float, Field(gt=0, le=DAY_MS)]
Fraction = Annotated[float, Field(ge=0, le=1)]
PacketRate = Annotated[float, Field(ge=0, le=1e9)]
BitRate = Annotated[float, Field(ge=0, le=1e6)]
