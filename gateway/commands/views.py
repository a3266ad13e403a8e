"""How a daemon's status looks in a terminal."""

from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gateway.terminal import percent, table

if TYPE_CHECKING:
    from rich.console import Group
    from rich.table import Table

_COUNTS = ("received", "sent", "dropped", "queued")


def class_table(classes: list[dict[str, Any]]) -> "Table":
    headings = ["class", *_COUNTS, "delay", "violations", "budget", "missed"]
    rows = [
        [
            each["name"],
            *(f"{each[key]:,}" for key in _COUNTS),
            f"{each['mean_delay_ms']:.1f} ms",
            *(percent(each[key]) for key in ("violation_rate", "budget", "missed_fraction")),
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
        figures = f"round trip {uplink['round_trip_ms']:.1f} ms"
        figures += f", {uplink['in_flight_bytes']:,} bytes in flight"
        state = f"DOWN: {uplink['problem']}" if uplink["problem"] else figures
        lines.append(f"uplink   {uplink['endpoint']}, {state}")
        lines += [f"         {name} waits for its consumer there" for name in uplink["stalled"]]
    for each in status["classes"]:
        if each["budget"] is not None and status["guard"]:
            credit = each["guard_credit"]
            standing = "served first" if credit < 1 else f"{credit:.1f} violations to spare"
            overruled = f"policy overruled in {each['interventions']:,} slots"
            lines.append(f"budget   {each['name']}: {standing}; {overruled}")
    return Group(*lines, "", class_table(status["classes"]))
