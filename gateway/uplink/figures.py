"""What an uplink adds to its gateway's metrics and status."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

if TYPE_CHECKING:
    from gateway.uplink.link import Uplink


def metrics(uplink: Uplink, names: list[str]) -> Iterator[Metric]:
    pacer, session = uplink.pacer, uplink.session
    for name, meaning, value in [
        ("connected", "1 while the receiver answers.", session.is_open),
        ("estimate_bytes_per_second", "The link's rate.", pacer.rate),
        ("round_trip_seconds", "Smoothed.", pacer.round_trip_ns / 1e9),
        ("base_round_trip_seconds", "With no queue.", pacer.least_round_trip_ns / 1e9),
        ("queue_seconds", "The wait in the link, on the way out.", pacer.queue_ns / 1e9),
        ("loss_ratio", "Datagrams lost on the way out.", pacer.loss),
        ("held_back_ratio", "The share of the link that the guard gives up.", pacer.held_back),
        ("in_flight_bytes", "Sent and not yet acknowledged.", session.unacknowledged_bytes),
    ]:
        yield GaugeMetricFamily(f"csac_uplink_{name}", meaning, value)
    yield CounterMetricFamily("csac_uplink_connections", "Connections made.", session.connections)
    yield CounterMetricFamily("csac_uplink_refusals", "Times turned away.", uplink.refusals)
    meaning = "Bytes on the link, with every header, handshake and failed try."
    ip_bytes = CounterMetricFamily("csac_uplink_ip_bytes", meaning, labels=["direction"])
    for direction, count in zip(("sent", "received"), uplink.dialler.ip_bytes, strict=True):
        ip_bytes.add_metric([direction], count)
    meaning = "1 while the far end's consumer is away or full."
    stalled = GaugeMetricFamily("csac_uplink_stalled", meaning, labels=["class"])
    meaning = "The extra copies that the guard sends of each packet."
    copies = GaugeMetricFamily("csac_uplink_copies", meaning, labels=["class"])
    for index, name in enumerate(names):
        stalled.add_metric([name], session.stalled >> index & 1)
        copies.add_metric([name], session.copies(index))
    yield from (ip_bytes, stalled, copies)


def status(uplink: Uplink, names: list[str]) -> dict[str, Any]:
    pacer, session, problem = uplink.pacer, uplink.session, uplink.problem
    diagnoses = {name: pacer.diagnosis(at, session.is_open) for at, name in enumerate(names)}
    sent_bytes, received_bytes = uplink.dialler.ip_bytes
    return {
        "endpoint": uplink.endpoint.address,
        "problem": problem and problem.text,
        "problem_kind": problem and problem.kind,
        "round_trip_ms": pacer.round_trip_ns / 1e6,
        "queue_ms": pacer.queue_ns / 1e6,
        "loss": pacer.loss,
        "held_back": pacer.held_back,
        "in_flight_bytes": session.unacknowledged_bytes,
        "sent_bytes": sent_bytes,
        "received_bytes": received_bytes,
        "stalled": [name for index, name in enumerate(names) if session.stalled >> index & 1],
        "copies": {name: n for index, name in enumerate(names) if (n := session.copies(index))},
        "cannot_keep": {
            name: {"cause": found[0], "deadline_ms": found[1] and found[1] / 1e6}
            for name, found in diagnoses.items()
            if found
        },
    }
