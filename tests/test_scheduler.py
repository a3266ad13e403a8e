"""The core's contract, through its public face."""

import math
from collections import deque

import numpy as np
import pytest

from gateway import Scheduler
from gateway.catalog import RULES
from gateway.core.records import Drop, Rule
from gateway.errors import PolicyError
from tests.support.sites import BYTES, MS, PACKETS, site

SLOT = 10 * MS


def serve(scheduler, now_ns, capacity):
    """Start a slot and send all of its plan."""
    scheduler.start_slot(now_ns, capacity)
    quotas = scheduler.plan()
    assert not scheduler.commit(quotas, now_ns)
    return quotas


def holding(config, *sizes, policy=None):
    """A scheduler whose classes were offered packets of these sizes at time 0."""
    scheduler = Scheduler(config, policy)
    for index, each in enumerate(sizes):
        scheduler.admit(index, each, 0)
    return scheduler


def saturate(scheduler, sizes, capacity, slots):
    """The packets sent, by slot and class, when every buffer is refilled before each slot."""
    sent = []
    for slot in range(slots):
        for index, size in enumerate(sizes):
            scheduler.admit(index, np.full(scheduler.room(index)[0], size), slot * SLOT)
        sent.append(serve(scheduler, slot * SLOT, capacity))
    return np.array(sent)


def drops(report):
    return {reason: count for reason, count in report.drops.items() if count}


def closed(scheduler):
    """The first class's report, with the current slot judged."""
    scheduler.end_slot()
    return scheduler.report()[0]


def deficits(scheduler):
    return scheduler.snapshot()["queues"]["deficit"][0, : len(scheduler.config.classes)]


class TestBuffers:
    @pytest.mark.parametrize(
        ("when_full", "counts", "kept", "reasons", "sent_bytes"),
        [
            ("drop_newest", (5, 2, 0), [1, 1, 1, 0, 0], {"full": 2}, 1 + 2 + 4),
            ("drop_oldest", (5, 0, 2), [1, 1, 1, 1, 1], {"evicted": 2}, 4 + 8 + 16),
            ("block", (3, 0, 0), [1, 1, 1], {}, 1 + 2 + 4),
        ],
    )
    def test_when_full(self, when_full, counts, kept, reasons, sent_bytes):
        scheduler = Scheduler(site({"buffer_packets": 3, "when_full": when_full}))
        admission = scheduler.admit(0, [1, 2, 4, 8, 16], 0)
        assert admission[:3] == counts
        assert admission.kept.tolist() == kept
        assert serve(scheduler, 0, 10) == [3]
        assert drops(scheduler.report()[0]) == reasons
        assert scheduler.snapshot()["queues"]["totals"]["sent_bytes"][0, 0] == sent_bytes

    @pytest.mark.parametrize(
        ("when_full", "kept", "evicted", "room"),
        [
            ("drop_newest", [0, 1], 0, (996, 0)),
            ("drop_oldest", [1, 1], 3, (998, 10)),
            ("block", [], 0, (997, 10)),  # the small one may not overtake
        ],
    )
    def test_buffer_bytes(self, when_full, kept, evicted, room):
        scheduler = holding(site({"buffer_bytes": 100, "when_full": when_full}), [30, 30, 30])
        admission = scheduler.admit(0, [80, 10], 0)
        assert (admission.kept.tolist(), admission.evicted) == (kept, evicted)
        assert scheduler.room(0) == room

    @pytest.mark.parametrize("when_full", ["drop_newest", "drop_oldest", "block"])
    @pytest.mark.parametrize(("limit", "buffer"), [(100, 1_000), (1_000, 100)])
    def test_an_oversize_packet_is_dropped_and_harms_no_other(self, when_full, limit, buffer):
        config = site({"buffer_bytes": buffer, "when_full": when_full}, max_packet_bytes=limit)
        scheduler = Scheduler(config)
        assert scheduler.admit(0, [100, 101, 0], 0).kept.tolist() == [True, False, True]
        assert drops(scheduler.report()[0]) == {"oversize": 1}

    def test_packets_expire_at_their_age_and_free_their_room(self):
        scheduler = holding(site({"expire_ms": 20, "buffer_bytes": 100}, {}), [10, 10], [10])
        scheduler.admit(0, [10], 1)
        assert scheduler.start_slot(10 * MS, 0) == [0, 0]
        assert scheduler.start_slot(20 * MS, 0) == [2, 0]
        assert scheduler.room(0) == (999, 90)
        report = closed(scheduler)
        assert (drops(report), report.queued, report.violation_slots) == ({"expired": 2}, 1, 1)

    def test_rejected_packets_count_as_received_and_dropped(self):
        scheduler = Scheduler(site({}))
        scheduler.reject(0, Drop.MALFORMED, 2, 50)
        report = scheduler.report()[0]
        assert (report.received, drops(report)) == (2, {"malformed": 2})


