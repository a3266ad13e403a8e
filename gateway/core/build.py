"""Turns a configuration into core records."""

from collections.abc import Sequence

import numpy as np

from gateway.config import ClassConfig, Config
from gateway.config.schema import MOST_IN_MEMORY
from gateway.core import guard
from gateway.core.records import (
    ARRIVAL,
    CORE,
    FRONT_PACKETS,
    MOST_FLYING,
    NEVER,
    PACKET,
    Records,
    Rule,
    WhenFull,
)
from gateway.errors import ConfigError

_QUANTUM_BYTES = 1_500
_MOST_AT_ONCE = 4_096  # that a source gives


def allocate(
    config: Config,
    count: int,
    splits: bool = False,
    confirms: bool | Sequence[bool] = False,
    logged: bool = False,
) -> tuple[Records, Records]:
    """`count` empty cores under the `strict` rule, and a ring for each."""
    confirming = np.broadcast_to(confirms, len(config.classes))
    pairs = zip(config.classes, confirming, strict=True)
    lengths = np.array([ring_length(each, flag, logged) for each, flag in pairs])
    cores = np.zeros(count, CORE)
    cores["classes"] = len(lengths)
    cores["slot_ns"] = config.slot_ns
    cores["counts_bytes"] = config.link.counts_bytes
    cores["splits"], cores["piece"] = splits and config.link.counts_bytes, NEVER
    cores["overhead_bytes"] = config.link.overhead_bytes
    cores["queues"]["base"][:, : len(lengths)] = lengths.cumsum() - lengths
    cores["queues"]["mask"][:, : len(lengths)] = lengths - 1
    cores["queues"]["confirms"][:, : len(lengths)] = confirming
    cores["queues"]["ring_packets"][:, : len(lengths)] = lengths - MOST_FLYING * confirming
    cores["queues"]["held_ns"] = NEVER
    configure(cores, config)
    set_rule(cores, Rule.STRICT)
    return cores, np.zeros(
        (count, lengths.sum()), PACKET if logged or confirming.any() else ARRIVAL
    )


def ring_length(each: ClassConfig, confirms: bool, logged: bool) -> int:
    packets = each.buffer_packets
    if logged and each.is_on_disk:
        packets = min(packets, FRONT_PACKETS + _MOST_AT_ONCE)
    elif packets > MOST_IN_MEMORY:
        raise ConfigError(
            f"class {each.name!r}: only a gateway's disk holds over {MOST_IN_MEMORY:,} packets; "
            "to simulate or embed it, lower buffer_packets"
        )
    return 1 << (packets + (MOST_FLYING if confirms else 0) - 1).bit_length()


def configure(cores: Records, config: Config) -> None:
    """Write the settings, and leave queues, history and totals as they are."""
    cores["send_early"] = config.send_early
    cores["guard"] = config.guard
    least_weight = min(each.weight for each in config.classes)
    quantum = _QUANTUM_BYTES if config.link.counts_bytes else 1
    for index, each in enumerate(config.classes):
        settings = cores["queues"]["settings"][:, index]
        settings["buffer_packets"] = each.buffer_packets
        settings["buffer_bytes"] = each.buffer_bytes
        settings["max_packet_bytes"] = min(config.max_packet_bytes, each.buffer_bytes)
        settings["when_full"] = WhenFull[each.when_full.upper()]
        settings["deadline_ns"] = _nanoseconds(each.deadline_ms)
        settings["expire_ns"] = _nanoseconds(each.expire_ms)
        settings["weight"] = each.weight
        settings["quantum"] = quantum * each.weight / least_weight
        settings["min_share"] = each.min_share
        settings["budgeted"] = each.budget is not None
        settings["guarded"] = each.allowed_missed is not None
        settings["max_missed"] = each.allowed_missed or 0.0
        terms = guard.terms(each.budget or 0.0)
        settings["credit_gain"], settings["credit_cap"], settings["debt_cap"] = terms


def set_rule(cores: Records, rule: Rule) -> None:
    """Change who decides. What one policy granted means nothing to the next."""
    cores["rule"], cores["shares_waiting"] = rule, False
    cores["queues"]["deficit"] = 0
    cores["queues"]["plan"]["deficit"] = 0
    cores["shares"]["weight"] = 1


def _nanoseconds(milliseconds: float | None) -> int:
    return NEVER if milliseconds is None else round(milliseconds * 1e6)
