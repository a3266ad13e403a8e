"""How a daemon's status looks in a terminal."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gateway.system.terminal import percent, table

if TYPE_CHECKING:
    from rich.console import Group
    from rich.table import Table

_COUNTS = ("received", "sent", "dropped", "queued")
_RATES = ("missed_fraction", "max_missed", "violation_rate", "budget")


def class_table(classes: list[dict[str, Any]]) -> "Table":
    headings = ["class", *_COUNTS, "delay", "oldest", "missed", "max", "violations", "budget"]
    rows = [
        [
            each["name"],
            *(f"{each[key]:,}" for key in _COUNTS),
            f"{each['mean_delay_ms']:.1f} ms",
            _duration(each["oldest_wait_ms"]),
            *(percent(each[key]) for key in _RATES),
        ]
        for each in classes
    ]
    return table(headings, rows)


def status_view(status: dict[str, Any]) -> "Group":
    from rich.console import Group

    policy, link = status["policy"], status["link"]
    digest = f" ({policy['digest']})" if policy["digest"] else ""
    lines = [
        f"state    {status['state']}, process {status['pid']}, "
        f"up {timedelta(seconds=round(status['uptime_seconds']))}",
        f"policy   {policy['name']}{digest}, guard {'on' if status['guard'] else 'off'}",
    ]
    if policy["failure"]:
        lines.append(f"         FALLBACK, after {policy['failure']}")
    if unsaved := policy.get("unsaved"):
        lines.append(f"         NOT SAVED, so it will not survive a restart: {unsaved}")
    if policy["out_of_date"]:
        lines.append(f"         out of date: trained for {'; '.join(policy['out_of_date'])}")
    if policy["previous"]:
        lines.append(f"         rollback goes to {policy['previous']}")
    lines.append(f"link     {link['source']}, {link['rate']} in this slot")
    if link["stale"]:
        lines.append("         STALE: with no fresh report, that is the minimum")
    if uplink := status["uplink"]:
        figures = f"round trip {uplink['round_trip_ms']:.1f} ms, {percent(uplink['loss'])} lost"
        figures += f", {uplink['in_flight_bytes']:,} bytes in flight"
        state = f"DOWN: {uplink['problem']}" if uplink["problem"] else figures
        lines.append(f"uplink   {uplink['endpoint']}, {state}")
        sent, received = uplink["sent_bytes"] / 1e6, uplink["received_bytes"] / 1e6
        lines.append(f"         {sent:,.2f} MB sent and {received:,.2f} MB received, as IP")
        lines += [f"         {name} waits for its consumer there" for name in uplink["stalled"]]
        lines += [f"         {line}" for line in _link_guard(uplink)]
        lines += [
            f"         {each['name']} LOST {each['lapsed']:,} sent packets, too old to send again"
            for each in status["classes"]
            if each["lapsed"]
        ]
    lines += [f"mqtt     {line}" for line in _mqtt(status.get("mqtt"))]
    lines += [f"disk     {line}" for line in _storage(status["storage"])]
    for each in status["classes"]:
        if each["keeps_budget"] is not None:
            verdict = "kept" if each["keeps_budget"] else "NOT KEPT"
            guarded = f"; {_standing(each)}" if status["guard"] else ""
            lines.append(f"budget   {each['name']}: {verdict}{guarded}")
        if each["consumer_hung"]:
            lines.append(
                f"consumer {each['name']}: HUNG, with packets that it has not acknowledged"
            )
    if handed := [each["name"] for each in status["classes"] if not each["acknowledged"]]:
        lines.append(
            f"sent     means handed over, with no acknowledgement, for {', '.join(handed)}"
        )
    return Group(*lines, "", class_table(status["classes"]))


def _mqtt(bridge: dict[str, Any] | None) -> Iterator[str]:
    if not bridge:
        return
    for end in bridge["ends"]:
        way = "from" if end["end"] == "ingress" else "to"
        state = f"MQTT {end['version']}, {end['messages']:,} messages"
        if end["problem"]:
            state = (
                f"{state}, but {end['problem']}" if end["version"] else f"DOWN: {end['problem']}"
            )
        dropped = [f"{count:,} {reason}" for reason, count in end["dropped"].items() if count]
        state += f"; DROPPED {', '.join(dropped)}" if dropped else ""
        yield f"{end['class']} {way} {end['broker']}, {state}"
    if bridge["restarts"]:
        yield f"its process has been RESTARTED {bridge['restarts']:,} time(s)"


def _storage(storage: dict[str, Any]) -> Iterator[str]:
    for name, problem in storage["problems"].items():
        yield f"{name} is IN MEMORY only: {problem}"
    for name, loss in storage["crash_losses"].items():
        yield f"after a crash, {name} may have lost {loss}"
    for name, count in storage["strays"].items():
        yield f"{count:,} packets are kept for {name}, which is no longer a class"


def _link_guard(uplink: dict[str, Any]) -> Iterator[str]:
    if uplink["held_back"] >= 0.005:
        yield f"the guard holds back {uplink['held_back']:.0%} of the link"
    for name, count in uplink["copies"].items():
        yield f"{name} is sent {count + 1} times, against loss"
    for name, found in uplink["cannot_keep"].items():
        could = found["deadline_ms"]
        advice = f"; a deadline of {math.ceil(could):,} ms could be kept" if could else ""
        yield f"{name} CANNOT KEEP its budget: {found['cause']}{advice}"


def _standing(each: dict[str, Any]) -> str:
    spare = f"{each['guard_missed_credit']:,.0f} packets"
    if each["guard_credit"] is not None:
        spare += f" and {each['guard_credit']:.1f} violations"
    standing = "served first" if each["served_first"] else f"{spare} to spare"
    return f"{standing}; policy overruled in {each['interventions']:,} slots"


def _duration(milliseconds: float) -> str:
    if milliseconds >= 60_000:
        return str(timedelta(seconds=round(milliseconds / 1000)))
    return f"{milliseconds / 1000:.1f} s" if milliseconds >= 1000 else f"{milliseconds:.0f} ms"
