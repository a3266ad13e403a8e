"""Many sockets and timers behind one descriptor and one time."""

import heapq
import itertools
import select
from collections.abc import Callable

Callback = Callable[[int], None]

NEVER_NS = 1 << 62
# For each call of `run`. epoll hands out ready sockets in turn, so none is passed over.
_MAX_SOCKETS, _MAX_TIMERS = 64, 128


class Reactor:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self.descriptor = self._epoll.fileno()
        self._watchers: dict[int, Callback] = {}
        # The heap may hold entries that have been superseded; `_times` says which stand.
        self._times: dict[Callback, int] = {}
        self._heap: list[tuple[int, int, Callback]] = []
        self._order = itertools.count()
        # Closes each socket that has outlived its connection.
        self.at_close: dict[Callable[[], None], None] = {}

    @property
    def due_ns(self) -> int:
        heap = self._heap
        while heap and self._times.get(heap[0][2]) != heap[0][0]:
            heapq.heappop(heap)
        return heap[0][0] if heap else NEVER_NS

    def watch(self, descriptor: int, callback: Callback, writing: bool = False) -> None:
        events = select.EPOLLIN | (select.EPOLLOUT if writing else 0)
        change = self._epoll.modify if descriptor in self._watchers else self._epoll.register
        change(descriptor, events)
        self._watchers[descriptor] = callback

    def ignore(self, descriptor: int) -> None:
        if self._watchers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def call_by(self, due_ns: int, callback: Callback) -> None:
        """An earlier time for the same callback stands, so it must check what is really due."""
        if due_ns >= self._times.get(callback, NEVER_NS):
            return
        self._times[callback] = due_ns
        heapq.heappush(self._heap, (due_ns, next(self._order), callback))
        if len(self._heap) > 2 * len(self._times) + 64:
            self._heap = [(due, next(self._order), each) for each, due in self._times.items()]
            heapq.heapify(self._heap)

    def cancel(self, callback: Callback) -> None:
        self._times.pop(callback, None)

    def run(self, now_ns: int) -> None:
        if self._epoll.closed:
            return
        for descriptor, _ in self._epoll.poll(0, _MAX_SOCKETS):
            if callback := self._watchers.get(descriptor):
                callback(now_ns)
        for _ in range(_MAX_TIMERS):
            if self.due_ns > now_ns:
                break
            callback = heapq.heappop(self._heap)[2]
            del self._times[callback]
            callback(now_ns)

    def close(self) -> None:
        for close in list(self.at_close):
            close()
        self._watchers.clear()
        self._times.clear()
        self._epoll.close()
