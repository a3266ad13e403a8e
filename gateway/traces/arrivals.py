"""Traffic models, for the simulator and the load generator alike."""

from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.config.traffic import MmppTraffic, SteadyTraffic, TraceTraffic
from gateway.core.records import Flags, Ints
from gateway.errors import ConfigError
from gateway.system.jit import kernel
from gateway.traces.traffic import ClassTrace, read_traffic

Loads = NDArray[np.float64]


class Arrivals(NamedTuple):
    """What one class is offered, by slot (rows) and by independent run (columns)."""

    packets: Ints
    bytes: Ints


class Profile(NamedTuple):
    """A class's traffic in round figures."""

    mean: float  # packets a slot
    most: float  # that a busy slot has
    packet_bytes: float


class Source(Protocol):
    length: int | None  # the slots after which it repeats, if it is a trace

    @property
    def profile(self) -> Profile: ...

    def draw(self, slots: Ints) -> Arrivals:
        """The next slots of every run. A trace plays those that have these numbers."""


def sources(config: Config, loads: Loads, rng: np.random.Generator) -> list[Source]:
    """A source for each class. `loads[run, class]` multiplies the configured rate."""
    found: list[Source] = []
    traces = read_traffic(config)
    for each, load, stream in zip(config.classes, loads.T, rng.spawn(loads.shape[1]), strict=True):
        match traffic := each.traffic or SteadyTraffic(model="poisson", rate_pps=0):
            case TraceTraffic():
                trace = traces[traffic.file.resolve()].classes[each.name]
                found.append(_Replay(trace, load, stream))
            case MmppTraffic():
                found.append(_Mmpp(traffic, config.slot_ms, load, stream))
            case SteadyTraffic():
                kind = _Poisson if traffic.model == "poisson" else _Periodic
                found.append(kind(traffic, config.slot_ms, load, stream))
    return found


def profiles(config: Config) -> list[Profile]:
    every = sources(config, np.ones((1, len(config.classes))), np.random.default_rng(0))
    return [source.profile for source in every]


def require_traffic(config: Config, every_class: bool) -> None:
    """Refuse a configuration that does not say what to offer its classes."""
    missing = [each.name for each in config.classes if each.traffic is None]
    if missing and (every_class or missing == config.names):
        raise ConfigError(
            f"{config.file}: classes[{missing[0]!r}].traffic: needed here, but missing; "
            'add, say, traffic = { model = "poisson", rate_pps = 100 }'
        )


def _modelled(mean_pps: float, peak_pps: float, size: int, slot_ms: float) -> Profile:
    peak = peak_pps * slot_ms / 1000
    return Profile(mean_pps * slot_ms / 1000, peak + 4 * peak**0.5, size)


class _Poisson:
    length: int | None = None

    def __init__(
        self, traffic: SteadyTraffic, slot_ms: float, loads: Loads, rng: np.random.Generator
    ) -> None:
        self.profile = _modelled(traffic.rate_pps, traffic.rate_pps, traffic.packet_bytes, slot_ms)
        self._means, self._size, self._rng = self.profile.mean * loads, traffic.packet_bytes, rng

    def draw(self, slots: Ints) -> Arrivals:
        packets = self._rng.poisson(self._means, slots.shape)
        return Arrivals(packets, packets * self._size)


class _Periodic(_Poisson):
    @cached_property
    def _phases(self) -> Loads:
        return self._rng.random(len(self._means))

    def draw(self, slots: Ints) -> Arrivals:
        reached = self._phases + np.arange(len(slots) + 1)[:, None] * self._means
        self._phases[:] = reached[-1] % 1
        packets = np.diff(np.floor(reached), axis=0).astype(np.int64)
        return Arrivals(packets, packets * self._size)


class _Mmpp:
    """Poisson arrivals at one of two rates, which may change places between slots."""

    length: int | None = None

    def __init__(
        self, traffic: MmppTraffic, slot_ms: float, loads: Loads, rng: np.random.Generator
    ) -> None:
        peak_pps = max(traffic.normal_pps, traffic.burst_pps)
        self.profile = _modelled(traffic.mean_pps, peak_pps, traffic.packet_bytes, slot_ms)
        self._traffic, self._scale = traffic, loads * slot_ms / 1000
        self._switches, self._counts = rng.spawn(2)
        self._bursting = rng.random(len(loads)) < traffic.burst_share
        # A mode cannot be shorter than a slot. Stretching both alike keeps the mean rate.
        step_ms = min(slot_ms, traffic.mean_normal_ms, traffic.mean_burst_ms)
        self._start, self._stop = step_ms / traffic.mean_normal_ms, step_ms / traffic.mean_burst_ms

    def draw(self, slots: Ints) -> Arrivals:
        chances = self._switches.random(slots.shape)
        bursts = np.empty(chances.shape, bool)
        _walk(self._bursting, self._start, self._stop, chances, bursts)
        rates = np.where(bursts, self._traffic.burst_pps, self._traffic.normal_pps)
        packets = self._counts.poisson(rates * self._scale)
        return Arrivals(packets, packets * self._traffic.packet_bytes)


class _Replay:
    """A trace. A load other than 1 scales each slot's count, which is then rounded at random."""

    def __init__(self, trace: ClassTrace, loads: Loads, rng: np.random.Generator) -> None:
        self.length: int | None = trace.length
        self._trace, self._loads, self._rng = trace, loads, rng

    @property
    def profile(self) -> Profile:
        trace, total = self._trace, int(self._trace.packets.sum())
        most = np.quantile(trace.packets, 0.999) if total else 0
        return Profile(total / trace.length, float(most), trace.bytes.sum() / max(1, total))

    def draw(self, slots: Ints) -> Arrivals:
        trace, found = self._trace, Arrivals(np.zeros_like(slots), np.zeros_like(slots))
        rounding = self._rng.random(slots.shape)
        recorded = trace.length, trace.slots, trace.packets, trace.bytes
        _replay(*recorded, slots, np.ascontiguousarray(self._loads), rounding, *found)
        return found


def load_kernels() -> None:
    _walk(np.zeros(0, bool), 0.0, 0.0, np.zeros((0, 0)), np.zeros((0, 0), bool))
    none = np.zeros(0, np.int64)
    _Replay(ClassTrace(1, none, none, none), np.zeros(0), np.random.default_rng()).draw(none[None])


@kernel
def _walk(bursting: Flags, start: float, stop: float, chances: Loads, bursts: Flags) -> None:
    for slot in range(len(chances)):
        for run in range(len(bursting)):
            bursts[slot, run] = bursting[run]
            bursting[run] ^= chances[slot, run] < (stop if bursting[run] else start)


@kernel
def _replay(
    length: int,
    busy: Ints,
    counts: Ints,
    sizes: Ints,
    slots: Ints,
    loads: Loads,
    rounding: Loads,
    packets: Ints,
    size: Ints,
) -> None:
    """Slots mostly follow on, so a run keeps its place among the `busy` ones without a search."""
    for run in range(len(loads)):
        row, next_slot = 0, 0
        for index in range(len(slots)):
            slot = slots[index, run] % length
            if slot != next_slot:
                row = int(np.searchsorted(busy, slot))
            next_slot = slot + 1
            if row < len(busy) and busy[row] == slot:
                count = int(counts[row] * loads[run] + rounding[index, run])
                packets[index, run], size[index, run] = count, sizes[row] * count // counts[row]
                row += 1
