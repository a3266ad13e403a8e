"""Turns the core's totals into Prometheus metrics, at scrape time and from one snapshot."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from gateway.config import Config
from gateway.core.records import DELAY_EDGES_NS, Core, Drop, Ints, Records
from gateway.daemon.assembly import Daemon
from gateway.daemon.loop import SlotLoop
from gateway.daemon.storage import Storage
from gateway.daemon.timings import EDGES_NS
from gateway.policy.loading import drift, policy_name
from gateway.ports.metrics import peers

type Family = type[CounterMetricFamily] | type[GaugeMetricFamily]

# A field of the core's totals, its metric, and that metric's help.
_CLASS_COUNTERS = [
    ("received", "packets_received", "Packets read from ZeroMQ."),
    ("sent", "packets_sent", "Packets handed to ZeroMQ."),
    ("late", "packets_late", "Packets sent after their deadline."),
    ("missed", "packets_missed", "Packets dropped, or undelivered as their deadline passed."),
    ("received_bytes", "received_bytes", "Payload read from ZeroMQ."),
    ("sent_bytes", "sent_bytes", "Payload handed to ZeroMQ."),
    ("dropped_bytes", "dropped_bytes", "Payload dropped."),
    (
        "quota_units",
        "quota_units",
        "Link units spent through quotas, which leaves out early sends.",
    ),
    ("active_slots", "active_slots", "Slots in which the class had a packet waiting or sent one."),
    ("violation_slots", "violation_slots", "Active slots that broke the class's deadline."),
    ("interventions", "guard_interventions", "Slots in which the guard overruled the policy."),
]
# The core's histogram is finer than a dashboard needs. Export its 1, 2 and 5 steps.
_DELAY_EDGES = {
    int(edge) for edge in DELAY_EDGES_NS[:-1] if str(edge).rstrip("0") in ("1", "2", "5")
}


def collect(daemon: Daemon) -> Iterator[Metric]:
    scheduler, loop = daemon.scheduler, daemon.loop
    config, core = scheduler.config, scheduler.snapshot()[0]
    queues = core["queues"][: len(config.classes)]
    yield from _traffic(config, queues)
    yield from _targets(config, queues)
    yield from _link(config, core, queues)
    yield from _loop_health(loop, core)
    yield from _policy(daemon)
    yield from peers(daemon.monitor)
    yield from daemon.bridge.metrics()
    hung = [route.sink.is_hung for route in loop.routes]
    yield by_class(
        GaugeMetricFamily, "consumer_hung", "1 while it acknowledges nothing.", config, hung
    )
    yield from _storage(config, daemon.storage)
    yield from loop.link.metrics()
    if queues["confirms"].any():
        yield from _deliveries(config, queues["totals"])


def by_class(
    family: Family, name: str, meaning: str, config: Config, values: Sequence[float | None]
) -> Metric:
    """A sample for each class that has a value."""
    metric = family(f"csac_{name}", meaning, labels=["class"])
    for label, value in zip(config.names, values, strict=True):
        if value is not None:
            metric.add_metric([label], value)
    return metric


def _traffic(config: Config, queues: Records) -> Iterator[Metric]:
    totals = queues["totals"]
    for field, name, meaning in _CLASS_COUNTERS:
        yield by_class(CounterMetricFamily, name, meaning, config, totals[field])
    queued = queues["packets"] + queues["behind"] - queues["repeats"]
    size = queues["bytes"] + queues["behind_bytes"]
    yield by_class(GaugeMetricFamily, "queue_packets", "Packets queued.", config, queued)
    yield by_class(GaugeMetricFamily, "queue_bytes", "Payload queued.", config, size)
    waits = queues["waited_ns"] / 1e9
    yield by_class(GaugeMetricFamily, "oldest_wait_seconds", "The longest wait now.", config, waits)

    drops = CounterMetricFamily("csac_packets_dropped", "Packets lost.", labels=["class", "reason"])
    for name, total in zip(config.names, totals, strict=True):
        for reason in Drop:
            drops.add_metric([name, reason.name.lower()], total["dropped"][reason])
    yield drops
    histograms = [(each["delays"], each["delay_ns"]) for each in totals]
    yield _delays("queue_delay", "Time from received to sent.", config, histograms)


def _targets(config: Config, queues: Records) -> Iterator[Metric]:
    classes = config.classes
    credits = [each["credit"] if each["settings"]["budgeted"] else None for each in queues]
    for name, meaning, values in [
        ("budget_ratio", "The allowed violation rate.", [each.budget for each in classes]),
        ("max_missed_ratio", "The allowed missed fraction.", [c.allowed_missed for c in classes]),
        (
            "deadline_seconds",
            "The delay target.",
            [each.deadline_ms and each.deadline_ms / 1000 for each in classes],
        ),
        ("guard_credit", "Violations that the guard can still allow.", credits),
        ("buffer_packets", "The queue's bound.", [each.buffer_packets for each in classes]),
    ]:
        yield by_class(GaugeMetricFamily, name, meaning, config, values)  # type: ignore[arg-type]


def _link(config: Config, core: Core, queues: Records) -> Iterator[Metric]:
    offered = CounterMetricFamily(
        "csac_link_capacity_units", "Packets or bytes that the link could carry.", labels=["unit"]
    )
    offered.add_metric([config.unit], core["capacity_total"])
    yield offered
    cost = queues["totals"]["spent_units"]
    yield by_class(CounterMetricFamily, "sent_units", "Link units spent.", config, cost)


def _storage(config: Config, storage: Storage) -> Iterator[Metric]:
    journals, gauge, counter = (
        [each.journal for each in storage.logs],
        GaugeMetricFamily,
        CounterMetricFamily,
    )
    for family, name, meaning, values in [
        (
            gauge,
            "disk_failing",
            "1 while it cannot be written.",
            [bool(j.problem) for j in journals],
        ),
        (counter, "disk_errors", "Writes that failed.", [j.errors for j in journals]),
        (
            counter,
            "disk_written_bytes",
            "Written to its queue.",
            [j.written_bytes for j in journals],
        ),
        (gauge, "restored_packets", "Found at the start.", [j.restored_packets for j in journals]),
        (
            gauge,
            "crash_loss_possible",
            "1 if a crash of the last run may have lost packets.",
            [name in storage.crash_losses for name in config.names],
        ),
    ]:
        yield by_class(family, name, meaning, config, values)  # type: ignore[arg-type]
    strays = gauge("csac_stray_packets", "Kept for a class that has gone.", labels=["class"])
    for name, count in storage.strays.items():
        strays.add_metric([name], count)
    yield strays


def _deliveries(config: Config, totals: Records) -> Iterator[Metric]:
    for field, name, meaning in [
        ("acknowledged", "acknowledged", "Packets that reached the far end."),
        ("resent", "resent", "Packets sent again after a reconnection."),
        ("lapsed", "expired", "Packets counted as sent, but too old to send again."),
    ]:
        yield by_class(
            CounterMetricFamily, f"uplink_packets_{name}", meaning, config, totals[field]
        )
    histograms = [(each["deliveries"], each["delivery_ns"]) for each in totals]
    yield _delays("uplink_delay", "Time from received to delivered.", config, histograms)


def _delays(name: str, meaning: str, config: Config, found: list[tuple[Ints, float]]) -> Metric:
    metric = HistogramMetricFamily(f"csac_{name}_seconds", meaning, labels=["class"])
    for label, (counts, total_ns) in zip(config.names, found, strict=True):
        buckets = _buckets(DELAY_EDGES_NS[:-1].tolist(), counts.tolist(), _DELAY_EDGES)
        metric.add_metric([label], buckets, total_ns / 1e9)
    return metric


def _loop_health(loop: SlotLoop, core: Core) -> Iterator[Metric]:
    yield GaugeMetricFamily("csac_slot_seconds", "The slot length.", core["slot_ns"] / 1e9)
    yield CounterMetricFamily("csac_slots", "Slots run.", core["slots"])
    yield CounterMetricFamily("csac_slots_skipped", "Slots lost to stalls.", core["skipped_slots"])
    for name, meaning, timings in [
        ("slot_lateness", "How long after it was due each slot started.", loop.lateness),
        ("inference", "Processor time from state to weights.", loop.inference),
    ]:
        buckets = _buckets(EDGES_NS, timings.counts.copy(), set(EDGES_NS))
        yield HistogramMetricFamily(
            f"csac_{name}_seconds", meaning, buckets, timings.total_ns / 1e9
        )


def _policy(daemon: Daemon) -> Iterator[Metric]:
    scheduler, selector = daemon.scheduler, daemon.selector
    policy = scheduler.in_service
    info = GaugeMetricFamily("csac_policy_info", "What is in service.", labels=["policy", "digest"])
    info.add_metric([policy_name(policy), getattr(policy, "digest", "")], 1)
    yield info
    for name, meaning, state in [
        ("policy_fallback", "1 while the fallback rule stands in.", scheduler.failure),
        ("policy_out_of_date", "1 if trained for other settings.", drift(scheduler.config, policy)),
    ]:
        yield GaugeMetricFamily(f"csac_{name}", meaning, int(bool(state)))
    for name, meaning, count in [
        ("policy_fallbacks", "Times that a policy failed.", scheduler.fallbacks),
        ("policy_swaps", "Policies put in service since the start.", selector.swaps),
        ("policy_refusals", "Policies offered and refused.", selector.refusals),
        ("reloads", "Configurations applied since the start.", daemon.reloads),
        ("reload_refusals", "Configurations offered and refused.", daemon.reload_refusals),
    ]:
        yield CounterMetricFamily(f"csac_{name}", meaning, count)


def _buckets(edges_ns: list[int], counts: list[int], shown: set[int]) -> list[tuple[str, float]]:
    *below, total = accumulate(counts)
    pairs = zip(edges_ns, below, strict=True)
    return [*((str(edge / 1e9), count) for edge, count in pairs if edge in shown), ("+Inf", total)]
