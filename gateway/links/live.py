"""A link as the daemon sees it: asked for its capacity as each slot starts."""

import numpy as np

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT, MeasuredLink, ReportedLink
from gateway.links.estimator import Estimator
from gateway.links.models import capacity_model

_BLOCK_SLOTS = 256


class LiveLink:
    """Figures are in units a slot."""

    peak = capacity = 0.0
    allowance: float | None = None  # what may be sent in this slot, if that is not `capacity`

    def start_slot(self, number: int, now_ns: int) -> None:
        """Set `capacity`, and perhaps `allowance`."""
        raise NotImplementedError

    def end_slot(self, now_ns: int, was_full: bool) -> tuple[float, bool]:
        """What the slot could carry, and whether that is only a guess."""
        return self.capacity, False

    def retune(self, config: Config) -> None:
        """Take up new rates, if it is a link that has to outlive a reload."""


class Modelled(LiveLink):
    """Follows a model or a trace. Drawing a block ahead keeps numpy out of most slots."""

    def __init__(self, config: Config) -> None:
        self._model = capacity_model(config.link, config.slot_ms)
        self.peak = self._model.peak
        self._rng = np.random.default_rng()
        self._first = 0
        self._block: list[float] = []

    def start_slot(self, number: int, now_ns: int) -> None:
        if not 0 <= number - self._first < len(self._block):
            self._first = number
            self._block = self._model.draw(number + np.arange(_BLOCK_SLOTS), self._rng).tolist()
        self.capacity = self._block[number - self._first]


class Measured(LiveLink):
    """Its capacity is the estimated rate, and its allowance also answers to what is in flight."""

    def __init__(self, config: Config) -> None:
        self.peak = capacity_range(config)[1]
        self._slot_seconds = config.slot_ms / 1000
        self.estimator = Estimator(self.peak / self._slot_seconds, self._slot_seconds)

    def start_slot(self, number: int, now_ns: int) -> None:
        self.capacity = self.estimator.rate * self._slot_seconds
        self.allowance = self.estimator.allowance(now_ns / 1e9)

    def end_slot(self, now_ns: int, was_full: bool) -> tuple[float, bool]:
        if was_full:
            self.estimator.note_limited(now_ns / 1e9)
            return self.allowance or 0.0, False
        return self.capacity, True

    def retune(self, config: Config) -> None:
        self.peak = capacity_range(config)[1]
        self.estimator.max_rate = self.peak / self._slot_seconds
        self.estimator.rate = min(self.estimator.rate, self.estimator.max_rate)


def capacity_range(config: Config) -> tuple[float, float]:
    """The units that a slot can be counted on to have, and the most. Raises `ConfigError`."""
    link, seconds = config.link, config.slot_ms / 1000
    if isinstance(link, MeasuredLink):
        return (link.max_mbps * BYTES_PER_MEGABIT * seconds,) * 2
    if isinstance(link, ReportedLink):
        return (link.rates[0] or link.rates[1]) * seconds, link.rates[1] * seconds
    model = capacity_model(link, config.slot_ms)
    return model.mean, model.peak
