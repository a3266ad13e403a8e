"""Each alert on one short event, under promtool. The `.test.yml` files have the long ones.

A series is sampled every 15 s, and each event comes just after the sample at ten minutes.
"""

import subprocess

import pytest
import yaml

from tests.deploy.test_monitoring import ALERTS, FOLDER

EVENT_SECONDS = 600
NEVER = None  # by design: the event is too short to need anyone


def once(before, during, samples=1):
    return f"{before}x40 {during}x{samples - 1} {before}x{100 - samples}"


def step(before, after):
    return f"{before}x40 {after}x100"


def steady(value, growth=0):
    return f"{value}+{growth}x141"


def budgeted(prefix, missed, received, uptime=steady(9_000, 15)):  # noqa: B008
    """A class that may miss 1%, as its gateway or as its receiver shows it."""
    series = {"packets_missed_total": missed, "packets_received_total": received}
    series["max_missed_ratio"] = steady(0.01)
    if prefix:
        return {f"site_{name}": each for name, each in series.items()} | {
            "site_uptime_seconds": uptime
        }
    return series | {"slots_total": uptime, "slot_seconds": steady(1)}


RESTART = "9000+15x40 10+15x100"
GAP = "{}x9 stale _x30 {}x100"  # promtool's `_xN` is N samples, where `1xN` is one more
MISSES = {
    "one of a few": (20, step(0, 1), step(5_000, 5_001)),
    "one that was received long before": (20, step(0, 1), steady(5_000)),
    "a burst of 20": (20, step(0, 20), step(5_000, 5_020)),
    "one in a new series": (20, "_x41 1x100", "_x41 1x100"),
    "one after a restart, as before it": (20, steady(1), step(200, 1), RESTART),
    "one while it was not scraped": (20, GAP.format(0, 1), GAP.format(5_000, 5_001)),
    "an old one, after a gap in scraping": (NEVER, GAP.format(1, 1), GAP.format(200, 200)),
    "a burst in a busy class": (NEVER, step(0, 20), steady(0, 1_500)),
    "one in a busy class that has restarted": (
        NEVER,
        step(0, 1),
        "0+1500x40 1000+1500x100",
        RESTART,
    ),
}
# The alert, the event, the seconds within which it fires, and the series.
EVENTS = [
    ("PacketsMissed", f"{where}, {name}", seconds, budgeted(prefix, *series))
    for name, (seconds, *series) in MISSES.items()
    for where, prefix in [("at the gateway", ""), ("at the centre", "site_")]
] + [
    (
        "PacketsMissed",
        "one after a restart during an outage",
        20,
        budgeted("site_", steady(1), step(200, 1), "9000+15x40 2000+15x100"),
    ),
    ("BudgetBurningFast", "a burst", 150, budgeted("", step(0, 20), step(900, 920))),
    ("BudgetBurningFast", "at the centre", 150, budgeted("site_", "_x41 1x100", "_x41 1x100")),
    ("BudgetExceeded", "a burst", NEVER, budgeted("", step(0, 20), step(900, 920))),
    (
        "PacketsOverdue",
        "three minutes",
        150,
        {
            "oldest_wait_seconds": once(0, 9, 12),
            "deadline_seconds": steady(1),
            "max_missed_ratio": steady(0.01),
        },
    ),
    *(
        (
            "PacketsDropped",
            f"a burst of {prefix}packets",
            630,
            {f"{prefix}packets_{each}_total": step(0, 20) for each in ("dropped", "received")},
        )
        for prefix in ("", "site_")
    ),
    (
        "PacketsDropped",
        "by the receiver",
        630,
        {
            "site_packets_received_total": step(0, 20),
            "site_packets_dropped_total": steady(0),
            'receiver_packets_dropped_total{site="north",reason="malformed"}': step(0, 20),
        },
    ),
    ("FallbackInUse", "two minutes", 90, {"policy_fallback": once(0, 1, 8)}),
    ("FallbackInUse", "at the centre", 90, {"site_policy_fallback": once(0, 1, 8)}),
    (
        "GuardCarryingPolicy",
        "a moment",
        NEVER,
        {
            "guard_interventions_total": step(0, 1_500),
            "active_slots_total": steady(0, 1_500),
            "guard_credit": once(10, 0),
        },
    ),
    (
        "SlotsLate",
        "a stall of 10 s",
        150,
        {"slots_skipped_total": step(0, 1_000), "slots_total": steady(0, 1_500)},
    ),
    ("GatewaySilent", "three minutes", 150, {'up{job="csac-gateway"}': once(1, 0, 12)}),
    ("UplinkDown", "two minutes", 90, {"uplink_connected": once(1, 0, 8)}),
    ("UplinkDown", "a reconnection", NEVER, {"uplink_connected": once(1, 0)}),
    ("LinkReportsStale", "three minutes", 150, {"link_report_stale": once(0, 1, 12)}),
    (
        "SiteSilent",
        "a minute and a half, which the receiver takes 40 s to notice",
        60,
        {
            "receiver_connected": "1x42 0x3 1x90",
            "receiver_last_seen_timestamp_seconds": "0+15x40 600x5 705+15x90",
        },
    ),
    (
        "SiteSilent",
        "a gateway's restart",
        NEVER,
        {
            "receiver_connected": once(1, 0),
            "receiver_last_seen_timestamp_seconds": "0+15x40 605 630+15x100",
        },
    ),
    (
        "SiteSilent",
        "not back after the receiver's restart",
        150,
        {"receiver_connected": step(1, 0)},
    ),
    ("SiteSilent", "a spare key", NEVER, {"receiver_connected": steady(0)}),
    ("SiteRefused", "two tries", 1_230, {"receiver_refusals_total": "0x40 1x79 2x20"}),
    ("SiteRefused", "a stranger", NEVER, {"receiver_refusals_total": "0x40 3x9 0x90"}),
    ("ConsumerStalled", "five minutes", 270, {"receiver_stalled": once(0, 1, 20)}),
    ("DiskFailing", "one write", 30, {"disk_errors_total": step(0, 1)}),
    ("DiskFailing", "at the centre", 30, {"site_disk_failing": once(0, 1)}),
    ("CrashLossPossible", "one short run", 30, {"crash_loss_possible": once(0, 1)}),
    ("StrayPackets", "six minutes", 330, {"stray_packets": once(0, 5, 24)}),
    ("PacketsDamaged", "one", 30, {'packets_dropped_total{reason="damaged"}': step(0, 1)}),
    ("ConsumerHung", "half a minute", 30, {"consumer_hung": once(0, 1, 2)}),
    ("BrokerDown", "a minute", 45, {"mqtt_up": once(1, 0, 4)}),
    ("BrokerDown", "at the centre", 45, {"site_broker_down": once(0, 1, 4)}),
    ("MqttMessagesDropped", "one", 20, {"mqtt_messages_dropped_total": step(0, 1)}),
    ("MqttMessagesDropped", "one at a start", 20, {"mqtt_messages_dropped_total": "_x41 1x100"}),
    (
        "ReceiverConsumerHung",
        "a minute",
        60,
        {
            "receiver_stalled": once(0, 1, 4),
            "receiver_held_packets": once(0, 9, 4),
            "receiver_packets_delivered_total": steady(50),
        },
    ),
]


