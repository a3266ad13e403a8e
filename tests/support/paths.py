"""A real `Pacer` at work on a packet-level path, in made-up time.

The path mirrors the emulator that the uplink is judged on. Each way has a tail-drop buffer, a
bottleneck that follows a Mahimahi trace, a delay, and then loss. Alarms leave at once, and bulk
takes the allowance. Times are nanoseconds unless a name says otherwise.

The simulator's path is much quicker, but has none of the mischief that rate control is tested with
here: other flows, policers, runs of loss, drifting clocks, changes of route and false reports.
"""

import heapq
import itertools
import math
import random
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gateway.core.records import CORE
from gateway.uplink.pacing.pacer import Pacer

MS, SECOND, MEGABIT = 10**6, 10**9, 125_000
DATAGRAM, OVERHEAD, ALARM, BULK, FRAMING = 1_228, 64, 200, 1_200, 6
START = 1_000 * SECOND  # the sender's clock, at time 0


class Promise(NamedTuple):
    """A guarded class's terms, and its running totals as judged at the far end."""

    deadline_ns: int
    max_missed: float
    received: int
    missed: int
    received_bytes: int


class LonePacer(Pacer):
    """With a core that holds only what the test writes in it, and that always has more to send."""

    def __init__(self, max_rate, sees_loss):
        super().__init__(max_rate, sees_loss)
        self._cores = np.zeros(1, CORE)
        self._cores["guard"] = self._cores["classes"] = 1

    def allowance(self, now):
        return self.allow(self._cores, now, 1.0, False)[0]

    def due_ns(self, now):
        return self.note_written(now, 0, 0, True)

    def judge(self, now, promises):
        queues = self._cores["queues"][0]
        queues["settings"]["guarded"] = False
        for queue, promise in zip(queues, promises, strict=False):
            settings, totals = queue["settings"], queue["totals"]
            settings["guarded"], settings["deadline_ns"], settings["max_missed"] = 1, *promise[:2]
            totals["received"], totals["missed"], totals["received_bytes"] = promise[2:]
        self.review(self._cores, now, [])


@dataclass
class Trial:
    mbps: object = 10  # a number, several for 3 s each, or a Mahimahi file
    trip_ms: float | Callable = 40  # or a function of seconds, like the other callables
    loss: float = 0
    burst: float = 1
    buffer: int = 1_000_000
    policer_mbps: float = 0
    download: bool = False
    back_jitter_ms: float = 0
    jitter_ms: float = 0.3  # how late either end may wake up
    drift: float = 0
    cut: Callable = lambda seconds: False
    bulk: Callable = lambda seconds: True
    cubic: Callable | None = None  # when another upload runs
    tamper: Callable = lambda report: [report]
    alarms: float = 100
    deadline_ms: float = 100
    max_missed: float = 0.01
    guard: bool = True
    tcp: bool = False
    max_mbps: float = 400
    warm: float = 5
    seconds: float = 30
    seed: int = 1


