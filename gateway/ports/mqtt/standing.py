"""How each class's connection to its broker fares, for `status` and for Prometheus."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gateway.ports.mqtt.plan import Plan

_FAILURES = ["unreachable", "login", "disconnected", "subscription", "session"]
_INGRESS_DROPS = ["malformed", "too_large", "unsubscribed", "stopping"]
_EGRESS_DROPS = ["malformed", "too_large", "bad_topic", "refused", "hung_up"]


@dataclass
class Standing:
    """Its counts outlast the bridge's restarts."""

    plan: Plan
    version: str | None = None
    problem: str | None = "connecting"
    counts: Counter[str] = field(default_factory=Counter)

    @property
    def unfit(self) -> int:
        """Dropped at an ingress, but for those that came as the gateway stopped."""
        return sum(self.counts[reason] for reason in _INGRESS_DROPS if reason != "stopping")

    def update(self, version: str | None, problem: str | None, counts: dict[str, int]) -> None:
        self.counts = self.counts + Counter(counts)  # replaced whole, as other threads read it
        self.version, self.problem = version, problem

    def describe(self) -> dict[str, Any]:
        end, counts = self.plan.end, self.counts
        drops = _INGRESS_DROPS if end.is_ingress else _EGRESS_DROPS
        return {
            "class": end.class_name,
            "end": end.key,
            "broker": str(end.broker),
            "client_id": self.plan.client_id,
            "version": self.version,
            "problem": self.problem,
            "messages": counts["messages"],
            "reduced": counts["reduced"],
            "dropped": {reason: counts[reason] for reason in drops},
            "failures": {reason: counts[reason] for reason in _FAILURES},
        }


def metrics(standings: Sequence[Standing], restarts: int) -> Iterator[Metric]:
    ends = [([end["class"], end["end"]], end) for end in map(Standing.describe, standings)]
    labels = ["class", "end"]
    up = GaugeMetricFamily("csac_mqtt_up", "1 while connected and subscribed.", labels=labels)
    for values, end in ends:
        up.add_metric(values, not end["problem"])
    yield up
    for key, name, meaning in [
        ("messages", "messages", "Taken from the broker, or acknowledged by it."),
        ("reduced", "messages_reduced", "Published with less QoS, or no retain or properties."),
    ]:
        counter = CounterMetricFamily(f"csac_mqtt_{name}", meaning, labels=labels)
        for values, end in ends:
            counter.add_metric(values, end[key])
        yield counter
    for key, name, meaning in [
        ("dropped", "messages_dropped", "Messages that could not be carried or published."),
        ("failures", "failures", "Connections, subscriptions and sessions, refused or lost."),
    ]:
        counter = CounterMetricFamily(f"csac_mqtt_{name}", meaning, labels=[*labels, "reason"])
        for values, end in ends:
            for reason, count in end[key].items():
                counter.add_metric([*values, reason], count)
        yield counter
    yield CounterMetricFamily("csac_mqtt_restarts", "Of the process that speaks MQTT.", restarts)
