"""What an outage does to each class: how long it lasts out, its catching up, and its use of disk.

Traffic is a fluid, at each class's mean rate. A class with no `traffic` gets no figure that would
need one.
"""

import contextlib
import math
import mmap
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gateway.config import ClassConfig, Config
from gateway.config.links import MeasuredLink, ReportedLink
from gateway.config.locations import state_dir
from gateway.ports import sizing
from gateway.scheduler.report import describe_rate
from gateway.store.blocks import BLOCK_BYTES, RECORD_BYTES
from gateway.store.journal import FILE_BYTES, NOTE_NS
from gateway.store.packets import JOINED_BYTES
from gateway.traces.arrivals import profiles

_DAY_SECONDS = 86_400


class Load(NamedTuple):
    packets: float  # a second
    size: float  # of each


def loads(config: Config) -> dict[str, Load]:
    """Of the classes that have any traffic to queue. Raises `ConfigError` for a bad trace."""
    return {
        each.name: Load(profile.mean * 1000 / config.slot_ms, float(profile.packet_bytes))
        for each, profile in zip(config.classes, profiles(config), strict=True)
        if profile.mean and profile.packet_bytes <= sizing.largest_packet_bytes(config, each)
    }


def rides_out(each: ClassConfig, load: Load) -> tuple[float, str]:
    """The seconds for which an empty queue takes all that comes, and the key that ends them."""
    limits = {
        "buffer_packets": each.buffer_packets / load.packets,
        "buffer_bytes": each.buffer_bytes / (load.packets * load.size) if load.size else math.inf,
        "expire_ms": math.inf if each.expire_ms is None else each.expire_ms / 1000,
    }
    key = min(limits, key=limits.__getitem__)
    return limits[key], key


def catch_up_seconds(config: Config, known: dict[str, Load], name: str, capacity: float) -> float:
    """After the longest outage that a class rides out. `capacity` is in units a slot.

    The classes above it go first, with what they kept of that outage, and their new traffic.
    """
    index = config.names.index(name)
    outage = rides_out(config.classes[index], known[name])[0]
    backlog, spare = 0.0, capacity * 1000 / config.slot_ms
    for each in config.classes[: index + 1]:
        if load := known.get(each.name):
            cost = load.size + config.link.overhead_bytes if config.link.counts_bytes else 1
            units = load.packets * max(1, cost)
            backlog += units * min(outage, rides_out(each, load)[0])
            spare -= units
    return backlog / spare if spare > 1e-9 * capacity else math.inf


def most_written(config: Config, load: Load) -> float:
    """Bytes a second, if every packet waits long enough to be written.

    A sync writes whole pages, so it writes again the one in which the last sync ended.
    """
    syncs, blocks = _writes(config, load)
    notes = min(load.packets, 1e9 / NOTE_NS)
    records = load.packets * (load.size + RECORD_BYTES)
    return records + (blocks + notes) * BLOCK_BYTES + (syncs + notes) * mmap.PAGESIZE


def full_bytes(config: Config, each: ClassConfig, load: Load | None) -> float:
    """The files of a full queue. That of a class in memory is written all at once, at a stop."""
    if load:
        packets = min(each.buffer_packets, each.buffer_bytes / load.size if load.size else math.inf)
        payloads, blocks = packets * load.size, packets * _writes(config, load)[1] / load.packets
    else:
        packets = blocks = each.buffer_packets
        payloads = sizing.payload_bytes(config, each)
    if not each.is_on_disk:
        return payloads + packets * RECORD_BYTES
    # The oldest file stays until its last packet has gone, and one write can double its length.
    return payloads + packets * RECORD_BYTES + blocks * BLOCK_BYTES + 2 * FILE_BYTES


def outage_facts(config: Config, known: dict[str, Load], capacity: float) -> Iterator[str]:
    """`capacity` is the link's usual one, in units a slot."""
    if not known:
        return
    link, rate = config.link, describe_rate(config, capacity)
    if isinstance(link, MeasuredLink) or (isinstance(link, ReportedLink) and not link.rates[0]):
        rate += ", if the link reaches that ceiling"
    yield f"outages: at mean traffic, and catching up in order of priority at {rate}"
    for each in config.classes:
        if not (load := known.get(each.name)):
            why = "none of its traffic would be queued" if each.traffic else "it has no `traffic`"
            yield f"  {each.name}: left out, as {why}"
            continue
        seconds, key = rides_out(each, load)
        catching = catch_up_seconds(config, known, each.name, capacity)
        then = (
            f"catches up in {_duration(catching)}"
            if catching < math.inf
            else "never catches up: the link has nothing to spare"
        )
        yield f"  {each.name}: rides out {_duration(seconds)} ({key}), and {then}"


def disk_facts(config: Config, known: dict[str, Load]) -> Iterator[str]:
    yield f"disk: full queues take up to {_amount(_space(config, known))}"
    for each in config.classes:
        if each.is_on_disk and (load := known.get(each.name)):
            most = _amount(_DAY_SECONDS * most_written(config, load))
            yield (
                f"  {each.name}: writes at most {most} a day, "
                f"and nothing while its packets wait under {config.sync_ms:,g} ms"
            )


def disk_warnings(config: Config, known: dict[str, Load]) -> Iterator[str]:
    folder = state_dir(config.file, config.state_dir)
    room, needed = _room(folder), _space(config, known)
    if room < needed:
        yield (
            f"full queues take up to {_amount(needed)}, but {folder} has room for "
            f"{_amount(room)}; lower buffer_packets or buffer_bytes, or move state_dir"
        )


def _writes(config: Config, load: Load) -> tuple[float, float]:
    """The most syncs and blocks a second. A journal works once a slot, and a file at a time."""
    footprint = load.packets * (load.size + sizing.JOURNAL_PACKET_BYTES)
    syncs = 1000 / max(config.sync_ms, config.slot_ms) + footprint / FILE_BYTES
    return min(load.packets, syncs), min(load.packets, syncs + footprint / JOINED_BYTES)


def _space(config: Config, known: dict[str, Load]) -> float:
    return sum(full_bytes(config, each, known.get(each.name)) for each in config.classes)


def _room(folder: Path) -> float:
    """What is free where the folder is or will be, and what its queues have taken already."""
    taken = 0
    for file in folder.glob("queues/*/*"):
        with contextlib.suppress(OSError):  # a running gateway renames and deletes them
            taken += file.stat().st_size
    for place in folder, *folder.parents:
        with contextlib.suppress(OSError):
            return shutil.disk_usage(place).free + taken
    return math.inf


def _duration(seconds: float) -> str:
    for unit, length in ("days", _DAY_SECONDS), ("hours", 3_600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{_figure(seconds / length)} {unit}"
    return f"{_figure(seconds)} s" if seconds >= 1 else f"{_figure(1000 * seconds)} ms"


def _amount(size: float) -> str:
    power = next((each for each in (4, 3, 2) if size >= 1024**each), 1)
    return f"{_figure(size / 1024**power)} {'KMGT'[power - 1]}iB"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
