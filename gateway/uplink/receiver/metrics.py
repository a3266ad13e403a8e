"""The receiver's counts, and its sites' own figures, as Prometheus metrics.

A scrape takes turns with packets at the interpreter, and a full receiver has tens of thousands of
series. So these are written straight as text, which is several times quicker than the library.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from gateway.uplink.receiver.sites import Receiver, Site

# A field, its metric, and that metric's help. A name that ends in `_total` is a counter's.
_INBOXES = [
    ("received", "packets_received_total", "Packets taken from the site."),
    ("received_bytes", "received_bytes_total", "Payload taken from the site."),
    ("delivered", "packets_delivered_total", "Packets handed to a consumer."),
    ("repeated", "packets_repeated_total", "Sent again, and recognised."),
    ("held_packets", "held_packets", "Packets waiting for a consumer."),
]
_CLASSES = [
    ("counts.received", "packets_received_total", "Packets that the gateway took in."),
    ("counts.missed", "packets_missed_total", "Dropped, or undelivered at their deadline."),
    ("counts.dropped", "packets_dropped_total", "Packets lost at the gateway."),
    ("allowed_missed", "max_missed_ratio", "The allowed missed fraction."),
]
_BUDGETED = [
    ("counts.active_slots", "active_slots_total", "Slots with a packet waiting or sent."),
    ("counts.violation_slots", "violation_slots_total", "Active slots that broke the deadline."),
    ("budget", "budget_ratio", "The allowed violation rate."),
]
# These describe the present, so a site that has gone silent has none.
_QUEUES = [("counts.queued", "queue_packets", "Packets queued at the gateway.")]
_STATES = [
    ("figures.rate", "link_bytes_per_second", "The link's estimated rate."),
    ("setup.is_fallback", "policy_fallback", "1 while the fallback rule stands in."),
    ("setup.is_disk_failing", "disk_failing", "1 while a queue cannot be written."),
    ("setup.is_broker_down", "broker_down", "1 while its own broker is down, or refusing."),
]


def render(receiver: Receiver, expected: Iterable[str]) -> bytes:
    """`expected` names the sites that have keys, which may not have been seen yet."""
    sites = [(_label("site", each.name), each) for each in receiver.roll(expected)]
    return "".join([*_own(receiver, sites), *_told(sites)]).encode()


def _own(receiver: Receiver, sites: list[tuple[str, Site]]) -> Iterator[str]:
    classes = {name: _label("class", name) for name in receiver.outlets}
    inboxes = [
        (f"{classes[name]},{site}", inbox)
        for site, each in sites
        for name, inbox in list(each.inboxes.items())
    ]
    yield from _families("receiver", _INBOXES, inboxes)
    drops = [(f'{labels},reason="malformed"', inbox.malformed) for labels, inbox in inboxes]
    yield _family("receiver_packets_dropped_total", "Packets lost here.", drops)
    connected = [(site, each.visit is not None) for site, each in sites]
    yield _family("receiver_connected", "1 while heard from.", connected)
    epoch = time.time() - time.monotonic()
    seen = [(site, epoch + each.heard_ns / 1e9) for site, each in sites if each.session]
    yield _family("receiver_last_seen_timestamp_seconds", "When last heard from.", seen)
    stalled = [(classes[name], bool(each.problem)) for name, each in receiver.outlets.items()]
    yield _family("receiver_stalled", "1 while the class's consumer is away or full.", stalled)
    refusals = [(_label("reason", reason), n) for reason, n in receiver.refusals.items()]
    yield _family("receiver_refusals_total", "Peers turned away.", refusals)


def _told(sites: list[tuple[str, Site]]) -> Iterator[str]:
    told = [(site, found) for site, each in sites if (found := each.board.standing)]
    now_ns, here = time.monotonic_ns(), {site for site, each in sites if each.visit}
    present = [(site, each) for site, each in told if site in here]
    classes = [
        (f"{_label('class', one.name)},{site}", one, site in here)
        for site, each in told
        for one in each.classes
    ]
    yield from _families("site", _CLASSES, [row[:2] for row in classes])
    yield from _families("site", _BUDGETED, [r[:2] for r in classes if r[1].budget is not None])
    yield from _families("site", _QUEUES, [row[:2] for row in classes if row[2]])
    yield from _families("site", _STATES, present)
    policies = [(f"{_label('policy', each.policy)},{site}", 1) for site, each in present]
    yield _family("site_policy_info", "What is in service.", policies)
    used = [(site, each.figures.sent_bytes + each.figures.received_bytes) for site, each in told]
    yield _family("site_ip_bytes_total", "Bytes on the link, both ways.", used)
    uptimes = [(site, each.uptime_seconds(now_ns)) for site, each in told]
    yield _family("site_uptime_seconds", "Since the gateway's last known start.", uptimes)


def _families(
    prefix: str, table: list[tuple[str, str, str]], rows: list[tuple[str, Any]]
) -> Iterator[str]:
    for field, name, meaning in table:
        read: Callable[[Any], float | None] = attrgetter(field)
        yield _family(f"{prefix}_{name}", meaning, ((labels, read(of)) for labels, of in rows))


def _family(name: str, meaning: str, samples: Iterable[tuple[str, float | None]]) -> str:
    kind = "counter" if name.endswith("_total") else "gauge"
    lines = [f"csac_{name}{{{labels}}} {float(n)}\n" for labels, n in samples if n is not None]
    return f"# HELP csac_{name} {meaning}\n# TYPE csac_{name} {kind}\n{''.join(lines)}"


def _label(name: str, text: str) -> str:
    escaped = text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")
    return f'{name}="{escaped}"'
