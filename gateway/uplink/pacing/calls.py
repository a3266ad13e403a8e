"""The kernels that Python calls for every burst or report.

Each takes an array of one `PATH`, which numba unpacks many times faster than a bare record.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from gateway.system.jit import kernel
from gateway.uplink.pacing import gate, ledger, losses, reports

Paths: TypeAlias = NDArray[np.void]


@kernel
def allowance(paths: Paths, now_ns: int) -> int:
    return gate.allowance(paths[0], now_ns)


@kernel
def burst(paths: Paths) -> float:
    return gate.burst(paths[0])


@kernel
def due_ns(paths: Paths) -> int:
    return gate.due_ns(paths[0])


@kernel
def note_sent(paths: Paths, now_ns: int, mark: int, total: int) -> None:
    gate.note_sent(paths[0], now_ns, mark, total)


@kernel
def note_limited(paths: Paths) -> None:
    gate.note_limited(paths[0])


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
