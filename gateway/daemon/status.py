"""What `csac-gateway status` shows."""

import os
import time
from dataclasses import asdict
from typing import Any

from gateway.daemon.assembly import Daemon
from gateway.links.reported import Reported
from gateway.policy.loading import drift, policy_name
from gateway.report import describe_rate, summarise


def describe(daemon: Daemon) -> dict[str, Any]:
    config, scheduler, choice = daemon.config, daemon.scheduler, daemon.selector.choice
    policy, cores = scheduler.in_service, scheduler.snapshot()
    capacity, credits = int(cores["capacity"][0]), cores["queues"]["credit"][0].tolist()
    return {
        "state": "draining" if daemon.draining else "running",
        "pid": os.getpid(),
        "uptime_seconds": time.monotonic() - daemon.started,
        "guard": config.guard,
        "policy": {
            "name": policy_name(policy),
            "digest": getattr(policy, "digest", None),
            "failure": scheduler.failure,
            "out_of_date": drift(config, policy),
            "previous": choice.previous.name if choice and choice.previous else None,
        },
        "link": {
            "source": config.link.source,
            "unit": config.unit,
            "capacity_per_slot": capacity,
            "rate": describe_rate(config, capacity),
            "stale": isinstance(daemon.loop.link, Reported) and daemon.loop.link.stale,
        },
        "uplink": _uplink(daemon),
        "classes": [
            asdict(each) | {"guard_credit": None if each.budget is None else credit}
            for each, credit in zip(summarise(config, cores), credits, strict=False)
        ],
    }


def _uplink(daemon: Daemon) -> dict[str, Any] | None:
    if not (sender := daemon.loop.uplink):
        return None
    names = enumerate(daemon.config.names)
    return {
        "endpoint": sender.endpoint.address,
        "problem": sender.problem,
        "round_trip_ms": 1000 * sender.round_trip,
        "in_flight_bytes": sender.unacknowledged_bytes,
        "stalled": [name for index, name in names if sender.stalled >> index & 1],
    }
