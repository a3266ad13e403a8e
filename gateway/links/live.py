"""A link as the daemon sees it: asked for its capacity as each slot starts."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gateway.config import Config
from gateway.config.links import BYTES_PER_MEGABIT, MeasuredLink, ReportedLink
from gateway.core.records import NEVER
from gateway.links.models import capacity_model

if TYPE_CHECKING:
    from prometheus_client.core import Metric

_BLOCK_SLOTS = 256


class Survey(NamedTuple):
    """What an uplink has learned of its path. News of a slot's capacity comes after the slot."""

    bytes: float  # that the link could have carried between the next two times
    from_ns: int  # from the last survey's end to here, it could carry nothing
    until_ns: int
    round_trip_ms: float  # the least, or 0 if it is not known
    loss: float  # that is not the gateway's doing
    overflow_bytes: float  # that wait in the link while it overflows, or else 0
    is_unfilled: bool = False  # the link has never been full, so its rate is still being found


class LiveLink:
    """Figures are in units a slot. Only `metrics` and `describe` are called off the slot loop."""

    def __init__(self) -> None:
        self.peak = self.capacity = 0.0
        self.allowance: float | None = None  # what may be sent now, if that is not `capacity`
        self.descriptors: list[int] = []  # `attend` is called when one is readable,
        self.due_ns = NEVER  # or at this time

    def start_slot(self, number: int, now_ns: int) -> None:
        """Set `capacity`, and perhaps `allowance`."""

    def attend(self, now_ns: int, ready: list[int]) -> bool:
        """Take in news. Returns whether more may now be sent."""
        return False

    def flush(self, now_ns: int) -> None:
        """Its sinks have been given all that there is for now."""

    def end_slot(self, now_ns: int) -> tuple[float, bool]:
        """What the slot could carry, and whether that is only a guess."""
        return self.capacity, False

    def survey(self, now_ns: int) -> Survey | None:
        """What it has learned since it was last asked, if it has a far end."""
        return None

    def prepare(self, config: Config) -> Callable[[], None]:
        """Do what is slow in taking up a changed configuration, and return the rest."""
        raise NotImplementedError

    def close(self) -> None:
        """The daemon is stopping, and will send no more."""

    def metrics(self) -> Iterable[Metric]:
        return ()

    def describe(self) -> dict[str, Any]:
        """What it adds to the daemon's status."""
        return {}


class Modelled(LiveLink):
    """Follows a model or a trace. Drawing a block ahead keeps numpy out of most slots."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self._rng, self._first = np.random.default_rng(), 0
        self._block: list[float] = []
        self.prepare(config)()

    def prepare(self, config: Config) -> Callable[[], None]:
        model = capacity_model(config.link, config.slot_ms)

        def take_up() -> None:
            self._model, self.peak, self._block = model, model.peak, []

        return take_up

    def start_slot(self, number: int, now_ns: int) -> None:
        if not 0 <= number - self._first < len(self._block):
            self._first = number
            self._block = self._model.draw(number + np.arange(_BLOCK_SLOTS), self._rng).tolist()
        self.capacity = self._block[number - self._first]


def capacity_range(config: Config) -> tuple[float, float]:
    """The units that a slot can be counted on to have, and the most. Raises `ConfigError`."""
    link, seconds = config.link, config.slot_ms / 1000
    if isinstance(link, MeasuredLink):
        return (link.max_mbps * BYTES_PER_MEGABIT * seconds,) * 2
    if isinstance(link, ReportedLink):
        return (link.rates[0] or link.rates[1]) * seconds, link.rates[1] * seconds
    model = capacity_model(link, config.slot_ms)
    return model.mean, model.peak