class Link:
    """A buffer and a bottleneck. Each line of the trace is a chance to send 1,500 bytes."""

    def __init__(self, mbps, limit, origin):
        if isinstance(mbps, int | float | tuple):
            each_ms = np.repeat(np.atleast_1d(mbps), 3_000) / 12
            if not isinstance(mbps, tuple):
                each_ms = np.tile(each_ms, 10 if mbps < 1 else 1)
            chances = (
                np.searchsorted(each_ms.cumsum(), np.arange(1, each_ms.sum() + 1e-6) - 1e-6) + 1
            )
        else:
            chances = np.loadtxt(mbps, int)
        self._chances, self._origin, self._limit = (chances * MS).tolist(), origin, limit
        self._queue, self._bytes, self._chance, self._paid = deque(), 0, 0, 0
        self._early = self._count(origin)

    def chances_before(self, now):
        """Counted from the origin, at which the trace starts again."""
        if now <= self._origin:
            return self._count(now) - self._early
        return self._count(now - self._origin)

    def _count(self, elapsed):
        loops, rest = divmod(elapsed - 1, self._chances[-1])
        return loops * len(self._chances) + bisect_left(self._chances, rest + 1)

    def _time_of(self, chance):
        start = self._origin if chance >= 0 else 0
        loops, line = divmod(chance + (0 if chance >= 0 else self._early), len(self._chances))
        return start + loops * self._chances[-1] + self._chances[line]

    def carry(self, now, size):
        """When it leaves, or None if it is dropped."""
        while self._queue and self._queue[0][0] <= now:
            self._bytes -= self._queue.popleft()[1]
        if self._bytes + size > self._limit:
            return None
        if not self._queue:
            self._chance, self._paid = self.chances_before(now + 1), 1_500
        while self._paid < size:
            self._chance, self._paid = self._chance + 1, self._paid + 1_500
        leaves = self._time_of(self._chance)
        self._paid, self._bytes = self._paid - size, self._bytes + size
        self._queue.append((leaves, size))
        return leaves


class Losses:
    def __init__(self, trial, rng):
        self._loss, self._burst, self._rng, self._losing = trial.loss, trial.burst, rng, False

    def takes(self):
        chance = self._loss
        if self._burst > 1:
            chance = 1 - 1 / self._burst if self._losing else chance / self._burst / (1 - chance)
        self._losing = bool(chance) and self._rng.random() < chance
        return self._losing


class Cubic:
    """Another upload through the same link (RFC 9438)."""

    def __init__(self, run):
        self._run, self._window, self._flying, self._peak, self._cut = run, 10.0, 0, 0.0, 0

    def send(self, now):
        run = self._run
        while self._flying < self._window and run.trial.cubic(now / SECOND):
            self._flying += 1
            leaves = run.link.carry(now, 1_500)
            if leaves:
                self._leaves = leaves
                run.others.append((leaves, 1_500))
            run.later(self._leaves + 2 * run.one_way(now), self._hear, now, bool(leaves))

    def _hear(self, now, sent, arrived):
        self._flying -= 1
        if not arrived:
            if sent > self._cut:
                self._peak, self._window, self._cut = self._window, max(2, 0.7 * self._window), now
        elif not self._peak:
            self._window += 1
        else:
            offset = (now - self._cut) / SECOND - (self._peak * 0.3 / 0.4) ** (1 / 3)
            wanted = min(self._peak + 0.4 * offset**3, 1.5 * self._window)
            self._window += max(wanted - self._window, 0.53) / self._window
        self.send(now)


@dataclass
class Alarm:
    produced: int
    arrived: float = math.inf
    delivered: float = math.inf  # in order


