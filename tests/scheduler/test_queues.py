"""Buffers, violations and early sending."""

import pytest

from gateway import Scheduler
from gateway.core.records import Drop
from tests.support.sites import MS, site
from tests.support.slots import SLOT, closed, drops, holding, serve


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
