"""The simulator over a modelled path, under the uplink's own rate control."""

import numpy as np
import pytest

from gateway.core.records import Rule
from gateway.scheduler.report import summarise
from tests.support.replay import Replay
from tests.support.sites import site
from training.simulation.conditions import Conditions
from training.simulation.inputs import describe_inputs, simulated
from training.simulation.simulator import Simulator, runs_that_fit

MEASURED = {"source": "measured", "max_mbps": 200}
SLOT_BYTES = 12_500  # at 10 Mbit/s


def poisson(rate_pps, packet_bytes):
    return {"traffic": {"model": "poisson", "rate_pps": rate_pps, "packet_bytes": packet_bytes}}


def alarms(deadline_ms=100):
    return {"deadline_ms": deadline_ms, "max_missed": 0.01, **poisson(100, 200)}


BULK = {"when_full": "block", **poisson(2_000, 1_200)}


def over(*classes, carrier="quic", guard=True, link=MEASURED, stand_in=None, **path):
    training = {"link": stand_in or {"source": "fixed", "rate_mbps": 10}}
    training |= {"path": {"round_trip_ms": 40} | path}
    uplink = {"endpoint": f"{carrier}://127.0.0.1:1"}
    keys = {"link": link, "uplink": uplink, "training": training, "send_early": True}
    return simulated(site(*classes, guard=True, **keys), guard)


def played(config, slots=1_000, runs=4, seed=0):
    simulator = Simulator(config, Conditions(config, runs, seed))
    simulator.run(Rule.STRICT, slots)
    return simulator


def reports(config, **options):
    return summarise(config, played(config, **options).cores)


def replayed(config, capacity, packets=(1, 20)):
    supply = Replay(np.tile(packets, (len(capacity), 1)), capacity, np.array([200, 1_200]))
    return Simulator(config, supply)


@pytest.mark.parametrize("trip_ms", [10, 600])
def test_a_lone_packet_takes_half_the_round_trip(trip_ms):
    [alarm] = reports(over(alarms(1_000), round_trip_ms=trip_ms))
    assert trip_ms / 2 < alarm.mean_delay_ms < trip_ms / 2 + 1
    assert alarm.missed == 0


def test_a_path_longer_than_the_deadline_fails_every_active_slot():
    config = over(alarms(100), round_trip_ms=300)
    outcomes = Simulator(config, Conditions(config, 2, 0)).run(Rule.STRICT, 300)
    assert not outcomes["active"][:30].any()  # until the first news comes
    assert (outcomes["violation"] == outcomes["active"]).all()
    assert outcomes["delay_ms"][outcomes["active"]].min() > 150
    assert outcomes["missed"].sum() > 0.85 * outcomes["received"].sum()


def test_rate_control_fills_the_link_and_keeps_the_modem_short():
    alarm, bulk = reports(over(alarms(), BULK))
    assert 0.9 < (200 * alarm.sent_per_slot + 1_200 * bulk.sent_per_slot) / SLOT_BYTES < 0.945
    assert 22 < alarm.mean_delay_ms < 35
    assert alarm.missed == 0


def test_the_policy_sees_the_estimate_which_follows_the_link_a_round_trip_late():
    capacity = np.repeat([SLOT_BYTES, SLOT_BYTES / 4], 200)
    simulator = replayed(over(alarms(), BULK, round_trip_ms=100), capacity)
    seen = []
    for slots in 205, 150:
        simulator.run(Rule.STRICT, slots)
        seen.append(simulator.cores["capacity"][0])
    assert seen == pytest.approx([0.945 * SLOT_BYTES, 0.945 * SLOT_BYTES / 4], rel=0.05)


def test_max_mbps_bounds_a_faster_link():
    _, bulk = reports(over(alarms(), BULK, link=MEASURED | {"max_mbps": 2}))
    assert 1_200 * bulk.sent_per_slot == pytest.approx(2_500 - 200, rel=0.1)


def test_copies_save_alarms_from_loss_but_not_without_the_guard_or_over_tcp():
    def missed(**keys):
        config = over(alarms(150), BULK, round_trip_ms=100, loss=0.02, **keys)
        return reports(config, slots=2_000)[0].missed_fraction

    # A resend is over 10 ms late, so each loss makes the next alarm late too, on average.
    assert missed() < 0.01
    assert missed(guard=False) > 2 * 0.02
    assert missed(carrier="tcp") > 2 * 0.02


