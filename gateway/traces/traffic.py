"""Each class's arrivals in each slot, from a recording, a capture or a table of packets."""

from array import array
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.config.traffic import TraceTraffic
from gateway.config.values import MAX_PACKET_BYTES
from gateway.core.records import Ints
from gateway.traces.files import (
    MAX_SPAN_SECONDS,
    Unusable,
    check_span,
    kind_of,
    naming_foreign_text,
    read_once,
    reading,
)
from gateway.traces.recording import read_recording


class Filter(NamedTuple):
    """The packets that a class claims. With neither set, those that no other class does."""

    name: str
    dscp: frozenset[int]
    ports: frozenset[int]


class _Headings(NamedTuple):
    """The keys that name a table's columns."""

    time_column: str | None
    size_column: str | None


@dataclass(frozen=True)
class ClassTrace:
    """Only the slots that had arrivals are kept, in order, so a quiet week costs nothing."""

    length: int  # in slots, after which it repeats
    slots: Ints
    packets: Ints
    bytes: Ints


@dataclass(frozen=True)
class Split:
    """A file's traffic, shared out among the classes that name it."""

    classes: dict[str, ClassTrace]
    seconds: float
    unmatched: int
    notes: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class _Packets:
    times_ns: Ints
    sizes: NDArray[np.uint32]
    owners: NDArray[np.uint8]  # the first filter that matched, or one past the last
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def read_traffic(config: Config) -> dict[Path, Split]:
    """Every file that a class's `traffic` names. Raises `ConfigError`."""
    users: dict[Path, dict[str, TraceTraffic]] = {}
    for each in config.classes:
        if isinstance(traffic := each.traffic, TraceTraffic):
            users.setdefault(traffic.file.resolve(), {})[each.name] = traffic
    splits = {}
    for file, tables in users.items():
        filters = tuple(
            Filter(name, frozenset(each.dscp), frozenset(each.ports))
            for name, each in tables.items()
        )
        with reading(file, f"classes[{filters[0].name!r}].traffic"):
            headings = _Headings(*(_agreed(tables.values(), key) for key in _Headings._fields))
            splits[file] = read_once(_split, file, filters, headings, config.slot_ms)
    return splits


def check_traffic(config: Config) -> tuple[list[str], list[str]]:
    """What was found in each file, and warnings, a line each."""
    facts, warnings = [], []
    for file, split in read_traffic(config).items():
        found = [
            f"{name} {each.packets.sum():,} packets ({each.bytes.sum():,} bytes)"
            for name, each in split.classes.items()
        ]
        summary = f"{', '.join(found)} in {split.seconds:,.1f} s; "
        summary += f"{split.unmatched:,} matched no class"
        facts += [f"{file.name}: {line}" for line in (summary, *split.notes)]
        warnings += [f"{file.name}: {line}" for line in split.warnings]
    return facts, warnings


def describe_traffic(config: Config) -> list[str]:
    """The same, as lines to print."""
    facts, warnings = check_traffic(config)
    return [*facts, *(f"warning: {each}" for each in warnings)]


def _agreed(tables: Iterable[TraceTraffic], key: str) -> str | None:
    given = sorted({getattr(each, key) for each in tables} - {None})
    if len(given) > 1:
        raise Unusable(f"its classes give {key} as both {given[0]!r} and {given[1]!r}; keep one")
    return given[0] if given else None


def _split(file: Path, filters: tuple[Filter, ...], headings: _Headings, slot_ms: float) -> Split:
    claims = [each for each in filters if each.dscp or each.ports]
    if (kind := kind_of(file)) != "text" and any(headings):
        raise Unusable(f"a {kind} has no columns; remove time_column and size_column")
    if kind == "recording":
        if claims:
            raise Unusable("a recording is already split by class name; remove dscp and ports")
        return _from_recording(file, [each.name for each in filters], slot_ms)
    if kind == "capture":
        found = _from_capture(file, claims)
    else:
        with naming_foreign_text(file):
            found = _from_table(file, claims, headings)
    if not len(found.sizes):
        raise Unusable("it has no packets")
    first_ns, last_ns = found.times_ns.min(), found.times_ns.max()
    if first_ns == last_ns and len(found.sizes) > 1:
        raise Unusable(f"all {len(found.sizes):,} packets have the same time, so it gives no rate")
    slots = (found.times_ns - first_ns) // round(slot_ms * 1e6)
    length, classes = int(slots.max()) + 1, {}
    for each in filters:
        own = found.owners == (claims.index(each) if each in claims else len(claims))
        classes[each.name] = _tally(slots[own], found.sizes[own], length)
    unclaimed = int((found.owners == len(claims)).sum()) if len(claims) == len(filters) else 0
    idle = [_why_idle(each, claims, kind) for each in filters if not len(classes[each.name].slots)]
    return Split(classes, (last_ns - first_ns) / 1e9, unclaimed, found.notes, found.warnings + idle)


