"""Invariants under any order of calls, and arguments that are refused."""

import math
from collections import deque

import numpy as np
import pytest

from gateway import Scheduler
from gateway.config.rules import RULES
from gateway.core.records import Drop
from gateway.errors import PolicyError
from tests.support.sites import BYTES, MS, PACKETS, site
from tests.support.slots import SLOT, deficits, holding


class RandomCaller:
    """Calls a scheduler at random, and keeps its own queues of sizes from the answers."""

    LARGEST = 3_000

    def __init__(self, rule, link, classes, seed):
        self.rng = rng = np.random.default_rng(seed)
        tables = [
            {
                "buffer_packets": int(rng.integers(1, 40)),
                "buffer_bytes": int(rng.integers(2_000, 40_000)),
                "when_full": ["drop_newest", "drop_oldest", "block"][(index + seed) % 3],
                "deadline_ms": [None, 15, 40][rng.integers(3)],
                "expire_ms": [None, 35][rng.integers(2)],
                "weight": rng.uniform(1, 4),
            }
            for index in range(classes)
        ]
        config = site(*tables, link=link, send_early=True, max_packet_bytes=self.LARGEST)
        self.scheduler = Scheduler(config, rule)
        self.queues = [deque() for _ in tables]
        self.received, self.sent, self.dropped = np.zeros((3, classes), int)
        self.now_ns = self.spent = 0

    def cost(self, size):
        return max(1, size) if self.scheduler.config.unit == "bytes" else 1

    def pop(self, index, count):
        return [self.queues[index].popleft() for _ in range(count)]

    def start(self, capacity):
        self.now_ns += SLOT * (1 if self.rng.random() < 0.95 else 5)
        self.spent, self.refused = 0, set()
        for index, count in enumerate(self.scheduler.start_slot(self.now_ns, capacity)):
            self.dropped[index] += len(self.pop(index, count))

    def send(self):
        again = True
        while again:
            quotas = self.scheduler.plan()
            sent = [each if self.rng.random() < 0.9 else each // 2 for each in quotas]
            self.sent += sent
            for index, count in enumerate(sent):
                self.spent += sum(map(self.cost, self.pop(index, count)))
                if count < quotas[index]:
                    self.refused.add(index)
            again = self.scheduler.commit(sent, self.now_ns)

    def offer(self):
        index = int(self.rng.integers(len(self.queues)))
        sizes = self.rng.choice([0, 60, 700, self.LARGEST, 3_001], self.rng.integers(12)).tolist()
        passed = self.scheduler.passable(index, sizes, self.now_ns)
        admission = self.scheduler.admit(index, sizes, self.now_ns, passed)
        self.spent += sum(map(self.cost, sizes[:passed]))
        rest = zip(sizes[passed:], admission.kept, strict=False)
        self.queues[index].extend(size for size, kept in rest if kept)
        self.received[index] += passed + admission.received
        self.sent[index] += passed
        self.dropped[index] += admission.dropped + len(self.pop(index, admission.evicted))

    def check_accounts(self):
        queues = self.scheduler.snapshot()["queues"][0, : len(self.queues)]
        totals = queues["totals"]
        assert (self.received == self.sent + self.dropped + queues["packets"]).all()
        assert (totals["received"] == self.received).all()
        assert (totals["sent"] == self.sent).all()
        assert (totals["dropped"].sum(1) == self.dropped).all()
        assert (totals["delays"].sum(1) == self.sent).all()
        assert queues["packets"].tolist() == [len(each) for each in self.queues]
        assert queues["bytes"].tolist() == [sum(each) for each in self.queues]
        gone = totals["sent_bytes"] + totals["dropped_bytes"]
        assert (totals["received_bytes"] == gone + queues["bytes"]).all()
        assert min(min(self.scheduler.room(index)) for index in range(len(queues))) >= 0


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("link", [PACKETS, BYTES], ids=["packets", "bytes"])
@pytest.mark.parametrize("classes", [1, 3, 16])
def test_invariants_hold_under_random_calls(rule, link, classes):
    caller = RandomCaller(rule, link, classes, seed=RULES.index(rule) + classes)
    rng, largest = caller.rng, caller.cost(caller.LARGEST)
    most = 6_000 if link is BYTES else 12
    overdraft = 0  # the most that any run of slots ending here has spent beyond its capacity
    for _ in range(150):
        capacity = int(rng.integers(most) * (rng.random() < 0.9))
        caller.start(capacity)
        caller.send()
        if any(queue and i not in caller.refused for i, queue in enumerate(caller.queues)):
            assert caller.spent >= capacity - overdraft, "capacity was left while packets waited"
        for _ in range(rng.integers(4)):
            caller.offer()
            if rng.random() < 0.2:
                caller.send()
        caller.check_accounts()
        overdraft = max(0, overdraft + caller.spent - capacity)
        assert overdraft < largest
        owed = deficits(caller.scheduler)
        longest_turn = 4 * (1_500 if link is BYTES else 1)
        assert -largest <= owed.min() <= owed.max() <= largest + max(most, longest_turn)
    assert caller.sent.any()
    assert caller.dropped.any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda s: s.start_slot(SLOT, -1), ValueError, "capacity"),
        (lambda s: s.start_slot(SLOT, math.nan), ValueError, "capacity"),
        (lambda s: s.start_slot(SLOT, math.inf), ValueError, "capacity"),
        (lambda s: s.admit(2, [1], MS), IndexError, "no class"),
        (lambda s: s.admit(-1, [1], MS), IndexError, "no class"),
        (lambda s: s.passable(2, [1], MS), IndexError, "no class"),
        (lambda s: s.reject(2, Drop.FULL, 1, 1), IndexError, "no class"),
        (lambda s: s.reject(0, Drop.FULL, -1, 1), ValueError, "negative"),
        (lambda s: s.admit(0, [1, -1], MS), ValueError, "negative"),
        (lambda s: s.admit(0, [1], MS - 1), ValueError, "backwards"),
        (lambda s: s.admit(0, [1], MS, passed=1), ValueError, "passable"),
        (lambda s: s.admit(1, [1], MS, passed=2), ValueError, "passable"),
        (lambda s: s.admit(1, [1], MS, passed=-1), ValueError, "passable"),
        (lambda s: s.commit([3, 0], MS), ValueError, "plan allows"),
        (lambda s: s.commit([2, -1], MS), ValueError, "plan allows"),
        (lambda s: s.commit([2], MS), ValueError, "each of 2 classes"),
        (lambda s: s.commit([2, 0], MS - 1), ValueError, "before it arrived"),
    ],
)
def test_a_bad_argument_is_refused_and_changes_nothing(call, error, words):
    scheduler = Scheduler(site({}, {}, send_early=True))
    scheduler.start_slot(0, 9)
    scheduler.admit(0, [1, 1], MS)
    scheduler.plan()
    before = scheduler.snapshot().tobytes()
    with pytest.raises(error, match=words):
        call(scheduler)
    assert scheduler.snapshot().tobytes() == before


@pytest.mark.parametrize(
    "overtake",
    [
        pytest.param(lambda s: s.commit([2], 0), id="committed"),
        pytest.param(lambda s: s.start_slot(SLOT, 9), id="next slot"),
        pytest.param(lambda s: s.admit(0, [1], 0), id="evicted"),
    ],
)
def test_a_stale_plan_cannot_be_committed(overtake):
    scheduler = holding(site({"buffer_packets": 2, "when_full": "drop_oldest"}), [1, 1])
    scheduler.start_slot(0, 9)
    quotas = scheduler.plan()
    overtake(scheduler)
    with pytest.raises(ValueError, match="current plan"):
        scheduler.commit(quotas, SLOT)


def test_a_misspelt_rule_is_refused_with_the_likely_one():
    with pytest.raises(PolicyError, match="did you mean headroom"):
        Scheduler(site({}), "hedroom")
