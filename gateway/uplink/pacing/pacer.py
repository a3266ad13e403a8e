"""The Python face of the pacing kernels. It holds their record, and decides nothing."""

import numpy as np
from numpy.typing import ArrayLike

from gateway.core.records import CORE, NEVER, Records
from gateway.links.live import Survey
from gateway.uplink.pacing import calls, delays, losses, reports
from gateway.uplink.pacing.capacity import LEAST_RATE
from gateway.uplink.pacing.records import MOST_MARKS, PATH, Cause

ANY_RATE = 1e12

_CAUSES = {
    Cause.LENGTH: "path too long",
    Cause.LOSS: "loss",
    Cause.SWINGS: "rate swings or outages",
    Cause.OTHERS: "others' traffic fills the link",
}


def prepare(paths: Records, marks: int, max_rate: float, sees_loss: bool) -> None:
    """Set up `PATH` records that are all zeros, to use so many of their marks: a power of two."""
    paths["ledger"]["mask"], paths["terms"]["classes"]["ratio"] = marks - 1, 1
    paths["terms"]["classes"]["account"] = -1
    paths["max_rate"], paths["sees_loss"] = max(max_rate, LEAST_RATE), sees_loss


def admit(paths: Records, weights: ArrayLike | None) -> None:
    """Let a policy's weights choose what is released, or with None, leave it to the guard."""
    admission = paths["admission"]
    admission["is_learned"] = weights is not None
    if weights is None:
        admission["window"] = admission["extra_standing"] = 0
    else:
        admission["weights"] = weights


class Pacer:
    """For a link that never carries over `max_rate`.

    TCP is not `sees_loss`: it answers loss itself, only tells of it roughly, and sends no copies.
    """

    def __init__(self, max_rate: float, sees_loss: bool) -> None:
        self.paths = np.zeros(1, PATH)
        prepare(self.paths, MOST_MARKS, max_rate, sees_loss)
        self._path = self.paths[0]
        self._delays, self._guard = self._path["delays"], self._path["guard"]
        self._terms = self._path["terms"]
        self._load_kernels()

    def _load_kernels(self) -> None:
        """Call each once, to no effect, so that none is compiled while packets wait."""
        self.restart(0, 0)
        self.note_sent(0, [(-1, 0)])
        self.note_report(0, 0, 0, 0, 0, 0)
        cores = np.zeros(1, CORE)
        self.review(cores, 0, [])
        self.allow(cores, 0, 1.0, False)
        _ = self.open_slot(0, 0), self.note_written(0, 0, 0, False), self.survey(0, False)
        _ = self.own_time(0), self.loss, self.in_flight, self.rate, self.burst
        _ = self.queue_ns, self.patience_ns

    def restart(self, now_ns: int, round_trip_ns: int) -> None:
        """Begin on a new connection. The rate is kept, as the best guess that there is."""
        reports.restart(self._path, now_ns, max(0, round_trip_ns))

    def note_sent(self, now_ns: int, marks: list[tuple[int, int]]) -> None:
        """Each is a mark and the bytes sent on this connection up to it. Both rise."""
        for mark, total in marks:
            calls.note_sent(self.paths, now_ns, mark, total)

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
            calls.note_report(self.paths, now_ns, *report)

    def open_slot(self, now_ns: int, slot_ns: int) -> float:
        """Returns the payload that the link should carry in the slot."""
        return calls.open_slot(self.paths, now_ns, slot_ns)

    def allow(
        self, cores: Records, now_ns: int, packet_bytes: float, within_slot: bool
    ) -> tuple[int, int]:
        """Tell the core what may leave now. Returns the bytes, and a bit for each class that may.

        The bytes are 0 until a worthwhile burst is due, and then only light classes may send.
        """
        return calls.allow(cores, self.paths, now_ns, packet_bytes, within_slot)

    def note_written(self, now_ns: int, written: int, waiting: int, has_more: bool) -> int:
        """Returns when more will be allowed, if no report comes."""
        return calls.note_written(self.paths, now_ns, written, waiting, has_more)

    def survey(self, now_ns: int, is_up: bool) -> Survey:
        """What has been learned of the link since this was last called."""
        return Survey(*calls.collect(self.paths, now_ns, is_up))

    def own_time(self, receiver_ns: int) -> int:
        """A receiver's time on our clock, if the way out is half of the least round trip."""
        return calls.own_time(self.paths, min(max(receiver_ns, -NEVER), NEVER))

    def review(self, cores: Records, now_ns: int, ratios: list[float]) -> None:
        """Let the guard act. `ratios` are each class's bytes on the link, for one received."""
        self._terms["classes"]["ratio"][: len(ratios)] = ratios
        calls.review(cores, self.paths, now_ns)

    def copies(self, index: int) -> tuple[int, int]:
        """How many extra copies of each packet a class needs, and the time between them."""
        own = self._terms["classes"][index]
        return int(own["copies"]), int(own["spacing_ns"])

    def diagnosis(self, index: int, is_up: bool = True) -> tuple[str, int | None] | None:
        """Why a class cannot keep its budget on this path, and a deadline that it could keep."""
        own = self._terms["classes"][index]
        if (place := int(own["account"])) < 0:
            return None
        if is_up and own["rate"] > self.rate:
            return "it sends more than the link carries", None
        account = self._guard["accounts"][place]
        if not account["cause"]:
            return None
        return _CAUSES[Cause(account["cause"])], int(account["possible_ns"])

    @property
    def was_full(self) -> bool:
        """Whether any class has had to wait for the link in this slot."""
        return bool(self._terms["was_full"])

    @property
    def patience_ns(self) -> float:
        return reports.patience_ns(self._path)

    @property
    def max_rate(self) -> float:
        return float(self._path["max_rate"])

    @max_rate.setter
    def max_rate(self, rate: float) -> None:
        self._path["max_rate"] = max(rate, LEAST_RATE)

    @property
    def rate(self) -> float:
        return calls.rate(self.paths)

    @property
    def burst(self) -> float:
        """The bytes that are worth sending at a time."""
        return calls.burst(self.paths)

    @property
    def least_round_trip_ns(self) -> int:
        return int(self._delays["least_trip_ns"])

    @property
    def round_trip_ns(self) -> int:
        return int(self._delays["trip_ns"])

    @property
    def queue_ns(self) -> int:
        """On the way out, ours and others'."""
        return delays.queue_ns(self._path)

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
        return calls.in_flight(self.paths)