@dataclass
class Run:
    trial: Trial
    alarms: list = field(default_factory=list)
    payload: list = field(default_factory=list)  # when it arrived, and its bytes
    others: list = field(default_factory=list)
    sent: list = field(default_factory=list)  # when, its bytes, and its wait or None if dropped
    reviews: list = field(default_factory=list)  # when, held back, and copies

    def __post_init__(self):
        trial = self.trial
        self.pacer = LonePacer(trial.max_mbps * MEGABIT, not trial.tcp)
        self.link = Link(trial.mbps, trial.buffer, int(trial.warm * SECOND))
        self._rng, self._events, self._order = random.Random(trial.seed), [], itertools.count()
        self._out_losses, self._back_losses = Losses(trial, self._rng), Losses(trial, self._rng)
        self._mark, self._total, self._wake_at = 7, 0, math.inf
        self._tokens, self._filled, self._last_out, self._last_back = 0.0, 0, 0, 0
        self._highest, self._marks, self._bytes = (0, 0), 3, 3_000
        self._reported, self._report_due = -SECOND, False
        self._undelivered = self._judged = self._missed = self._copies = self._spacing = 0
        self._cubic = trial.cubic and Cubic(self)

        self.pacer.restart(START, 2 * self.one_way(0) + MS)
        self.later(0, self._review)
        if trial.alarms:
            self.later(0, self._produce)
        end = (trial.warm + trial.seconds + 2) * SECOND + 4 * self.one_way(0)
        while self._events[0][0] < end:
            now, _, action, arguments = heapq.heappop(self._events)
            action(now, *arguments)

    def later(self, when, action, *arguments):
        heapq.heappush(self._events, (int(when), next(self._order), action, arguments))

    def one_way(self, now):
        trip = self.trial.trip_ms
        return int((trip(now / SECOND) if callable(trip) else trip) * MS / 2)

    def far_clock(self, now):
        return 77_777 * SECOND + int(now * (1 + self.trial.drift))

    def _jitter(self):
        return int(self._rng.random() ** 3 * self.trial.jitter_ms * MS)

    # The sender

    def _wake(self, now, planned=None):
        if planned not in (None, self._wake_at):
            return
        self._wake_at = math.inf
        if not self.trial.bulk(now / SECOND):
            return
        if allowed := self.pacer.allowance(START + now):
            piece = min(BULK, max(256, int(self.pacer.rate * 0.0025))) + FRAMING
            stream = piece * math.ceil(allowed * (1 - OVERHEAD / DATAGRAM) / piece)
            full, rest = divmod(stream, DATAGRAM - OVERHEAD)
            sizes = [DATAGRAM] * full + [rest + OVERHEAD] * bool(rest)
            self._send(now, sizes, 1 - FRAMING / piece)
        self._wake_at = self.pacer.due_ns(START + now) - START
        self.later(self._wake_at + self._jitter(), self._wake, self._wake_at)

    def _produce(self, now):
        self.alarms.append(alarm := Alarm(now))
        self._send_alarm(now, alarm, True)
        for copy in range(self._copies):
            self.later(now + (copy + 1) * self._spacing, self._send_alarm, alarm, False)
        self.later(now + self._rng.expovariate(self.trial.alarms) * SECOND, self._produce)

    def _send_alarm(self, now, alarm, reliable):
        if not self._send(now, [ALARM + FRAMING + OVERHEAD], 0, alarm) and reliable:
            self.later(
                now + self.pacer.round_trip_ns * 9 / 8 + 2 * MS, self._send_alarm, alarm, True
            )

    def _send(self, now, sizes, useful, alarm=None):
        marks, arrives = [], None
        for count, size in enumerate(sizes, 1):
            self._total += size
            marked = not self.trial.tcp or count == len(sizes)
            if marked:
                self._mark += 1
                marks.append((self._mark, self._total))
            if arrives := self._cross(now, size):
                self.payload.append((arrives, (size - OVERHEAD) * useful))
                self.later(arrives, self._arrive, marked and self._mark, size, alarm)
        self.pacer.note_sent(START + now, marks)
        return arrives

    def _review(self, now):
        deadline = int(self.trial.deadline_ms * MS)
        known = now - deadline - self.one_way(now)
        while self._judged < len(self.alarms) and self.alarms[self._judged].produced < known:
            alarm = self.alarms[self._judged]
            self._missed += alarm.delivered - alarm.produced > deadline
            self._judged += 1
        if self.trial.guard:
            totals = len(self.alarms), self._missed, len(self.alarms) * ALARM
            self.pacer.judge(START + now, [Promise(deadline, self.trial.max_missed, *totals)])
            self._copies, self._spacing = self.pacer.copies(0)
        self.reviews.append((now, self.pacer.held_back, self._copies, self.pacer.rate / MEGABIT))
        if self._cubic:
            self._cubic.send(now)
        self._wake(now)
        self.later(now + 100 * MS, self._review)

    def _hear(self, now, report):
        for each in self.trial.tamper(report):
            self.pacer.note_report(START + now, *each)
        self._wake(now)

    # The path

    def _cross(self, now, size):
        dropped = self.trial.cut(now / SECOND) or self._is_policed(now, size)
        leaves = None if dropped else self.link.carry(now, size)
        self.sent.append((now, size, leaves - now if leaves else math.nan))
        if not leaves or self._out_losses.takes():
            return None
        self._last_out = max(self._last_out, leaves + self.one_way(now) + self._jitter())
        return self._last_out

    def _is_policed(self, now, size):
        if not (rate := self.trial.policer_mbps * MEGABIT):
            return False
        self._tokens = min(self._tokens + rate * (now - self._filled) / SECOND, 16_000)
        self._filled, policed = now, self._tokens < size
        self._tokens -= 0 if policed else size
        return policed

    def _way_back(self, now):
        """A download fills 300 ms of buffer within half a second, and then saws."""
        trial = self.trial
        delay = self.one_way(now) + self._rng.random() * trial.back_jitter_ms * MS
        since = now / SECOND - trial.warm - trial.seconds / 6
        if trial.download and since > 0:
            delay += min(since * 600, 200 + 100 * ((since + 4.5) % 5) / 5) * MS
        return delay

    # The receiver

    def _arrive(self, now, mark, size, alarm):
        self._bytes += size
        if alarm and alarm.arrived > now:
            alarm.arrived = now
            self.payload.append((now, ALARM))
            for each in itertools.islice(self.alarms, self._undelivered, None):
                if each.arrived > now:
                    break
                each.delivered, self._undelivered = now, self._undelivered + 1
        if mark:
            self._highest, self._marks = (mark, self.far_clock(now)), self._marks + 1
            if not self._report_due:
                self._report_due = True
                self.later(max(now, self._reported + 4 * MS) + self._jitter(), self._report)

    def _report(self, now):
        self._reported, self._report_due = now, False
        if not self.trial.cut(now / SECOND) and not self._back_losses.takes():
            report = (*self._highest, self.far_clock(now), self._marks, self._bytes)
            self._last_back = max(self._last_back, now + self._way_back(now) + self._jitter())
            self.later(self._last_back, self._hear, report)

    # The figures, over the measured time or between two times in seconds

    def _span(self, start, end):
        start = self.trial.warm if start is None else start
        return int(start * SECOND), int((end or self.trial.warm + self.trial.seconds) * SECOND)

    def _rows(self, rows, start, end):
        rows, (start, end) = np.array(rows, float), self._span(start, end)
        return rows[(rows[:, 0] >= start) & (rows[:, 0] < end)]

    def _capacity(self, start, end):
        start, end = self._span(start, end)
        return 1_500 * (self.link.chances_before(end) - self.link.chances_before(start))

    def used(self, start=None, end=None):
        """The share of the link that carried payload."""
        return self._rows(self.payload, start, end)[:, 1].sum() / self._capacity(start, end)

    def others_used(self, start=None, end=None):
        return self._rows(self.others, start, end)[:, 1].sum() / self._capacity(start, end)

    def late(self, start=None, end=None):
        rows = [(each.produced, each.delivered - each.produced) for each in self.alarms]
        return np.mean(self._rows(rows, start, end)[:, 1] > self.trial.deadline_ms * MS)

    def wait_ms(self, start=None, end=None, percentile=95):
        return np.nanpercentile(self._rows(self.sent, start, end)[:, 2], percentile) / MS

    def dropped(self, start=None, end=None):
        """At the buffer or the policer."""
        return np.isnan(self._rows(self.sent, start, end)[:, 2]).mean()

    def sent_bytes(self, start=None, end=None):
        return self._rows(self.sent, start, end)[:, 1].sum()

    def held_back(self, start=None, end=None):
        return self._rows(self.reviews, start, end)[:, 1]

    def copies(self, start=None, end=None):
        return self._rows(self.reviews, start, end)[:, 2]


def simulate(**options):
    return Run(Trial(**options))