class TestMeanings:
    def test_a_worked_report(self):
        scheduler = holding(site({"deadline_ms": 15, "buffer_packets": 4, "weight": 3}), [1] * 5)
        for slot in (1, 2, 3, 4):
            serve(scheduler, slot * SLOT, 2)  # two wait 10 ms, two wait 20 ms, two slots are idle
        report = closed(scheduler)
        assert (report.received, report.sent, report.dropped, report.late) == (5, 4, 1, 2)
        assert (report.active_slots, report.violation_rate) == (2, 0.5)
        assert (report.missed_fraction, report.mean_delay_ms) == (0.6, 15)
        assert (report.sent_per_slot, report.dropped_per_slot, report.loss) == (1, 0.25, 0.75)

    @pytest.mark.parametrize(("over_ns", "count"), [(0, 0), (1, 1)])
    def test_a_delay_equal_to_the_deadline_is_on_time(self, over_ns, count):
        scheduler = holding(site({"deadline_ms": 10}), [1])
        serve(scheduler, SLOT + over_ns, 1)
        report = closed(scheduler)
        assert (report.late, report.violation_slots) == (count, count)

    def test_a_starved_class_violates_without_sending(self):
        scheduler = holding(site({"deadline_ms": 25}), [1])
        for slot in range(5):
            serve(scheduler, slot * SLOT, 0)
        report = closed(scheduler)
        assert (report.active_slots, report.violation_slots) == (5, 3)

    def test_an_eviction_is_a_violation(self):
        config = site({"deadline_ms": 100, "buffer_packets": 1, "when_full": "drop_oldest"})
        scheduler = holding(config, [1])
        serve(scheduler, 0, 0)
        scheduler.admit(0, [1], MS)
        assert closed(scheduler).violation_slots == 1

    @pytest.mark.parametrize("early", [True, False])
    def test_fresh_packets_cannot_hide_one_that_waited(self, early):
        scheduler = holding(site({"deadline_ms": 5}, send_early=early), [1])
        serve(scheduler, SLOT, 100)
        scheduler.admit(0, [1] * 50, SLOT, passed=50 if early else 0)
        scheduler.commit(scheduler.plan(), SLOT)
        report = closed(scheduler)
        assert (report.sent, report.violation_slots) == (51, 1)

    @pytest.mark.parametrize(("deadline_ms", "violations"), [(20, 7), (25, 7), (500, 0)])
    def test_a_stall_counts_as_far_as_it_outlasted_the_deadline(self, deadline_ms, violations):
        scheduler = Scheduler(site(*[{"deadline_ms": deadline_ms}] * 2))
        serve(scheduler, 0, 5)
        scheduler.admit(0, [1] * 50, 10 * SLOT)
        assert serve(scheduler, 10 * SLOT, 5) == [5, 0]  # nine slots were missed, and stay missed
        waiting, idle = scheduler.report()
        assert (waiting.active_slots, waiting.violation_slots) == (9, violations)
        assert (idle.active_slots, idle.violation_slots) == (0, 0)

    def test_starting_late_within_a_slot_is_no_stall(self):
        scheduler = holding(site({}), [1] * 50)
        for slot in range(20):
            serve(scheduler, slot * SLOT + slot % 2 * 9 * MS, 1)
        assert closed(scheduler).active_slots == 20


