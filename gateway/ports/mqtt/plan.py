"""What the bridge is told as it starts. It names the files that hold secrets, and holds none."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from gateway.config.addresses import BrokerEnd
from gateway.ports.mqtt.credentials import Credentials


@dataclass(frozen=True)
class Plan:
    """For one class's ingress or egress."""

    end: BrokerEnd
    address: str  # of the parent's socket
    client_id: str
    credentials: Credentials


@dataclass(frozen=True)
class IngressPlan(Plan):
    filters: list[str]
    earlier: dict[str, list[str]]  # of each class above it on the same broker
    most_bytes: int  # that the parent's socket reads at all
    record: Path  # of the filters that the broker's session has


@dataclass(frozen=True)
class EgressPlan(Plan):
    prefix: str
    site: str  # for packets that come with no site's name


class Order(bytes, Enum):
    """The steps of a clean stop."""

    STOP_TAKING = b"t"
    STOP_PUBLISHING = b"p"
    EXIT = b"x"
