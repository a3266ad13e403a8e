"""What a site can expect of a configuration, worked out without running it."""

from collections.abc import Iterator

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT
from gateway.core.records import Rule
from gateway.errors import ConfigError, PolicyError
from gateway.links.live import ModelledLink
from gateway.policy.loading import load_policy, policy_name
from gateway.policy.metadata import Site


def review(config: Config, policy: str | None = None) -> tuple[list[str], list[str]]:
    """Facts and warnings, a line each. Raises if the link or the policy cannot be used."""
    link = ModelledLink(config)
    try:
        loaded = load_policy(config, policy)
    except PolicyError as error:
        raise error if policy else ConfigError(f"{config.file}: {error}") from None
    facts = [
        f"classes: {', '.join(config.names)}",
        f"link: {config.link.source}, {describe_rate(config, link.mean)} on average",
        f"policy: {policy_name(loaded)}",
    ]
    warnings = list(_timing_warnings(config, link.mean))
    if not isinstance(loaded, Rule) and (drift := loaded.metadata.site.drift(Site.of(config))):
        warnings.append(f"the policy is out of date: it was trained for {'; '.join(drift)}")
    return facts, warnings


def describe_rate(config: Config, units_per_slot: float) -> str:
    per_second = units_per_slot * 1000 / config.slot_ms
    if config.link.counts_bytes:
        return f"{per_second / BYTES_PER_MEGABIT:,.4g} Mbit/s"
    return f"{per_second:,.6g} packets a second"


def _timing_warnings(config: Config, capacity: float) -> Iterator[str]:
    largest = config.max_packet_bytes + config.link.overhead_bytes
    sending_ms = (largest if config.link.counts_bytes else 1) / capacity * config.slot_ms
    for each in config.classes:
        if each.budget is None or each.deadline_ms is None:
            continue
        if sending_ms > each.deadline_ms:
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
