"""Signals only set flags here. The daemon acts on them between slots."""

import signal


class Signals:
    """Make one on the main thread, before anything slow, so that no signal finds us unprepared."""

    def __init__(self) -> None:
        self.stops = 0  # the first starts a drain, and the second cuts it short
        self.reload = False
        signal.signal(signal.SIGTERM, self._stop)
        signal.signal(signal.SIGINT, self._stop)
        signal.signal(signal.SIGHUP, self._reload)

    def _stop(self, *_: object) -> None:
        self.stops += 1

    def _reload(self, *_: object) -> None:
        self.reload = True
