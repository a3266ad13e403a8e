"""How a daemon's status looks in a terminal."""

import math
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from gateway.system.terminal import percent, table

if TYPE_CHECKING:
    from rich.console import Group

    from gateway.system.tables import Table

_COUNTS = ("received", "sent", "dropped", "queued")
_RATES = ("missed_fraction", "max_missed", "violation_rate", "budget")


def class_table(classes: list[dict[str, Any]]) -> Table:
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


def status_view(status: dict[str, Any]) -> Group:
    """A gateway's status, a receiver's, or both."""
    from rich.console import Group

    parts: list[str | Table] = _gateway(status) if "state" in status else []
    if "no_gateway" in status:
        parts.append(f"gateway  {status['no_gateway']}")
    if receiver := status.get("receiver"):
        parts += [""] * bool(parts) + _receiver(receiver)
    return Group(*parts)


def _gateway(status: dict[str, Any]) -> list[str | Table]:
    policy, link = status["policy"], status["link"]
    digest = f" ({policy['digest']})" if policy["digest"] else ""
    lines = [
        f"state    {status['state']}, process {status['pid']}, "
        f"up {timedelta(seconds=round(status['uptime_seconds']))}",
        f"policy   {policy['name']}{digest}, guard {'on' if status['guard'] else 'off'}",
    ]
    if rule := policy.get("rule"):
        lines.append(f"         its file names the rule {rule}")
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
    return [*lines, "", class_table(status["classes"])]


def _receiver(status: dict[str, Any]) -> list[str | Table]:
    sites = status["sites"]
    states = Counter(each["state"].replace("_", " ") for each in sites)
    lines = [
        f"receiver on {' and '.join(status['listen'])}, process {status['pid']}, "
        f"up {timedelta(seconds=round(status['uptime_seconds']))}",
        f"sites    {', '.join(f'{n:,} {state}' for state, n in states.items()) or 'none yet'}",
    ]
    lines += [
        f"consumer {name}: {problem.upper()}, so the class waits at its gateways"
        for name, problem in status["consumers"].items()
        if problem
    ]
    lines += [f"mqtt     {line}" for line in _mqtt(status["mqtt"])]
    if refused := [f"{count:,} {reason}" for reason, count in status["refusals"].items() if count]:
        lines.append(f"refused  {', '.join(refused)}; the log says whom")
    headings = ["site", "state", "budgets", "policy", "seen", "backlog", "Mbit/s", "MB used"]
    return [*lines, "", table(headings, map(_site, sites), labels=4)] if sites else [*lines]


def _site(site: dict[str, Any]) -> list[str]:
    figures, state = site["figures"], site["state"].replace("_", " ")
    start = [site["name"], state if state == "ok" else state.upper()]
    seen = "never" if (age := site["last_seen_seconds"]) is None else _ago(age)
    if not figures:
        return [*start, "unknown", "-", seen, "-", "-", "-"]
    used = f"{(figures['sent_bytes'] + figures['received_bytes']) / 1e6:,.2f}"
    if not site["connected"]:  # what it last said is no longer known to be so
        return [*start, "unknown", "-", seen, "-", "-", used]
    policy = figures["policy"] + ", FALLBACK" * figures["fallback"]
    start[1] += ", DISK FAILING" * figures["disk_failing"]
    rate = f"{figures['link_bytes_per_second'] * 8 / 1e6:,.2f}"
    return [*start, _budgets(figures), policy, seen, f"{figures['queued']:,}", rate, used]


def _budgets(figures: dict[str, Any]) -> str:
    verdicts = [each for each in figures["classes"] if each["keeps_budget"] is not None]
    broken = [
        f"{each['name']} missed {each['missed']:,} of {each['received']:,}"
        if each["missed_fraction"] > each["max_missed"]
        else f"{each['name']} has {percent(each['violation_rate'])} violations"
        for each in verdicts
        if not each["keeps_budget"]
    ]
    last = figures["last_missed_seconds"]
    verdict = ", ".join(broken) or ("kept" if verdicts else "none")
    if dropped := sum(each["dropped"] for each in figures["classes"]):
        verdict += f"; {dropped:,} DROPPED"
    return verdict if last is None else f"{verdict}; last miss {_ago(last)}"


def _ago(seconds: float) -> str:
    for unit, length in ("d", 86_400), ("h", 3_600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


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