def test_a_class_is_held_up_by_its_own_losses_only():
    def delay_ms(rate_pps):
        other = {"when_full": "block", **poisson(rate_pps, 200)}
        config = over(poisson(2, 200), other, round_trip_ms=200, loss=0.02)
        return [each.mean_delay_ms for each in reports(config, runs=16)]

    sparse, dense = delay_ms(1_000)
    assert sparse < 125 < 200 < dense


@pytest.mark.parametrize(
    "path",
    [{"loss": 0.3}, {"buffer_bytes": 1_500}, {"loss": 0.05, "round_trip_ms": 700}],
    ids=str,
)
@pytest.mark.parametrize("size", [1, 1_200, 300_000])
def test_whatever_is_lost_every_packet_arrives_in_the_end(path, size):
    config = over(alarms(), {"buffer_packets": 2_000, **poisson(100, size)}, **path)
    packets = np.zeros((6_000, 2), int)
    packets[:100] = 1, 10 if size < 10_000 else 0
    packets[0, 1] = 3
    simulator = Simulator(config, Replay(packets, [SLOT_BYTES] * 6_000, np.array([200, size])))
    simulator.run(Rule.STRICT, 5_999)
    totals = simulator.cores["queues"]["totals"][0, :2]
    assert totals["acknowledged"].tolist() == packets.sum(0).tolist()


def test_a_shallow_buffer_costs_some_of_the_link():
    deep, shallow = (reports(over(BULK, buffer_bytes=size))[0] for size in (1_000_000, 4_000))
    assert 0.5 * deep.sent < shallow.sent < 0.98 * deep.sent


def test_an_outage_is_missed_as_it_happens_and_then_the_link_is_down_until_it_answers():
    capacity = np.repeat([SLOT_BYTES, 0, SLOT_BYTES], [100, 500, 500])
    simulator = replayed(over(alarms(), BULK), capacity)
    assert simulator.run(Rule.STRICT, 300)["missed"][:, 0, 0].sum() > 100
    assert simulator.cores["capacity"][0] > 0
    assert simulator.run(Rule.STRICT, 290)["sent"][-100:].sum() == 0
    assert simulator.cores["capacity"][0] == 0
    after = simulator.run(Rule.STRICT, 500)[-100:, 0]
    assert after["missed"].sum() == 0
    assert 1_200 * after["sent"][:, 1].mean() > 0.7 * SLOT_BYTES


@pytest.mark.parametrize(
    ("link", "packets"),
    [({"source": "fixed", "rate_pps": 500}, 5), ({"source": "fixed", "rate_mbps": 4.8}, 5)],
    ids=["packets", "bytes"],
)
def test_a_stated_link_keeps_its_capacity(link, packets):
    [bulk] = reports(over(BULK, link=link))
    assert 0.95 * packets < bulk.sent_per_slot <= 1.001 * packets
    assert bulk.unconfirmed > 0


def test_stepping_is_the_same_as_running_and_rings_grow_under_packets_in_flight(monkeypatch):
    config = over(alarms(), {"buffer_packets": 50_000, **poisson(4_000, 1_200)}, loss=0.01)
    grown = Simulator(config, Conditions(config, 2, 0))
    stepped = np.concatenate([grown.run(Rule.EDF, slots) for slots in (1, 250, 349)])
    monkeypatch.setattr("training.simulation.simulator._FIRST_RING", 1 << 20)
    whole = Simulator(config, Conditions(config, 2, 0)).run(Rule.EDF, 600)
    assert whole["backlog"].max() > 16_384
    assert (stepped == whole).all()


def test_a_training_batch_fits():
    assert runs_that_fit(over(alarms(), BULK), 1_000) >= 256


def test_it_says_what_is_modelled():
    said = "\n".join(describe_inputs(over(alarms(), carrier="tcp", loss=0.01)))
    assert "as stated" in said
    assert "40 ms, a buffer of 1,000,000 bytes and 1.00% loss" in said
    assert "TCP is simulated as QUIC" in said


def test_with_no_path_delays_end_at_the_gateway_and_it_says_so():
    config = simulated(site(alarms(), uplink={"endpoint": "quic://127.0.0.1:1"}), guard=True)
    assert "leaves out the path" in "\n".join(describe_inputs(config))
    assert reports(config)[0].mean_delay_ms < 10


def test_a_site_with_no_uplink_has_no_path():
    config = simulated(site(alarms(), training={"path": {"round_trip_ms": 500}}), guard=True)
    assert describe_inputs(config) == []
    assert reports(config)[0].mean_delay_ms < 10
