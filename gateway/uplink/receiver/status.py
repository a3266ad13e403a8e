"""What `csac-gateway status` shows of a receiver's sites and consumers."""

from collections.abc import Iterable
from typing import Any

from gateway.scheduler.report import keeps_budget
from gateway.uplink.receiver.sites import Receiver, Site
from gateway.uplink.receiver.standing import ClassStanding, Standing

# Worst first. A site has the first that is true of it.
STATES = (
    "silent",
    "unseen",
    "broker_down",
    "missing",
    "over_budget",
    "degraded",
    "unreported",
    "ok",
)


def describe(receiver: Receiver, expected: Iterable[str], now_ns: int) -> dict[str, Any]:
    sites = [_site(each, now_ns) for each in receiver.roll(expected)]
    return {
        "consumers": {name: each.problem for name, each in receiver.outlets.items()},
        "refusals": dict(receiver.refusals),
        "sites": sorted(sites, key=_rank),
    }


def _site(site: Site, now_ns: int) -> dict[str, Any]:
    standing, is_connected = site.board.standing, site.visit is not None
    figures = _figures(standing, now_ns) if standing else None
    absence = "silent" if site.session else "unseen"
    return {
        "name": site.name,
        "state": _state(figures) if is_connected else absence,
        "connected": is_connected,
        "last_seen_seconds": max(0, now_ns - site.heard_ns) / 1e9 if site.session else None,
        "held_packets": sum(each.held_packets for each in list(site.inboxes.values())),
        "figures": figures,
    }


def _figures(standing: Standing, now_ns: int) -> dict[str, Any]:
    setup, figures, missed_ns = standing.setup, standing.figures, standing.missed_ns
    return {
        "age_seconds": max(0, now_ns - standing.told_ns) / 1e9,
        "uptime_seconds": standing.uptime_seconds(now_ns),
        "last_missed_seconds": None if missed_ns is None else max(0, now_ns - missed_ns) / 1e9,
        "missing": standing.is_missing(now_ns),
        "policy": setup.policy,
        "fallback": setup.is_fallback,
        "disk_failing": setup.is_disk_failing,
        "broker_down": setup.is_broker_down,
        "link_bytes_per_second": figures.rate,
        "sent_bytes": figures.sent_bytes,
        "received_bytes": figures.received_bytes,
        "queued": sum(each.counts.queued for each in standing.classes),
        "classes": [_class(each) for each in standing.classes],
    }


def _class(each: ClassStanding) -> dict[str, Any]:
    counts = each.counts
    missed = counts.missed / max(1, counts.received)
    violations = counts.violation_slots / max(1, counts.active_slots)
    return {
        "name": each.name,
        "received": counts.received,
        "missed": counts.missed,
        "dropped": counts.dropped,
        "queued": counts.queued,
        "missed_fraction": missed,
        "max_missed": each.allowed_missed,
        "violation_rate": None if each.budget is None else violations,
        "budget": each.budget,
        "keeps_budget": keeps_budget(each, violations, missed),
    }


def _state(figures: dict[str, Any] | None) -> str:
    if not figures:
        return "unreported"
    if figures["broker_down"]:  # its counts look well, since nothing reaches it
        return "broker_down"
    if figures["missing"]:
        return "missing"
    if any(each["keeps_budget"] is False for each in figures["classes"]):
        return "over_budget"
    return "degraded" if figures["fallback"] or figures["disk_failing"] else "ok"


def _rank(site: dict[str, Any]) -> tuple[Any, ...]:
    figures = site["figures"] or {}
    shares = [
        each[used] / max(each[limit], 1e-9)
        for each in figures.get("classes", ())
        for used, limit in (("missed_fraction", "max_missed"), ("violation_rate", "budget"))
        if each[limit] is not None
    ]
    worse = max(shares, default=0), figures.get("queued", 0)
    return STATES.index(site["state"]), *(-each for each in worse), site["name"]