class TestSendEarly:
    def test_arrivals_pass_while_the_slot_has_capacity(self):
        scheduler = Scheduler(site({}, send_early=True))
        serve(scheduler, 0, 3)
        assert scheduler.passable(0, [1] * 5, MS) == 3
        assert scheduler.admit(0, [1] * 5, MS, passed=3).received == 2
        report = closed(scheduler)
        assert (report.sent, report.queued, report.active_slots) == (3, 2, 1)
        assert report.mean_delay_ms == 0

    def test_nothing_passes_when_it_is_off(self):
        scheduler = Scheduler(site({}))
        serve(scheduler, 0, 3)
        assert scheduler.passable(0, [1], MS) == 0

    def test_nothing_overtakes_its_own_queue(self):
        scheduler = Scheduler(site({}, {}, send_early=True))
        serve(scheduler, 0, 3)
        scheduler.admit(0, [1], MS)
        assert [scheduler.passable(index, [1], MS) for index in (0, 1)] == [0, 1]

    def test_nothing_passes_outside_a_slot(self):
        scheduler = Scheduler(site({}, send_early=True))
        assert scheduler.passable(0, [1], -1) == 0
        serve(scheduler, 0, 3)
        assert scheduler.passable(0, [1], SLOT) == 0
        scheduler.end_slot()
        assert scheduler.passable(0, [1], MS) == 0

    def test_an_oversize_packet_stops_the_run(self):
        scheduler = Scheduler(site({}, send_early=True, max_packet_bytes=10))
        serve(scheduler, 0, 9)
        assert scheduler.passable(0, [10, 11, 1], MS) == 1

    def test_capacity_promised_to_a_plan_is_not_spent_twice(self):
        scheduler = holding(site({}, {}, send_early=True), [1] * 4)
        scheduler.start_slot(0, 5)
        assert scheduler.plan() == [4, 0]
        assert scheduler.passable(1, [1] * 5, 0) == 1
        scheduler.commit([4, 0], 0)
        assert scheduler.passable(1, [1] * 5, 0) == 1


@pytest.mark.parametrize(("link", "unit"), [(PACKETS, 1), (BYTES, 100)], ids=["packets", "bytes"])
class TestRulesOnEqualPackets:
    @pytest.mark.parametrize(
        ("rule", "quotas"),
        [
            ("static", [2, 4, 6]),
            ("dynamic", [2, 6, 4]),
            ("strict", [5, 7, 0]),
            ("edf", [0, 2, 10]),
            ("headroom", [5, 5, 2]),  # free less arrivals starts at 985 - 15 and 983 - 10
        ],
    )
    def test_one_slot(self, link, unit, rule, quotas):
        classes = [{}, {"deadline_ms": 50}, {"deadline_ms": 20, "buffer_packets": 993}]
        sizes = ([100] * count for count in (5, 15, 10))
        scheduler = holding(site(*classes, link=link), *sizes, policy=rule)
        scheduler.start_slot(0, 12 * unit)
        scheduler.commit([0, 0, 0], 0)  # with no plan, this changes nothing
        assert scheduler.plan() == quotas

    def test_edf_goes_by_when_each_packet_is_due(self, link, unit):
        config = site({"deadline_ms": 10}, {"deadline_ms": 30}, link=link)
        scheduler = holding(config, [], [100], policy="edf")
        scheduler.admit(1, [100], 8 * MS)
        scheduler.admit(0, [100, 100], 25 * MS)
        assert serve(scheduler, 30 * MS, 2 * unit) == [1, 1]  # due at 30, 35, 35 and 38

    def test_headroom_allows_for_mean_arrivals(self, link, unit):
        scheduler = Scheduler(site({}, {"buffer_packets": 30}, {"buffer_packets": 38}, link=link))
        scheduler.use(Rule.HEADROOM)
        serve(scheduler, 0, 0)
        scheduler.admit(1, [100] * 4, MS)
        scheduler.admit(2, [100] * 10, MS)
        assert serve(scheduler, SLOT, 4 * unit) == [0, 0, 4]  # 26 - 4 free, against 28 - 10

    def test_headroom_sees_a_bound_in_bytes(self, link, unit):
        config = site({}, {"buffer_packets": 20}, {"buffer_bytes": 1_000}, link=link)
        scheduler = holding(config, [], [100] * 10, [100] * 10, policy="headroom")
        assert serve(scheduler, 0, 4 * unit) == [0, 0, 4]

    @pytest.mark.parametrize("rule", RULES)
    def test_planning_twice_changes_nothing(self, link, unit, rule):
        config = site({"weight": 2.5}, {}, {}, link=link)
        once, twice = (holding(config, *[[100] * 90] * 3, policy=rule) for _ in range(2))
        for slot in range(30):
            twice.start_slot(slot * SLOT, 3.7 * unit)
            first, before = twice.plan(), twice.snapshot()
            assert twice.plan() == first == serve(once, slot * SLOT, 3.7 * unit)
            assert twice.snapshot().tobytes() == before.tobytes()
            twice.commit(first, slot * SLOT)

    @pytest.mark.parametrize("rule", RULES)
    def test_a_refused_share_goes_to_the_others(self, link, unit, rule):
        scheduler = holding(site({}, {}, link=link), [100] * 40, [100] * 40, policy=rule)
        scheduler.start_slot(0, 30 * unit)
        first = scheduler.plan()
        assert scheduler.commit([1, first[1]], 0)
        second = scheduler.plan()
        assert second == [0, 29 - first[1]]
        assert not scheduler.commit(second, 0)
        assert [each.queued for each in scheduler.report()] == [39, 11]
        assert serve(scheduler, SLOT, 30 * unit)[0] > 0  # masked for that slot alone

    @pytest.mark.parametrize("rule", RULES)
    def test_capacity_under_a_packet_adds_up(self, link, unit, rule):
        scheduler = Scheduler(site({}, {}, link=link), rule)
        sent = saturate(scheduler, [100, 100], 0.3 * unit, 100).sum(1)
        assert (sent.sum(), sent.max()) == (30, 1)


