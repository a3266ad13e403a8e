"""Waits for descriptors. `select` fails above 1,023, and `poll` rounds its time to milliseconds."""

import ctypes
import functools
from collections.abc import Sequence
from select import POLLIN, POLLOUT
from typing import Any


class _Entry(ctypes.Structure):
    _fields_ = (("fd", ctypes.c_int), ("events", ctypes.c_short), ("revents", ctypes.c_short))


_ppoll = ctypes.CDLL(None).ppoll


def wait(readable: Sequence[int], timeout_ns: int, writable: Sequence[int] = ()) -> list[int]:
    """Those that are ready. It returns early, with none, if a signal comes."""
    entries, count, timeout, pairs = _request(tuple(readable), tuple(writable))
    timeout[0], timeout[1] = divmod(timeout_ns, 1_000_000_000) if timeout_ns > 0 else (0, 0)
    if _ppoll(entries, count, timeout, None) <= 0:
        return []
    return [descriptor for descriptor, entry in pairs if entry.revents]


@functools.lru_cache(256)
def _request(readable: tuple[int, ...], writable: tuple[int, ...]) -> Any:
    """A loop asks for the same few sets again and again, and no two threads share a descriptor."""
    wanted = [(each, POLLIN) for each in readable] + [(each, POLLOUT) for each in writable]
    entries = (_Entry * len(wanted))(*(_Entry(*each) for each in wanted))
    pairs = [(each.fd, each) for each in entries]
    return entries, ctypes.c_ulong(len(wanted)), (ctypes.c_long * 2)(), pairs