def test_each_alert_has_a_short_event():
    assert {f"Csac{alert}" for alert, *_ in EVENTS} == {each["alert"] for each in ALERTS}


def labelled(name):
    name, _, labels = name.rstrip("}").partition("{")
    site = 'site="north",' if name.startswith("site_") else ""
    return f'{"" if name == "up" else "csac_"}{name}{{node="n",{site}{labels}}}'


def promtools(alert, event, seconds, series):
    """It is quiet until the event, and has or has not fired by the time given."""
    fired = f'count(last_over_time(ALERTS{{alertname="Csac{alert}", alertstate="firing"}}[1h]))'
    moments = {EVENT_SECONDS: False, EVENT_SECONDS + (seconds or 900): bool(seconds)}
    return {
        "name": f"{alert}: {event}",
        "interval": "15s",
        "input_series": [{"series": labelled(k), "values": v} for k, v in series.items()],
        "promql_expr_test": [
            {"expr": fired, "eval_time": f"{at}s", "exp_samples": [{"value": 1}] * has_fired}
            for at, has_fired in moments.items()
        ],
    }


@pytest.mark.parametrize("alert", sorted({alert for alert, *_ in EVENTS}))
def test_a_short_event_fires_in_time_or_is_let_pass(alert, tool, tmp_path):
    tests = [promtools(*each) for each in EVENTS if each[0] == alert]
    table = {"rule_files": [str(FOLDER / "rules.yml")], "evaluation_interval": "15s"}
    (file := tmp_path / "test.yml").write_text(yaml.safe_dump(table | {"tests": tests}))
    assert subprocess.run([tool("promtool"), "test", "rules", file]).returncode == 0
