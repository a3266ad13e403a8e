"""The Python face of the pacing kernels. It holds their record, and decides nothing."""

from typing import NamedTuple

import numpy as np

from gateway.core.records import NEVER
from gateway.uplink.pacing import calls, guard, losses, reports
from gateway.uplink.pacing.capacity import LEAST_RATE
from gateway.uplink.pacing.records import PATH, Cause

_CAUSES = {
    Cause.LENGTH: "path too long",
    Cause.LOSS: "loss",
    Cause.SWINGS: "rate swings or outages",
    Cause.OTHERS: "others' traffic fills the link",
}


class Promise(NamedTuple):
    """A guarded class's terms, and its running totals as judged at the far end."""

    deadline_ns: int
    max_missed: float
    received: int
    missed: int
    received_bytes: int


class Pacer:
    """For a link that never carries over `max_rate`.

    TCP is not `sees_loss`: it answers loss itself, only tells of it roughly, and sends no copies.
    """

    def __init__(self, max_rate: float, sees_loss: bool) -> None:
        self._paths = np.zeros(1, PATH)
        self._path = self._paths[0]
        self._path["sees_loss"], self.max_rate = sees_loss, max_rate
        self._delays, self._guard = self._path["delays"], self._path["guard"]
        self._load_kernels()

    def _load_kernels(self) -> None:
        """Call each once, to no effect, so that none is compiled while packets wait."""
        self.restart(0, 0)
        self.note_sent(0, [(-1, 0)])
        self.note_report(0, 0, 0, 0, 0, 0)
        self.note_limited(0)
        self.review(0, [Promise(0, 0.0, 0, 0, 0)])
        self.review(0, [])
        _ = self.allowance(0), self.due_ns(0), self.own_time(0), self.loss, self.in_flight
        _ = self.rate, self.burst

    def restart(self, now_ns: int, round_trip_ns: int) -> None:
        """Begin on a new connection. The rate is kept, as the best guess that there is."""
        reports.restart(self._path, now_ns, max(0, round_trip_ns))

    def note_sent(self, now_ns: int, marks: list[tuple[int, int]]) -> None:
        """Each is a mark and the bytes sent on this connection up to it. Both rise."""
        for mark, total in marks:
            calls.note_sent(self._paths, now_ns, mark, total)

    def note_report(
        self,
        now_ns: int,
        mark: int,
        arrived_ns: int,
        reported_ns: int,
        marks_received: int,
        bytes_received: int,
    ) -> None:
        """The receiver's highest mark, two times by its clock, and its running totals."""
        report = mark, arrived_ns, reported_ns, marks_received, bytes_received
        if min(report) > -NEVER and max(report) < NEVER:
            calls.note_report(self._paths, now_ns, *report)

    def allowance(self, now_ns: int) -> int:
        """The bytes that may leave now: 0 until a worthwhile burst is due."""
        return calls.allowance(self._paths, now_ns)

    def due_ns(self, now_ns: int) -> int:
        """When the allowance will next be above 0, if no report comes."""
        return max(now_ns, calls.due_ns(self._paths))

    def note_limited(self, now_ns: int) -> None:
        """The sender has used its allowance, and has more."""
        calls.note_limited(self._paths)

    def own_time(self, receiver_ns: int) -> int:
        """A receiver's time on our clock, if the way out is half of the least round trip."""
        return calls.own_time(self._paths, min(max(receiver_ns, -NEVER), NEVER))

    def review(self, now_ns: int, promises: list[Promise]) -> None:
        """Let the guard act, about ten times a second. With no promises, it lets go."""
        for index, (deadline_ns, max_missed, *totals) in enumerate(promises):
            guard.review(self._path, now_ns, index, deadline_ns, float(max_missed), *totals)
        guard.conclude(self._path, now_ns, len(promises))

    def copies(self, index: int) -> tuple[int, int]:
        """How many extra copies of each packet a promise needs, and the time between them."""
        if index >= self._guard["classes"]:
            return 0, 0
        account = self._guard["accounts"][index]
        return int(account["copies"]), int(account["spacing_ns"])

    def diagnosis(self, index: int) -> tuple[str, int] | None:
        """Why a promise cannot be kept on this path, and a deadline that could be."""
        account = self._guard["accounts"][index]
        if index >= self._guard["classes"] or not account["cause"]:
            return None
        return _CAUSES[Cause(account["cause"])], int(account["possible_ns"])

    @property
    def max_rate(self) -> float:
        return float(self._path["max_rate"])

    @max_rate.setter
    def max_rate(self, rate: float) -> None:
        self._path["max_rate"] = max(rate, LEAST_RATE)

    @property
    def rate(self) -> float:
        return calls.rate(self._paths)

    @property
    def burst(self) -> float:
        """The bytes that are worth sending at a time."""
        return calls.burst(self._paths)

    @property
    def least_round_trip_ns(self) -> int:
        return int(self._delays["least_trip_ns"])

    @property
    def round_trip_ns(self) -> int:
        return int(self._delays["trip_ns"])

    @property
    def queue_ns(self) -> int:
        """On the way out, ours and others'."""
        delays = self._delays
        return max(0, int(delays["queue_ns"] + delays["base_ns"] - delays["least_out_ns"]))

    @property
    def loss(self) -> float:
        """On the way out, as a share."""
        return losses.share(self._path)

    @property
    def held_back(self) -> float:
        """The share of the link that the guard gives up."""
        return float(max(self._guard["held_back"], self._guard["forgone"]))

    @property
    def in_flight(self) -> int:
        return calls.in_flight(self._paths)
