"""Lets other threads have a quick step done on the slot loop, between two slots."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from gateway.errors import GatewayError


class Handover:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._steps: list[tuple[Callable[[], None], Future[None]]] = []
        self._closed = False

    def call(self, step: Callable[[], None]) -> None:
        """Wait until the loop has done `step`."""
        done: Future[None] = Future()
        with self._lock:
            if self._closed:
                raise GatewayError("the gateway is stopping")
            self._steps.append((step, done))
        done.result()

    def run_pending(self) -> None:
        while self._steps:
            step, done = self._steps.pop(0)
            try:
                step()
            except Exception as error:  # it is the caller's failure; the loop must go on
                done.set_exception(error)
            else:
                done.set_result(None)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self.run_pending()
