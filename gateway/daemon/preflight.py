"""What a site can expect of a configuration, worked out without running it."""

import math
import stat
from collections.abc import Iterator

from gateway.config import ClassConfig, Config
from gateway.config.addresses import Endpoint
from gateway.config.receiver import ReceiverConfig
from gateway.config.topics import SITE, covers
from gateway.config.values import MIB
from gateway.core import guard
from gateway.daemon import history, outages
from gateway.errors import ConfigError, PolicyError
from gateway.links.live import capacity_range
from gateway.policy.loading import configured, drift, policy_name, prepare
from gateway.policy.names import fetch
from gateway.ports import acknowledged_egress, sizing
from gateway.ports.keys import read_keys
from gateway.ports.mqtt.planning import client_id, earlier_filters, read_credentials
from gateway.scheduler.report import describe_rate
from gateway.traces.capacity import describe_capacity
from gateway.traces.traffic import check_traffic
from gateway.uplink.protocol import MOST_UNACKNOWLEDGED

# Python, its libraries and two policies, at the peak that compiling the kernels reaches.
_PROGRAM_BYTES = 400 * MIB
_BRIDGE_BYTES = 48 * MIB  # for the MQTT process, and again for what each of its connections holds
_FLYING_MS = 4_000
_HISTORY_COPIES = 4  # while it is being recorded


def check_gateway(config: Config, policy: str | None = None) -> tuple[list[str], list[str]]:
    """Facts and warnings, a line each. Raises if the link, keys or policy cannot be used."""
    usual, peak = capacity_range(config)
    try:
        loaded = prepare(config, fetch(policy) if policy else configured(config), probe=True)
    except PolicyError as error:
        raise error if policy else ConfigError(f"{config.file}: {error}") from None
    facts = [
        f"classes: {', '.join(config.names)}",
        f"link: {config.link.source}, {_describe_link(config, usual, peak)}",
        *describe_capacity(config),
        f"policy: {policy_name(loaded)}",
        *_mqtt_facts(config),
        *_guard_facts(config),
        *_memory_facts(config, peak),
    ]
    endpoints = [*config.endpoints, *([config.uplink.dialled] if config.uplink else [])]
    warnings = [*_timing_warnings(config, usual), *_access_warnings(config, endpoints)]
    loads: dict[str, outages.Load] = {}
    try:
        found, doubts = check_traffic(config)
        loads = outages.loads(config)
        facts += found
        warnings += doubts
    except ConfigError as error:  # the daemon itself never reads them
        warnings.append(str(error))
    facts += [*outages.outage_facts(config, loads, usual), *outages.disk_facts(config, loads)]
    warnings += outages.disk_warnings(config, loads)
    if changes := drift(config, loaded):
        warnings.append(f"the policy is out of date: it was trained for {'; '.join(changes)}")
    return facts, warnings


def check_receiver(config: ReceiverConfig) -> tuple[list[str], list[str]]:
    """The same, for the far end."""
    places = " and ".join(map(str, config.listen))
    facts = [f"a receiver on {places}, for {', '.join(each.name for each in config.classes)}"]
    if config.uplink_has_keys:
        facts.append(f"sites: {', '.join(sorted(name for name, _ in read_keys(config).names))}")
    endpoints = [
        *config.listen,
        *(e.egress for e in config.classes if isinstance(e.egress, Endpoint)),
    ]
    warnings = list(_access_warnings(config, endpoints))
    if config.has_unused_metrics:
        warnings.append("a receiver ignores a top-level metrics; set uplink.metrics")
    return [*facts, *_mqtt_facts(config)], warnings


def _describe_link(config: Config, usual: float, peak: float) -> str:
    if config.link.source in ("measured", "reported"):
        return f"up to {describe_rate(config, peak)}"
    return f"{describe_rate(config, usual)} on average"


def _mqtt_facts(config: Config | ReceiverConfig) -> Iterator[str]:
    read_credentials(config)
    for end in config.broker_ends:
        each = next(each for each in config.classes if each.name == end.class_name)
        if end.is_ingress and isinstance(each, ClassConfig):
            does = f"takes {', '.join(each.topics)} from"
        else:
            does = (
                f"publishes under {each.topic_prefix} at" if each.topic_prefix else "publishes at"
            )
        yield f"mqtt: {each.name} {does} {end.broker}, as client {client_id(config, end)}"


def _mqtt_warnings(config: Config | ReceiverConfig) -> Iterator[str]:
    for broker in dict.fromkeys(end.broker for end in config.broker_ends):
        if not (broker.is_local or broker.is_tls):
            yield f"{broker} is beyond loopback, with no encryption"
    for file in (config.mqtt.password_file, config.mqtt.key_file) if config.broker_ends else ():
        if file and file.exists() and file.stat().st_mode & stat.S_IROTH:
            yield f"any user can read {file}; chmod 600 it"
    if isinstance(config, Config):
        for each in config.classes:
            above = [one for filters in earlier_filters(config, each).values() for one in filters]
            for wanted in each.topics:
                if any(covers(earlier, wanted) for earlier in above):
                    yield f"{each.name} gets nothing by {wanted}, as a class above takes all that"
        return
    for far in config.classes:
        if far.sink in config.broker_ends and SITE not in (far.topic_prefix or ""):
            yield f"sites share the topics of {far.name}, as it has no topic_prefix with {SITE}"