class TestCapacity:
    @pytest.mark.parametrize(
        ("link", "sizes", "capacity"),
        [
            (PACKETS, [1, 1, 1], 0.7),
            (PACKETS, [1, 1, 1], 23),
            (BYTES, [60, 1_500, 400], 600),
            (BYTES, [60, 4_000, 400], 9_000),
        ],
    )
    def test_drr_shares_by_weight(self, link, sizes, capacity):
        weights = np.array([1, 2.5, 4])
        scheduler = Scheduler(site(*({"weight": w} for w in weights.tolist()), link=link), "drr")
        units = saturate(scheduler, sizes, capacity, 1_000).sum(0) * sizes
        turn = (1_500 if link is BYTES else 1) * weights
        assert (abs(units - units.sum() * weights / weights.sum()) <= turn + max(sizes)).all()

    @pytest.mark.parametrize("capacity", [600, 9_000])
    def test_static_shares_bytes_whatever_the_packet_size(self, capacity):
        sizes = [4_000, 60, 1_500]
        scheduler = Scheduler(site({}, {}, {}, link=BYTES), "static")
        units = saturate(scheduler, sizes, capacity, 500).sum(0) * sizes
        assert units == pytest.approx(500 * capacity * np.array([1, 2, 3]) / 6, abs=2 * 4_000)

    @pytest.mark.parametrize("rule", RULES)
    def test_a_packet_larger_than_a_slot_leaves_and_is_repaid(self, rule):
        scheduler = holding(site({}, link=BYTES), [3_500, 100], policy=rule)
        assert [serve(scheduler, slot * SLOT, 1_000)[0] for slot in range(5)] == [1, 0, 0, 1, 0]

    @pytest.mark.parametrize(("overhead", "quota"), [(0, 80), (40, 2)])
    def test_an_empty_packet_costs_its_overhead_or_one_unit(self, overhead, quota):
        scheduler = holding(site({}, link={**BYTES, "overhead_bytes": overhead}), [0] * 500)
        assert serve(scheduler, 0, 80) == [quota]

    def test_unused_capacity_is_not_saved(self):
        scheduler = Scheduler(site({}))
        serve(scheduler, 0, 100)
        scheduler.admit(0, [1] * 50, MS)
        assert serve(scheduler, SLOT, 2) == [2]

    def test_a_class_emptied_by_expiry_banks_nothing(self):
        config = site({"expire_ms": 5}, {"expire_ms": 5}, link=BYTES)
        scheduler = holding(config, [900] * 3, [900] * 3, policy="static")
        serve(scheduler, 0, 600)
        assert deficits(scheduler).any()
        scheduler.start_slot(SLOT, 600)
        assert not deficits(scheduler).any()

    def test_a_plan_that_was_never_committed_leaves_no_trace(self):
        scheduler = holding(site({}, {}, link=BYTES), [900] * 3, [900] * 3, policy="static")
        scheduler.start_slot(0, 600)
        scheduler.plan()
        scheduler.start_slot(SLOT, 600)
        scheduler.commit([0, 0], SLOT)
        assert not deficits(scheduler).any()

    def test_a_class_can_resume_within_the_slot(self):
        scheduler = holding(site({}), [1] * 5)
        scheduler.start_slot(0, 3)
        scheduler.plan()
        scheduler.commit([1], 0)
        assert scheduler.plan() == [0]
        scheduler.hold(0, False)
        assert scheduler.plan() == [2]

    def test_changing_the_rule_keeps_the_queues(self):
        scheduler = holding(site({}, {}), [1] * 9, [1] * 9)
        assert serve(scheduler, 0, 3) == [3, 0]
        scheduler.use(Rule.STATIC)
        assert serve(scheduler, SLOT, 3) == [1, 2]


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
