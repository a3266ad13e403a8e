"""Tells systemd how the daemon is doing (sd_notify). Without systemd, it does nothing."""

import contextlib
import math
import os
import socket
import time

_EXIT_MICROSECONDS = 10_000_000
_KERNEL_MICROSECONDS = 300_000_000  # for the largest kernel on a slow node, or the rest of a start


class Supervisor:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._beat_seconds = int(os.environ.get("WATCHDOG_USEC", 0)) / 4e6
        self._next_beat = 0.0 if self._beat_seconds else math.inf

    def tell(self, state: str) -> None:
        if self._address:
            kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, kind) as channel:
                channel.sendto(state.encode(), self._address)

    def compiling(self) -> None:
        """A start has made progress, so systemd should wait for its next step."""
        self.tell(f"EXTEND_TIMEOUT_USEC={_KERNEL_MICROSECONDS}")

    def stopping(self, drain_ms: float) -> None:
        """The watchdog is off from here, and systemd waits for as long as the drain may take."""
        self.tell(f"STOPPING=1\nEXTEND_TIMEOUT_USEC={round(1000 * drain_ms) + _EXIT_MICROSECONDS}")

    def beat(self) -> None:
        """Feed the watchdog. Only the slot loop calls this, so a loop that hangs is restarted."""
        if (now := time.monotonic()) >= self._next_beat:
            self._next_beat = now + self._beat_seconds
            self.tell("WATCHDOG=1")
