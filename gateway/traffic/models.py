"""Traffic models, for the simulator and the load generator alike."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.config.traffic import MmppTraffic, SteadyTraffic
from gateway.core.records import Flags, Ints
from gateway.errors import ConfigError
from gateway.jit import kernel

Loads = NDArray[np.float64]


class Arrivals(NamedTuple):
    """What one class is offered, by slot (rows) and by independent run (columns)."""

    packets: Ints
    bytes: Ints


class Source(Protocol):
    def draw(self, slots: int) -> Arrivals:
        """The next `slots` slots of every run."""


def sources(config: Config, loads: Loads, rng: np.random.Generator) -> list[Source]:
    """A source for each class. `loads[run, class]` multiplies the configured rate."""
    found: list[Source] = []
    for each, load, stream in zip(config.classes, loads.T, rng.spawn(loads.shape[1]), strict=True):
        scale = load * config.slot_ms / 1000
        match each.traffic:
            case MmppTraffic():
                found.append(_Mmpp(each.traffic, scale, stream, config.slot_ms))
            case SteadyTraffic(model="poisson"):
                found.append(_Poisson(each.traffic, scale, stream))
            case SteadyTraffic():
                found.append(_Periodic(each.traffic, scale, stream))
            case None:
                found.append(_Poisson(SteadyTraffic(model="poisson", rate_pps=0), scale, stream))
    return found


def require_traffic(config: Config, every_class: bool) -> None:
    """Refuse a configuration that does not say what to offer its classes."""
    missing = [each.name for each in config.classes if each.traffic is None]
    if missing and (every_class or missing == config.names):
        raise ConfigError(
            f"{config.file}: classes[{missing[0]!r}].traffic: needed here, but missing; "
            'add, say, traffic = { model = "poisson", rate_pps = 100 }'
        )


class _Poisson:
    def __init__(self, traffic: SteadyTraffic, scale: Loads, rng: np.random.Generator) -> None:
        self._means, self._size, self._rng = traffic.rate_pps * scale, traffic.packet_bytes, rng

    def draw(self, slots: int) -> Arrivals:
        packets = self._rng.poisson(self._means, (slots, len(self._means)))
        return Arrivals(packets, packets * self._size)


class _Periodic:
    def __init__(self, traffic: SteadyTraffic, scale: Loads, rng: np.random.Generator) -> None:
        self._means, self._size = traffic.rate_pps * scale, traffic.packet_bytes
        self._phases = rng.random(len(scale))

    def draw(self, slots: int) -> Arrivals:
        reached = self._phases + np.arange(slots + 1)[:, None] * self._means
        self._phases = reached[-1] % 1
        packets = np.diff(np.floor(reached), axis=0).astype(np.int64)
        return Arrivals(packets, packets * self._size)


class _Mmpp:
    """Poisson arrivals at one of two rates, which may change places between slots."""

    def __init__(
        self, traffic: MmppTraffic, scale: Loads, rng: np.random.Generator, slot_ms: float
    ) -> None:
        self._traffic, self._scale = traffic, scale
        self._switches, self._counts = rng.spawn(2)
        self._bursting = rng.random(len(scale)) < traffic.burst_share
        # A mode cannot be shorter than a slot. Stretching both alike keeps the mean rate.
        step_ms = min(slot_ms, traffic.mean_normal_ms, traffic.mean_burst_ms)
        self._start, self._stop = step_ms / traffic.mean_normal_ms, step_ms / traffic.mean_burst_ms

    def draw(self, slots: int) -> Arrivals:
        chances = self._switches.random((slots, len(self._scale)))
        bursts = np.empty(chances.shape, bool)
        _walk(self._bursting, self._start, self._stop, chances, bursts)
        rates = np.where(bursts, self._traffic.burst_pps, self._traffic.normal_pps)
        packets = self._counts.poisson(rates * self._scale)
        return Arrivals(packets, packets * self._traffic.packet_bytes)


@kernel
def _walk(bursting: Flags, start: float, stop: float, chances: Loads, bursts: Flags) -> None:
    for slot in range(len(chances)):
        for run in range(len(bursting)):
            bursts[slot, run] = bursting[run]
            bursting[run] ^= chances[slot, run] < (stop if bursting[run] else start)
