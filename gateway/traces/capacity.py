"""Recorded link capacity."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gateway.config import Config
from gateway.config.links import BYTES_PER_SECOND, RateUnit, TraceLink
from gateway.traces import notation
from gateway.traces.files import (
    MAX_SPAN_SECONDS,
    Unusable,
    kind_of,
    naming_foreign_text,
    read_once,
    reading,
)
from gateway.traces.rates import bytes_per_second
from gateway.traces.recording import read_recording
from gateway.traces.table import Column, describe_rows, named, open_text, read_table, wanted_time

_MAHIMAHI_BYTES = 1_500
_LONG_GAP_SECONDS = 300
_MAX_BYTES_PER_SECOND = 125e9


class CapacityTrace:
    """The units that a link had carried by each of a series of times. It repeats for ever."""

    def __init__(
        self,
        times_ms: NDArray[np.float64],
        carried: NDArray[np.float64],
        slot_ms: float,
        notes: Sequence[str] = (),
    ) -> None:
        self.notes = notes  # what was left out of its file
        self._times_ms, self._carried, self._slot_ms = times_ms, carried, slot_ms
        self.length = max(1, int(times_ms[-1] / slot_ms + 1e-6))
        self.mean = float(carried[-1] / times_ms[-1] * slot_ms)

    @cached_property
    def peak(self) -> float:
        starts_ms = np.concatenate([self._times_ms, self._times_ms[1:] - self._slot_ms])
        return float(self._between(starts_ms, starts_ms + self._slot_ms).max())

    def draw(self, slots: NDArray[np.int64], rng: np.random.Generator) -> NDArray[np.float64]:
        return self._between(slots * self._slot_ms, (slots + 1) * self._slot_ms)

    def _between(self, starts_ms: ArrayLike, ends_ms: ArrayLike) -> NDArray[np.float64]:
        return np.maximum(0, np.subtract(self._by(ends_ms), self._by(starts_ms)))

    def _by(self, times_ms: ArrayLike) -> NDArray[np.float64]:
        laps, within_ms = np.divmod(times_ms, self._times_ms[-1])
        return np.asarray(
            laps * self._carried[-1] + np.interp(within_ms, self._times_ms, self._carried)
        )


def read_capacity(link: TraceLink, slot_ms: float) -> CapacityTrace:
    """Raises `ConfigError`."""
    with reading(link.file, "link.file"):
        kind = kind_of(link.file)
        if kind == "capture":
            raise Unusable("a capture shows traffic, not capacity; name it in a class's traffic")
        if kind == "recording":
            return read_once(_from_recording, link.file, link.counts_bytes, slot_ms)
        with naming_foreign_text(link.file):
            if link.column:
                keys = link.column, link.unit, link.time_column
                return read_once(_from_table, link.file, *keys, slot_ms)
            return read_once(_from_mahimahi, link.file, slot_ms)


def describe_capacity(config: Config) -> list[str]:
    """What was left out of the link's file, if it has one, a line at a time."""
    if not isinstance(link := config.link, TraceLink):
        return []
    return [f"{link.file.name}: {note}" for note in read_capacity(link, config.slot_ms).notes]


def _from_recording(file: Path, counts_bytes: bool, slot_ms: float) -> CapacityTrace:
    recording = read_recording(file)
    if (recording.header.unit == "bytes") != counts_bytes:
        raise Unusable(f"its link counted {recording.header.unit}, and this one does not")
    times_ms = np.arange(len(recording.capacity) + 1, dtype=float) * recording.header.slot_ms
    carried = np.concatenate([[0], recording.capacity.cumsum(dtype=float)])
    return CapacityTrace(times_ms, carried, slot_ms)


def _from_table(
    file: Path, heading: str, unit: RateUnit, time_column: str | None, slot_ms: float
) -> CapacityTrace:
    """A rate holds until the next row, and the last for a usual step. Rows at one time average."""
    time, rate = wanted_time(time_column), named(heading)
    table = read_table(file, [time, rate])
    column = table.one(rate)
    rates = bytes_per_second(table, column, BYTES_PER_SECOND[unit])
    known = ~np.isnan(rates)
    column.require(~known | ((rates >= 0) & (rates <= _MAX_BYTES_PER_SECOND)), f"a rate in {unit}")
    if not known.any():
        raise Unusable(f"{column.heading!r} has no rates")
    notes = list(table.warnings)
    if blank := np.compress(~known, column.lines).tolist():
        notes.append(f"skipped {describe_rows(blank)} with no rate; the rate before holds")
    # A row with no rate need have no time either: it may be a failed test's message.
    starts, groups = np.unique(notation.times(table.only(known), time), return_inverse=True)
    if len(starts) < 2 or not rates[known].any():
        raise Unusable(f"{column.heading!r} needs rates at two times or more, and not all zero")
    means = np.bincount(groups, rates[known]) / np.bincount(groups)
    steps = np.append(np.diff(starts), np.median(np.diff(starts)))
    if steps.max() > max(_LONG_GAP_SECONDS, 100 * steps[-1]):
        row = int(np.flatnonzero(known)[(groups == steps.argmax()).argmax()])
        gap = f"is followed by no rate for {steps.max():,.0f} s, which could be anything"
        raise column.fault(row, f"{gap}; cut the file there, or add rows")
    times, carried = (np.concatenate([[0], each.cumsum()]) for each in (steps, steps * means))
    return CapacityTrace(1000 * times, carried, slot_ms, notes)


def _from_mahimahi(file: Path, slot_ms: float) -> CapacityTrace:
    """A line for each chance to send 1,500 bytes, holding its millisecond."""
    stamps = _read_stamps(file)
    period_ms = stamps.max()
    # The last stamp is the period, so its chances fall at the very start of the next lap.
    starts_ms, chances = np.unique(stamps % period_ms, return_counts=True)
    times_ms = np.unique(np.concatenate([[0, period_ms], starts_ms, starts_ms + 1]))
    before = np.concatenate([[0], chances.cumsum()])[np.searchsorted(starts_ms, times_ms)]
    return CapacityTrace(times_ms.astype(float), before * float(_MAHIMAHI_BYTES), slot_ms)


def _read_stamps(file: Path) -> NDArray[np.int64]:
    column = Column("", [])
    with open_text(file) as stream:
        for number, line in enumerate(stream, 1):
            text = line.strip().strip('"')
            if "\0" in text:
                raise Unusable("not UTF-8 text; save it as UTF-8")
            is_title = not column.cells and text[:1].isalpha()
            if text and not is_title and not text.startswith("#"):
                column.lines.append(number)
                column.cells.append(text)
                if not text.isdecimal() or len(text) > 12 or int(text) > 1000 * MAX_SPAN_SECONDS:
                    raise column.fault(
                        -1,
                        "is not a line of a Mahimahi trace, which is whole milliseconds from its "
                        "start, up to 7 days; for a table of rates, set link.column and link.unit",
                    )
    stamps = np.array([int(cell) for cell in column.cells], np.int64)
    if not stamps.any():
        raise Unusable("it has no time after 0 ms, so it gives no rate")
    notation.check_order(column, stamps / 1000)
    return stamps