def _guard_facts(config: Config) -> Iterator[str]:
    for each in config.classes:
        if each.allowed_missed is not None:
            share = 100 * (1 - each.allowed_missed)
            yield f"promise: {share:.6g}% of {each.name}'s packets within {each.deadline_ms:,g} ms"
    if not config.guard:
        yield "guard: off, so nothing enforces budget, max_missed or min_share"
    elif top := next((each for each in config.classes if each.budget is not None), None):
        allowance = guard.terms(top.budget or 0).credit_cap
        yield (
            f"guard: over any interval, {top.name}'s violations while not served first stay "
            f"within {top.budget:g} x active slots + an allowance of {allowance:g}"
        )


def _memory_facts(config: Config, peak_capacity: float) -> Iterator[str]:
    def mib(size: int) -> str:
        return f"{math.ceil(size / MIB):,} MiB"

    queues = sum(sizing.queue_bytes(config, each, _leased(config, each)) for each in config.classes)
    if config.uplink:  # what is in flight for a few seconds, of which the carrier holds a copy
        flying = (
            peak_capacity * _FLYING_MS / config.slot_ms if config.link.counts_bytes else math.inf
        )
        queues += 2 * round(min(flying, MOST_UNACKNOWLEDGED)) * len(config.classes)
    slots = history.slots_kept(config)
    past = _HISTORY_COPIES * slots * history.row_type(config).itemsize
    yield f"history: {slots * config.slot_ms / 60_000:,.4g} minutes"
    peers = [sizing.peer_bytes(config, each, peak_capacity) for each in config.classes]
    peers = [(producer, 0 if config.uplink else consumer) for producer, consumer in peers]
    bridge = _BRIDGE_BYTES * (1 + len(config.broker_ends)) if config.broker_ends else 0
    total = _PROGRAM_BYTES + bridge + queues + past + sum(map(sum, peers))
    each_has = "a producer" if config.uplink else "a producer and a consumer"
    yield f"memory: at most {mib(total)} ({mib(queues)} of it queues), with {each_has} a class"
    for each, (producer, consumer) in zip(config.classes, peers, strict=True):
        if not isinstance(each.ingress, Endpoint) and not consumer:  # it can have no more peers
            continue
        more = f"{mib(producer)} a producer" + (f", {mib(consumer)} a consumer" if consumer else "")
        size = sizing.usual_packet_bytes(config, each)
        yield f"  {each.name}: for more, add {more}, if its packets average {size:,} bytes"


def _leased(config: Config, each: ClassConfig) -> int:
    """The most bytes that one consumer has yet to acknowledge."""
    if config.uplink or each.framing_out != "acknowledged":
        return 0
    last_batch = max(sizing.FULL_BATCH_BYTES, sizing.largest_packet_bytes(config, each))
    return acknowledged_egress.MOST_BYTES + last_batch


def _access_warnings(config: Config | ReceiverConfig, endpoints: list[Endpoint]) -> Iterator[str]:
    yield from _mqtt_warnings(config)
    for endpoint in endpoints:
        if not endpoint.is_local and not config.is_encrypted(endpoint):
            yield f"{endpoint} is beyond loopback, with no encryption or authentication"
    if config.curve:
        keys = read_keys(config)
        if not any(map(config.is_encrypted, endpoints)):
            yield "[curve] is unused: keys apply only to the uplink, and beyond loopback"
        if config.curve.clients_dir and not keys.clients:
            yield f"{config.curve.clients_dir} holds no .key files, so no client is allowed"
        if config.curve.secret_key_file.stat().st_mode & stat.S_IROTH:
            yield f"any user can read {config.curve.secret_key_file}; chmod 600 it"


def _timing_warnings(config: Config, capacity: float) -> Iterator[str]:
    largest = config.max_packet_bytes + config.link.overhead_bytes
    sending_ms = (largest if config.link.counts_bytes else 1) / capacity * config.slot_ms
    for each in config.classes:
        if each.allowed_missed is None or each.deadline_ms is None:
            continue
        if sending_ms > each.deadline_ms and not (config.uplink and config.link.counts_bytes):
            cure = "lower max_packet_bytes" if config.link.counts_bytes else "relax the deadline"
            yield (
                f"one packet can hold the link for {sending_ms:,.0f} ms, longer than the "
                f"{each.deadline_ms:g} ms deadline of {each.name}; {cure}"
            )
        if each.deadline_ms < config.slot_ms:
            yield (
                f"the {each.deadline_ms:g} ms deadline of {each.name} is shorter than a slot, "
                "so a packet that has to queue may be late; lower slot_ms"
            )
