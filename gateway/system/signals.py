"""Signals only set flags here. The daemon acts on them between slots."""

import signal
import time

_ECHO_SECONDS = 0.02


class Signals:
    """Make one on the main thread, before anything slow, so that no signal finds us unprepared."""

    def __init__(self) -> None:
        self.stops = 0  # the first starts a drain, and the second cuts it short
        self._first_stop = 0.0
        self.reload = False
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, self._reload)

    def _stop(self, *_: object) -> None:
        # `timeout`, for one, signals both a process and its group. That is one request, not two.
        if (now := time.monotonic()) > self._first_stop + _ECHO_SECONDS or not self.stops:
            self.stops, self._first_stop = self.stops + 1, now

    def _reload(self, *_: object) -> None:
        self.reload = True
