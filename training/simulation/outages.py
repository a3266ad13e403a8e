"""Outages in a recording. No policy can do anything in one, so they would only blur a judgement."""

from typing import NamedTuple

import numpy as np

from gateway.config import Config
from gateway.config.links import RecordedLink
from gateway.traces.recording import read_recording

_LEAST_SECONDS = 3  # a shorter stall is in a radio link's nature
_DEAD_SHARE = 0.02  # of what a working second carries, and of what is offered in one


class Outage(NamedTuple):
    start: int  # its first slot
    stop: int


def find_outages(config: Config) -> list[Outage]:
    """Where the recorded link carried next to nothing, with the second on either side."""
    if not isinstance(config.link, RecordedLink):
        return []
    recording = read_recording(config.link.file)
    capacity = recording.capacity
    offered = recording.bytes if config.link.counts_bytes else recording.packets
    edges = np.arange(0, len(capacity), max(1, round(1000 / config.slot_ms)))
    edges = np.append(edges, len(capacity))
    rates = np.add.reduceat(capacity, edges[:-1], dtype=float) / np.diff(edges)
    working = float(rates @ rates) / max(float(rates.sum()), 1e-9)
    is_dead = rates <= _DEAD_SHARE * min(working, float(offered.sum()) / len(capacity))
    changes = np.flatnonzero(np.diff(is_dead, prepend=False, append=False)).reshape(-1, 2)
    found: list[Outage] = []
    for first, last in changes[np.diff(changes)[:, 0] >= _LEAST_SECONDS]:
        start, stop = int(edges[max(0, first - 1)]), int(edges[min(last + 1, len(rates))])
        if found and start <= found[-1].stop:
            start = found.pop().start
        found.append(Outage(start, stop))
    return found


def describe_outages(config: Config) -> list[str]:
    """A line for the outages that learning and judging leave out, if there are any."""
    seconds, outages = config.slot_ms / 1000, find_outages(config)
    if not outages:
        return []
    start, stop = max(outages, key=lambda each: each.stop - each.start)
    longest = f"from {start * seconds:,.0f} s to {stop * seconds:,.0f} s into the recording"
    if len(outages) == 1:
        return [f"An outage is set aside, {longest}."]
    total = sum(each.stop - each.start for each in outages) * seconds
    return [
        f"{len(outages)} outages are set aside, {total:,.0f} s in all; the longest is {longest}."
    ]
