"""Recorded link capacity."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gateway.config.links import TraceLink
from gateway.errors import ConfigError

_MAHIMAHI_BYTES = 1_500
_MAX_FILE_BYTES = 256 << 20
_MAX_SPAN_MS = 7 * 86_400_000


class CapacityTrace:
    """The units that a link had carried by each of a series of times. It repeats for ever."""

    def __init__(
        self, times_ms: NDArray[np.float64], carried: NDArray[np.float64], slot_ms: float
    ) -> None:
        self._times_ms, self._carried, self._slot_ms = times_ms, carried, slot_ms
        self.length = max(1, int(times_ms[-1] / slot_ms))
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
    """Read a Mahimahi file: a line for each chance to send 1,500 bytes, with its millisecond."""
    stamps = _read_stamps(link.file)
    period_ms = stamps.max()
    # The last stamp is the period, so its chances fall at the very start of the next lap.
    starts_ms, chances = np.unique(stamps % period_ms, return_counts=True)
    times_ms = np.unique(np.concatenate([[0, period_ms], starts_ms, starts_ms + 1]))
    before = np.concatenate([[0], chances.cumsum()])[np.searchsorted(starts_ms, times_ms)]
    return CapacityTrace(times_ms.astype(float), before * float(_MAHIMAHI_BYTES), slot_ms)


def _read_stamps(file: Path) -> NDArray[np.int64]:
    try:
        if file.stat().st_size > _MAX_FILE_BYTES:
            raise ConfigError(f"link.file: {file} is over {_MAX_FILE_BYTES >> 20} MiB; shorten it")
        if not file.is_file():
            raise ConfigError(f"link.file: {file} is not a regular file")
        lines = file.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise ConfigError(f"link.file: {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"link.file: {file} is not UTF-8 text; save it as UTF-8") from None
    stamps: list[int] = []
    for number, line in enumerate(lines, 1):
        if not (text := line.strip()):
            continue
        if not text.isdecimal() or len(text) > 12 or int(text) > _MAX_SPAN_MS:
            raise ConfigError(
                f"link.file: {file}, line {number}: found {text!r:.40}, but each line of a "
                "Mahimahi trace is a whole number of milliseconds from its start, up to 7 days"
            )
        if stamps and int(text) < stamps[-1]:  # most likely a column of rates
            raise ConfigError(
                f"link.file: {file}, line {number}: {text} follows {stamps[-1]}, but a Mahimahi "
                "trace lists times in order, not rates"
            )
        stamps.append(int(text))
    if not any(stamps):
        raise ConfigError(f"link.file: {file} has no time after 0 ms, so it gives no rate")
    return np.array(stamps)
