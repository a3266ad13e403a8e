"""Settings of the interpreter and the allocator, for a process whose loop has to keep time."""

import ctypes
import gc
import resource
import sys

# How long another thread, rendering a scrape say, may keep the loop from the GIL.
_SWITCH_SECONDS = 0.0001
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def allow_more_files() -> None:
    """A service starts with a soft limit of 1,024, for the sake of programs that use `select`."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def settle_in() -> None:
    """Call it once everything has been loaded."""
    gc.freeze()  # a full collection of numba's objects would stall a slot
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Left alone, glibc gives each large batch's pages back to the kernel, and faults them in again.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
