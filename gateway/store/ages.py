"""Carries arrival times over a restart, and over a reboot as far as the calendar allows."""

import functools
import time
from pathlib import Path
from uuid import UUID, uuid4

from gateway.store.blocks import Clock

_PLAUSIBLE_NS = 1_700_000_000 * 10**9  # a node with no clock of its own boots in 1970


def read_clock() -> Clock:
    return Clock(_boot(), time.monotonic_ns(), time.time_ns())


def shift_ns(then: Clock, now: Clock, last_seen: Clock) -> int:
    """What to add to a time by the clock of `then`, to have it by that of `now`.

    Within a boot that is nothing, whatever the calendar has done. Across one, the calendar says how
    long the node was down. If it cannot be right, the node is taken to have booted just after it
    was `last_seen`.
    """
    if then.boot == now.boot:
        return 0
    at_least_ns = -(last_seen if last_seen.boot == then.boot else then).now_ns
    if min(then.calendar_ns, now.calendar_ns) < _PLAUSIBLE_NS:
        return at_least_ns
    return min(at_least_ns, (then.calendar_ns - then.now_ns) - (now.calendar_ns - now.now_ns))


@functools.cache
def _boot() -> bytes:
    try:
        return UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()).bytes
    except OSError:
        return uuid4().bytes
