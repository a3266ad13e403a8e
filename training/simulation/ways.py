"""Sizes and sets up the modelled paths of a batch of runs."""

import contextlib
import math
import mmap

import numpy as np

from gateway.config import Config
from gateway.core.records import MOST_FLYING, NEVER, Ints, Records
from gateway.links.models import CapacityModel, capacity_model
from gateway.store.packets import WORD
from gateway.traces.arrivals import profiles
from gateway.uplink.pacing import pacer
from gateway.uplink.pacing.capacity import LEAST_RATE
from gateway.uplink.pacing.records import DATAGRAM, MARK, MOST_MARKS, PATH
from gateway.uplink.pacing.terms import PAYLOAD_SHARE, REVIEW_NS
from training.simulation.paths import ModelledPath
from training.simulation.wire_records import FRAME, PIECE, WIRE, Ways

# A packet is in flight for a few round trips if one before it is lost, or until a stall is noticed.
_FLIGHT_TRIPS, _QUEUED_SECONDS, _STALLED_SECONDS = 4, 0.25, 4.0
_LEAST_FLYING, _LEAST_FRAMES = 1_024, 2_048
_MOST_WRITES = 5_000  # a second
_KNOWN_MARKS = 1_000
_MOST_SCANNED = 1 << 20  # slots


def _sustained_peak(link: CapacityModel, slots: float) -> float:
    """The highest mean capacity over so many slots. A radio's best single slot is far above it."""
    if link.length is None or link.length > _MOST_SCANNED:
        return link.peak
    window = math.ceil(slots)
    totals = link.draw(np.arange(link.length + window), np.random.default_rng(0)).cumsum()
    return float((totals[window:] - totals[:-window]).max() / window)


class WayPlan:
    """What a site's path needs of each run. A class that outgrows it waits, as in the daemon."""

    def __init__(self, config: Config, path: ModelledPath) -> None:
        assert config.uplink is not None
        self._config, self._path, self._is_quic = config, path, config.uplink.dialled.is_quic
        traffic, slots_a_second = profiles(config), 1000 / config.slot_ms
        rates = np.array([each.mean for each in traffic]) * slots_a_second
        sizes = np.array([each.packet_bytes for each in traffic]) + WORD
        self._packet_bytes = float(np.average(sizes, weights=rates + 1e-9))
        # A stated capacity is of payload, or of packets of any class. A measured one has headers.
        payload = 1.0 if config.link.counts_bytes else float(sizes.max())
        self._unit_bytes = 1.0 if path.most_rate else payload / PAYLOAD_SHARE
        link = capacity_model(config.link, config.slot_ms)
        self._rate = max(LEAST_RATE, link.mean * self._unit_bytes * slots_a_second)

        seconds = _FLIGHT_TRIPS * path.round_trip_ms / 1000 + _QUEUED_SECONDS
        peak = _sustained_peak(link, seconds * slots_a_second) * self._unit_bytes * slots_a_second
        busiest = np.array([each.most for each in traffic]) * slots_a_second
        flying = np.minimum(
            busiest * (seconds + _STALLED_SECONDS),
            (peak * seconds + self._rate * _STALLED_SECONDS / 4) / sizes,
        )
        self.most_flying: Ints = np.clip(flying, _LEAST_FLYING, MOST_FLYING).astype(np.int64)
        frames = 2 * seconds * (peak / DATAGRAM + min(rates.sum(), _MOST_WRITES) / 2)
        self._length = min(1 << math.ceil(math.log2(max(frames, _LEAST_FRAMES))), MOST_MARKS)

    @property
    def bytes_a_run(self) -> int:
        each = MARK.itemsize + FRAME.itemsize + PIECE.itemsize * len(self.most_flying)
        return PATH.itemsize - MOST_MARKS * MARK.itemsize + WIRE.itemsize + self._length * each

    def allocate(self, runs: int) -> Ways:
        path, classes = self._path, len(self.most_flying)
        wires = np.zeros(runs, WIRE)
        wires["mask"], wires["one_way_ns"] = self._length - 1, max(1, path.round_trip_ms * 5e5)
        wires["buffer_bytes"], wires["loss"] = path.buffer_bytes, path.loss
        wires["is_stated"], wires["unit_bytes"] = path.most_rate is None, self._unit_bytes
        wires["packet_bytes"] = self._packet_bytes
        wires["asked_ns"], wires["review_ns"] = NEVER, REVIEW_NS
        wires["random"] = np.arange(runs) << 32
        wires["streams"]["most_flying"][:, :classes] = self.most_flying
        frames = np.zeros((runs, self._length), FRAME)
        pieces = np.zeros((runs, classes, self._length), PIECE)
        return Ways(self._paths(runs), wires, frames, pieces)

    def _paths(self, runs: int) -> Records:
        """Rate control as a running daemon has it: knowing the link's usual rate, and its loss."""
        # Only the start of each ledger is used. Small pages keep the rest out of memory.
        memory = mmap.mmap(-1, runs * PATH.itemsize, mmap.MAP_PRIVATE)
        if hasattr(mmap, "MADV_NOHUGEPAGE"):
            with contextlib.suppress(OSError):  # a kernel that has no huge pages
                memory.madvise(mmap.MADV_NOHUGEPAGE)
        paths = np.frombuffer(memory, PATH)
        most_rate = (self._path.most_rate or pacer.ANY_RATE) / PAYLOAD_SHARE
        pacer.prepare(paths, self._length, most_rate, self._is_quic)
        paths["capacity"]["known"] = True
        for key in "rate", "usual", "recent", "low", "whole":
            paths["capacity"][key] = min(self._rate, most_rate)
        losses = paths["losses"]
        losses["sent"] = losses["gentle_sent"] = _KNOWN_MARKS
        losses["lost"] = losses["gentle_lost"] = _KNOWN_MARKS * self._path.loss
        return paths
