"""How each rule shares out a slot."""

import numpy as np
import pytest

from gateway import Scheduler
from gateway.config.rules import RULES
from gateway.core.records import Rule
from tests.support.sites import BYTES, MS, PACKETS, site
from tests.support.slots import SLOT, deficits, holding, saturate, serve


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


@pytest.mark.parametrize("rule", ["edf", "drr", "headroom"])
def test_taking_many_packets_at_once_is_the_same_as_one_at_a_time(rule):
    rng = np.random.default_rng(0)
    for _ in range(30):
        classes = [
            {"deadline_ms": int(rng.integers(1, 4)), "weight": int(rng.choice([1, 2, 8]))}
            for _ in range(rng.integers(2, 6))
        ]
        whole, stepped = (Scheduler(site(*classes), rule) for _ in range(2))
        for time_ms in range(5):
            for index, count in enumerate(rng.integers(0, 60, len(classes))):
                for scheduler in whole, stepped:
                    scheduler.admit(index, [1] * count, time_ms * MS)
        capacity, quotas = int(rng.integers(1, 300)), np.zeros(len(classes), int)
        stepped.start_slot(SLOT, 0)
        for _ in range(capacity):
            stepped.cores["left"] = 1
            stepped.commit(plan := stepped.plan(), SLOT)
            quotas += plan
        assert serve(whole, SLOT, capacity) == quotas.tolist()
