"""The last slots' arrivals, capacity and results, for `csac-gateway record`."""

import math
from datetime import UTC, datetime

import numpy as np
from numpy.typing import NDArray

from gateway.config import Config
from gateway.core.queues import charge
from gateway.core.records import (
    CORE,
    PACKET,
    Drop,
    Ints,
    Records,
    Ring,
)
from gateway.core.slot import judge, slot_delay_ns
from gateway.errors import GatewayError
from gateway.links.live import Survey
from gateway.policy.loading import Policy, policy_name
from gateway.policy.names import Candidate
from gateway.system.jit import kernel
from gateway.traces.recording import Header, RecordedPath, Recording

_MAX_BYTES = 256 << 20
_MOST = 0xFFFF_FFFF
_OF_PATH = "round_trip_ms", "loss", "overflow_bytes", "unfilled"
_FIRST_RATE_MS = 2_000
_PATH_SAMPLES = 20_000  # few enough to sort without holding up the slot loop
# Random loss holds the rate down too, but only until it has been told from overflow.
_OVERFLOWING_SHARE = 0.5

# A row is these parts end to end. Kernels view each apart, so one build serves every site.
_SLOT = np.dtype([("capacity", "f4"), ("guessed", "u4"), ("blocked", "u2"), ("refused", "u2")])
_CLASS = np.dtype([("packets", "u4"), ("bytes", "u4"), ("missed", "u4"), ("delay_ms", "f4")])
_PATH = np.dtype([(name, "f4") for name in _OF_PATH])
_SLOT_WORDS, _CLASS_WORDS, _PATH_WORDS = (part.itemsize // 4 for part in (_SLOT, _CLASS, _PATH))

type Words = NDArray[np.uint32]


def row_type(config: Config) -> np.dtype[np.void]:
    """`blocked` and `refused` have a bit for each class."""
    classes = ("classes", _CLASS, (len(config.classes),))
    return np.dtype([*_SLOT.descr, classes, *(_PATH.descr if config.uplink else [])])


def slots_kept(config: Config) -> int:
    """`history_minutes`, or as much of it as fits in 256 MiB."""
    wanted = math.ceil(config.history_minutes * 60_000 / config.slot_ms)
    return min(wanted, _MAX_BYTES // row_type(config).itemsize)


class History:
    """A ring that the slot loop writes, and that any thread may copy without holding it up."""

    def __init__(self, config: Config, cores: Records, ring: Ring) -> None:
        self._cores, self._ring = cores, ring
        self._rows = np.zeros(slots_kept(config), row_type(config))
        self._words: Words = self._rows.view(np.uint32).reshape(
            len(self._rows), self._rows.itemsize // 4
        )
        self._count = 0
        self._missed = np.zeros(len(config.classes), np.int64)  # up to the last row
        self._surveyed_ns = 0

    def add(self, slot: int, capacity: float, guessed: bool, blocked: int) -> None:
        """Note the slot that is ending. Those skipped before it had no arrivals or capacity."""
        if kept := len(self._rows):
            if slot > self._count:
                self._words[np.arange(max(self._count, slot - kept), slot) % kept] = 0
            facts = float(capacity), blocked, guessed  # an int would be a kernel of its own
            _write(self._cores, self._ring, self._words, slot % kept, *facts, self._missed)
            self._count = slot + 1

    def revise(self, survey: Survey) -> None:
        """After `add`, note the path, and correct the capacity of the slots that are now known."""
        if len(self._rows):
            _revise(self._cores, self._words, self._count - 1, self._surveyed_ns, *survey)
            self._surveyed_ns = survey.until_ns

    def recording(self, config: Config, policy: Policy, minutes: float | None) -> Recording:
        """All of it, or its last `minutes`."""
        kept, end = len(self._rows), self._count
        if not end:
            raise GatewayError("there is no history to record; set history_minutes above 0")
        wanted = kept if minutes is None else math.ceil(min(kept, minutes * 6e4 / config.slot_ms))
        start = max(0, end - wanted)
        # As plain words, numpy copies without the GIL. The loop may overwrite the oldest meanwhile.
        first, last = start % kept, start % kept + end - start
        words = np.concatenate([self._words[first:last], self._words[: max(0, last - kept)]])
        spoilt = min(max(0, self._count - kept - start), len(words) - 1)
        rows = words[spoilt:].ravel().view(self._rows.dtype)
        bits = (1 << np.arange(len(config.classes))).astype(np.uint16)
        header = Header(
            ended=datetime.now(UTC).isoformat(timespec="seconds"),
            slot_ms=config.slot_ms,
            unit=config.unit,
            classes=config.names,
            policy=policy_name(policy),
            settings=config.model_dump(mode="json"),
            path=_path_of(rows) if config.uplink else None,
        )
        return Recording(
            header,
            Candidate(header.policy, getattr(policy, "content", None)),
            packets=rows["classes"]["packets"],
            bytes=rows["classes"]["bytes"],
            blocked=rows["blocked"][:, None] & bits != 0,
            refused=rows["refused"][:, None] & bits != 0,
            capacity=_capacity_of(rows, config) if config.uplink else rows["capacity"],
            guessed=rows["guessed"] != 0,
            delay_ms=rows["classes"]["delay_ms"],
            missed=rows["classes"]["missed"],
        )


def _capacity_of(rows: Records, config: Config) -> NDArray[np.float32]:
    """Rate control's climb to a link that it has never filled is not a slower link."""
    capacity: NDArray[np.float32] = rows["capacity"]
    if len(unfilled := np.flatnonzero(rows["unfilled"])):
        after = capacity[unfilled[-1] + 1 :][: math.ceil(_FIRST_RATE_MS / config.slot_ms)]
        if len(after):
            carrying = unfilled[capacity[unfilled] > 0]
            capacity[carrying] = np.maximum(capacity[carrying], after.mean())
    return capacity


def _path_of(rows: Records) -> RecordedPath | None:
    rows = rows[:: -1 - len(rows) // _PATH_SAMPLES]
    rows = rows[rows["round_trip_ms"] > 0]
    if not len(rows):
        return None
    full = rows["overflow_bytes"][rows["guessed"] == 0]
    overflows = np.count_nonzero(full) > _OVERFLOWING_SHARE * len(full)
    return RecordedPath(
        round_trip_ms=float(np.median(rows["round_trip_ms"])),
        loss=min(1.0, float(rows["loss"].mean())),
        buffer_bytes=round(float(np.quantile(full, 0.99))) if overflows else None,
    )


def load_kernels() -> None:
    cores, rows = np.zeros(1, CORE), np.zeros((1, _SLOT_WORDS + _PATH_WORDS), np.uint32)
    _write(cores, np.zeros(1, PACKET), rows, 0, 0.0, 0, False, np.zeros(0, np.int64))
    _revise(cores, rows, 0, 0, *Survey(0.0, 0, 0, 0.0, 0.0, 0.0))


@kernel
def _revise(
    cores: Records,
    rows: Words,
    last: int,
    surveyed_ns: int,
    could: float,
    from_ns: int,
    until_ns: int,
    round_trip_ms: float,
    loss: float,
    overflow_bytes: float,
    is_unfilled: bool,
) -> None:
    """Slot `last` is ending. Rows hold estimates from `surveyed_ns` on, and findings before it."""
    slot_ns, end_ns = cores[0].slot_ns, cores[0].slot_end_ns
    path = rows[last % len(rows)][-_PATH_WORDS:].view(_PATH)[0]
    path.round_trip_ms, path.loss, path.overflow_bytes = round_trip_ms, loss, overflow_bytes
    path.unfilled = is_unfilled
    for slot in range(last, max(-1, last - len(rows)), -1):
        row, start_ns = rows[slot % len(rows)][:_SLOT_WORDS].view(_SLOT)[0], end_ns - slot_ns
        if end_ns <= surveyed_ns or until_ns <= surveyed_ns:
            return
        if start_ns < until_ns:
            within_ns = max(0, min(end_ns, until_ns) - max(start_ns, from_ns))
            found = row.capacity if start_ns < surveyed_ns else 0.0
            row.capacity = found + could * within_ns / max(1, until_ns - from_ns)
        end_ns = start_ns


@kernel
def _write(
    cores: Records,
    ring: Ring,
    rows: Words,
    place: int,
    capacity: float,
    blocked: int,
    guessed: bool,
    missed: Ints,
) -> None:
    core, row = cores[0], rows[place][:_SLOT_WORDS].view(_SLOT)[0]
    classes = rows[place][_SLOT_WORDS : _SLOT_WORDS + _CLASS_WORDS * core.classes].view(_CLASS)
    row.capacity, row.blocked, row.guessed, row.refused = capacity, blocked, guessed, 0
    for index in range(core.classes):
        queue, own = core.queues[index], classes[index]
        own.packets = min(queue.slot.offered, _MOST)
        own.bytes = min(charge(queue, queue.slot.offered_bytes), _MOST)  # as on the link
        row.refused |= (queue.slot.refused and queue.packets > 0 and capacity > 0) << index
        active, _ = judge(core, ring, queue)
        own.delay_ms = slot_delay_ns(core, ring, queue) / 1e6 if active else 0
        # What `packets` leaves out is left out here too, so that one can be divided by the other.
        dropped = queue.totals.dropped
        total = queue.totals.missed - dropped[Drop.OVERSIZE.value] - dropped[Drop.MALFORMED.value]
        own.missed, missed[index] = min(total - missed[index], _MOST), total
