"""From a configuration to the bridge's plans."""

import hashlib
import os
from pathlib import Path

from gateway.config import ClassConfig, Config
from gateway.config.addresses import Broker, BrokerEnd
from gateway.config.locations import state_dir
from gateway.config.receiver import ReceiverConfig
from gateway.config.values import MIB
from gateway.errors import ConfigError
from gateway.ports import sizing
from gateway.ports.mqtt.credentials import Credentials
from gateway.ports.mqtt.plan import EgressPlan, IngressPlan, Plan
from gateway.ports.sockets import Sockets

_ID_CHARACTERS = 23  # the most that every broker must take


def make_plans(config: Config | ReceiverConfig, sockets: Sockets) -> list[Plan]:
    """Raises `ConfigError`."""
    credentials, plans = read_credentials(config), list[Plan]()
    for end in config.broker_ends:
        shared = end, sockets.private(end).address, client_id(config, end), credentials
        place = [each.name for each in config.classes].index(end.class_name)
        if end.is_ingress and isinstance(config, Config):
            earlier = earlier_filters(config, config.classes[place])
            most_bytes = sizing.backstop_bytes(config) - MIB
            record = _home(config) / "mqtt" / f"{client_id(config, end)}.json"
            filters = config.classes[place].topics
            plans.append(IngressPlan(*shared, filters, earlier, most_bytes, record))
        else:  # a receiver names each packet's site
            prefix = config.classes[place].topic_prefix or ""
            plans.append(EgressPlan(*shared, prefix, "" if config.uplink else os.uname().nodename))
    return plans


def earlier_filters(config: Config, each: ClassConfig) -> dict[str, list[str]]:
    """Of each class above it, on the same broker."""
    return {
        above.name: above.topics
        for above in config.classes[: config.classes.index(each)]
        if isinstance(above.ingress, Broker) and above.ingress.is_same(each.ingress)
    }


def read_credentials(config: Config | ReceiverConfig) -> Credentials:
    """Having tried each file that will be needed. Raises `ConfigError`."""
    credentials = Credentials(**dict(config.mqtt))
    try:
        if config.broker_ends:
            credentials.password()
        if any(end.broker.is_tls for end in config.broker_ends):
            credentials.tls()
    except ConfigError as error:
        raise ConfigError(f"{config.file}: {error}") from None
    return credentials


def client_id(config: Config | ReceiverConfig, end: BrokerEnd) -> str:
    """The same at each start. It does not depend on the filters, so a session outlives an edit."""
    site = config.uplink.site if config.uplink else os.uname().nodename
    identity = repr((site, str(_home(config).resolve()), end.class_name, end.key))
    return f"csac{hashlib.sha256(identity.encode()).hexdigest()}"[:_ID_CHARACTERS]


def _home(config: Config | ReceiverConfig) -> Path:
    """What tells a process from the others on its host."""
    return state_dir(config.file, config.state_dir) if isinstance(config, Config) else config.file
