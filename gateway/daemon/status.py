"""What `csac-gateway status` shows."""

import os
import time
from dataclasses import asdict
from typing import Any

from gateway.core.records import Queue
from gateway.daemon.assembly import Daemon
from gateway.policy.actor import Actor
from gateway.policy.loading import drift, policy_name
from gateway.scheduler.report import describe_rate, summarise


def describe(daemon: Daemon) -> dict[str, Any]:
    config, scheduler, choice = daemon.config, daemon.scheduler, daemon.selector.choice
    policy, cores = scheduler.in_service, scheduler.snapshot()
    capacity, link = int(cores["capacity"][0]), daemon.loop.link.describe()
    own = [each.framing_out == "acknowledged" for each in config.classes]
    acknowledged = link.get("acknowledged", own)
    return {
        "state": "draining" if daemon.draining else "running",
        "pid": os.getpid(),
        "uptime_seconds": time.monotonic() - daemon.started,
        "guard": config.guard,
        "policy": {
            "name": policy_name(policy),
            "digest": getattr(policy, "digest", None),
            "failure": scheduler.failure,
            "rule": policy.metadata.rule if isinstance(policy, Actor) else None,
            "out_of_date": drift(config, policy),
            "unsaved": daemon.selector.unsaved,
            "previous": choice.previous.name if choice and choice.previous else None,
        },
        "link": {
            "source": config.link.source,
            "unit": config.unit,
            "capacity_per_slot": capacity,
            "rate": describe_rate(config, capacity),
            "stale": link.get("stale", False),
        },
        "uplink": link.get("uplink"),
        "mqtt": daemon.bridge.describe(),
        "storage": {
            "problems": {
                name: each.journal.problem
                for name, each in zip(config.names, daemon.storage.logs, strict=True)
                if each.journal.problem
            },
            "crash_losses": daemon.storage.crash_losses,
            "strays": daemon.storage.strays,
        },
        "classes": [
            asdict(each)
            | _standing(queue)
            | {"consumer_hung": route.sink.is_hung, "acknowledged": is_acknowledged}
            for each, queue, route, is_acknowledged in zip(
                summarise(config, cores),
                cores["queues"][0],
                daemon.loop.routes,
                acknowledged,
                strict=False,
            )
        ],
    }


def _standing(queue: Queue) -> dict[str, Any]:
    settings = queue["settings"]
    return {
        "guard_credit": float(queue["credit"]) if settings["budgeted"] else None,
        "guard_missed_credit": float(queue["missed_credit"]) if settings["guarded"] else None,
        "served_first": bool(queue["first"]),
    }
