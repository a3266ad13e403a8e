"""The kernels that Python calls for every burst or report.

Each takes an array of one `PATH`, which numba unpacks many times faster than a bare record.
"""

import numpy as np
from numpy.typing import NDArray

from gateway.core.records import Records
from gateway.system.jit import kernel
from gateway.uplink.pacing import gate, ledger, losses, reports, survey, terms
from gateway.uplink.pacing.records import MS

type Paths = NDArray[np.void]


@kernel
def open_slot(paths: Paths, now_ns: int, slot_ns: int) -> float:
    return terms.open_slot(paths[0], now_ns, slot_ns)


@kernel
def allow(
    cores: Records, paths: Paths, now_ns: int, packet_bytes: float, within_slot: bool
) -> tuple[int, int]:
    return terms.allow(cores, paths[0], now_ns, packet_bytes, within_slot)


@kernel
def note_written(paths: Paths, now_ns: int, written: int, waiting: int, has_more: bool) -> int:
    return terms.note_written(paths[0], now_ns, written, waiting, has_more)


@kernel
def review(cores: Records, paths: Paths, now_ns: int) -> None:
    terms.review(cores[0], paths[0], now_ns)


@kernel
def collect(
    paths: Paths, now_ns: int, is_up: bool
) -> tuple[float, int, int, float, float, float, bool]:
    """The fields of a `Survey`."""
    path = paths[0]
    could, from_ns, until_ns = survey.collect(path, now_ns, is_up)
    trip_ms = path.delays.least_trip_ns / MS if is_up and path.heard.any else 0.0
    loss, overflow_bytes = losses.unprovoked(path), survey.overflow_bytes(path)
    return could, from_ns, until_ns, trip_ms, loss, overflow_bytes, not path.capacity.known


@kernel
def burst(paths: Paths) -> float:
    return gate.burst(paths[0])


@kernel
def note_sent(paths: Paths, now_ns: int, mark: int, total: int) -> None:
    gate.note_sent(paths[0], now_ns, mark, total)


@kernel
def note_report(
    paths: Paths, now_ns: int, mark: int, arrived_ns: int, reported_ns: int, marks: int, size: int
) -> None:
    reports.note(paths[0], now_ns, mark, arrived_ns, reported_ns, marks, size)


@kernel
def own_time(paths: Paths, receiver_ns: int) -> int:
    return reports.own_time(paths[0], receiver_ns)


@kernel
def rate(paths: Paths) -> float:
    return losses.usable_rate(paths[0])


@kernel
def in_flight(paths: Paths) -> int:
    return ledger.in_flight(paths[0])