def _why_idle(idle: Filter, claims: list[Filter], kind: str) -> str:
    if idle not in claims:
        return f"{idle.name} gets no traffic: other classes claim every packet"
    lists = {"dscp": idle.dscp, "ports": idle.ports}
    keys = " or ".join(f"{key} = {sorted(values)}" for key, values in lists.items() if values)
    left = " that an earlier class leaves" if claims.index(idle) else ""
    tunnels = (
        "; in a tunnel (GTP, GRE, a VPN), only the outer header counts" if kind == "capture" else ""
    )
    return f"{idle.name} gets no traffic: no packet{left} matches {keys}{tunnels}"


def _tally(slots: Ints, sizes: NDArray[np.uint32], length: int) -> ClassTrace:
    order = slots.argsort(kind="stable")
    slots = slots[order]
    starts = np.flatnonzero(np.diff(slots, prepend=-1))
    totals = np.add.reduceat(sizes[order], starts, dtype=np.int64)
    return ClassTrace(length, slots[starts], np.diff(starts, append=len(slots)), totals)


def _from_recording(file: Path, names: list[str], slot_ms: float) -> Split:
    recording, classes, notes = read_recording(file), {}, []
    recording.require_slots_of(slot_ms)
    recorded = recording.header.classes
    for name in names:
        if name not in recorded:
            raise Unusable(f"it has no class {name!r}, only {', '.join(map(repr, recorded))}")
        column = recorded.index(name)
        slots = np.flatnonzero(recording.packets[:, column])
        counts = (each[slots, column].astype(int) for each in (recording.packets, recording.bytes))
        classes[name] = ClassTrace(len(recording.packets), slots, *counts)
        if share := recording.blocked[:, column].mean():
            notes.append(
                f"{name} made its producers wait in {share:.1%} of slots, so its arrivals, "
                "and its loss under any policy, are lower bounds"
            )
        if share := recording.refused[:, column].mean():
            notes.append(
                f"{name}'s consumer was away or full in {share:.1%} of slots; no policy can help "
                "that, so the replay leaves it out, and loses less than the daemon did"
            )
    others = [column for column, name in enumerate(recorded) if name not in names]
    idle = [
        f"{name} gets no traffic: it had none while this was recorded"
        for name, each in classes.items()
        if not len(each.slots)
    ]
    return Split(classes, recording.seconds, int(recording.packets[:, others].sum()), notes, idle)


def _from_capture(file: Path, claims: list[Filter]) -> _Packets:
    from gateway.traces import capture

    by_dscp, by_port = _owners(claims)
    times_ns, sizes, owners, notes = array("q"), array("I"), array("B"), []
    foreign: Counter[int] = Counter()
    first_ns, most_ns = None, MAX_SPAN_SECONDS * 10**9
    try:
        for time_ns, size, link, frame in capture.packets(file):
            first_ns = time_ns if first_ns is None else first_ns
            if abs(time_ns - first_ns) > most_ns:
                check_span(abs(time_ns - first_ns) / 1e9)
            if size > MAX_PACKET_BYTES:
                raise Unusable(f"the capture is damaged at packet {len(sizes) + 1:,}")
            if claims and link not in capture.LINKS:
                foreign[link] += 1
            dscp, source, destination = capture.marks(link, frame) if claims else (-1, -1, -1)
            owners.append(min(by_dscp[dscp], by_port[source], by_port[destination]))
            times_ns.append(time_ns - first_ns)
            sizes.append(size)
    except capture.CutShort:
        notes.append("it ends in the middle of a packet, which is left out")
    notes += [
        f"{count:,} packets have link type {link}, in which no DSCP or port can be found"
        for link, count in foreign.items()
    ]
    return _Packets(np.asarray(times_ns), np.asarray(sizes), np.asarray(owners), notes)


def _from_table(file: Path, claims: list[Filter], headings: _Headings) -> _Packets:
    from gateway.traces.packet_table import Needs, read_packet_table

    has_dscp, has_ports = any(each.dscp for each in claims), any(each.ports for each in claims)
    table = read_packet_table(file, Needs(*headings, dscp=has_dscp, ports=has_ports))
    owners = np.full(len(table.sizes), len(claims), np.uint8)
    for marks, owner_of in zip((table.dscp, table.ports), _owners(claims), strict=True):
        for values in marks:
            owners = np.minimum(owners, np.array(owner_of, np.uint8)[values])
    times_ns = np.round(table.seconds * 1e9).astype(int)
    return _Packets(times_ns, table.sizes.astype(np.uint32), owners, warnings=table.warnings)


def _owners(claims: list[Filter]) -> tuple[list[int], list[int]]:
    """The first claim on each DSCP and each port. A last entry stands for -1, which is neither."""
    by_dscp, by_port = [len(claims)] * (64 + 1), [len(claims)] * (65_536 + 1)
    for number, claim in reversed(list(enumerate(claims))):
        for dscp in claim.dscp:
            by_dscp[dscp] = number
        for port in claim.ports:
            by_port[port] = number
    return by_dscp, by_port
