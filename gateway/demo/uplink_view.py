"""How the uplink's demo looks, in 80 columns. It reads the same without colour."""

import sys
from collections.abc import Callable
from typing import Any

from rich.console import Group
from rich.text import Text

from gateway.demo.timing import ALARMS_A_SECOND, DEADLINE_MS, SIDES, Figures, Run, is_late
from gateway.system.terminal import table

_NAMES = {"gateway": "csac-gateway", "proxy": "plain proxy"}
_LABEL, _COLUMNS = 14, 60
_ON_TIME, _LATE, _DOOMED = ("·", "bold green"), ("█", "red"), ("░", "yellow")
if "utf" not in (sys.stdout.encoding or "").lower():
    _ON_TIME, _LATE, _DOOMED = (".", _ON_TIME[1]), ("#", _LATE[1]), ("~", _DOOMED[1])

_FAIRNESS = """\
The proxy is zmq.proxy at each end, with default buffers and a TCP connection
for each class. Its link is the same, but loses nothing, since a relay cannot
drop a TCP segment, and it resumes the instant that the outage ends. With no
loss, its upload keeps the modem's buffer full, as cubic does. Under loss or
BBR, that queue would be shorter: docs/benchmarks.md has real TCP."""


def progress(run: Run) -> Group:
    link, seconds = run.plan.link, run.plan.seconds
    if run.now >= seconds:
        phase = "waiting for the last alarms"
    elif link.is_down(run.now):
        phase = "the link is DOWN"
    else:
        phase = "alarms alone" if run.now < run.plan.upload_start else "alarms beside an upload"
    return Group(*_chart(run), "", f"{min(run.now, seconds):.0f} s of {seconds:g}: {phase}")


def report(run: Run, policy: dict[str, Any]) -> Group:
    sides = [run.figures(side) for side in SIDES]
    possible = sum(not run.is_doomed(each) for each in run.raised)
    rows: dict[str, Callable[[Figures], str]] = {
        "alarms beyond saving, in the outage": lambda f: f"{f.lost_to_outage:,}",
        "other alarms late": lambda f: _share(f.late, possible),
        "  while catching up after the outage": lambda f: f"{f.late_catching_up:,}",
        "  at any other time": lambda f: f"{f.late - f.late_catching_up:,}",
        "other alarms' median delay": lambda f: _delay(f.median_delay_ms),
        "other alarms' worst delay": lambda f: _delay(f.worst_delay_ms),
        "on time again after the outage": lambda f: (
            "never" if f.recovery_seconds is None else f"in {f.recovery_seconds:.2f} s"
        ),
        "arrived once and in order": lambda f: (
            f"all {f.alarms:,}" if f.once_and_in_order else f"NO: {f.delivered:,} of {f.alarms:,}"
        ),
        "link used by payload, in the upload": lambda f: f"{f.link_used:.0%}",
    }
    cells = [[label, *map(cell, sides)] for label, cell in rows.items()]
    cells.append(["packets that the link lost, each way", f"{run.plan.link.loss:.0%}", "none"])
    ours = f"The gateway used QUIC with keys and policy {policy['name']}, and measured the link."
    if policy["failure"]:
        ours += f"\nThe fallback rule took over from {policy['failure']}."
    figures = table(["", *_NAMES.values()], cells)
    return Group(*_chart(run), "", figures, "", Text(f"{ours}\n{_FAIRNESS}", "dim"))


def _chart(run: Run) -> list[Text | str]:
    plan, link = run.plan, run.plan.link
    columns = min(_COLUMNS, int(plan.seconds * ALARMS_A_SECOND))
    middles = [(column + 0.5) * plan.seconds / columns for column in range(columns)]
    upload = "".join("=" if each >= plan.upload_start else " " for each in middles)
    outage = "".join(" " if link.is_down(each) else "=" for each in middles)
    end = f"{plan.seconds:g} s"
    return [
        Text(f"{ALARMS_A_SECOND} alarms a second, each due within {DEADLINE_MS} ms", "bold"),
        f"The link: {link.mbps:g} Mbit/s, a {link.round_trip_ms:g} ms round trip, a "
        f"{link.buffer_bytes // 1_000} kB buffer and a {link.outage_end - link.outage_start:.2g} s "
        "outage.",
        "",
        Text(f"{'':{_LABEL}}{'0':{columns - len(end)}}{end}", "dim"),
        Text(f"{'link up':{_LABEL}}{outage}", "dim"),
        Text(f"{'bulk upload':{_LABEL}}{upload}", "dim"),
        *(_strip(run, side, columns) for side in SIDES),
        "",
        Text.assemble(
            *(" " * _LABEL, _ON_TIME, " all on time   ", _LATE, " some late   "),
            *(_DOOMED, " beyond saving, in the outage"),
        ),
    ]


def _strip(run: Run, side: str, columns: int) -> Text:
    """Each column shows the worst fate, so far, of the alarms that were raised in it."""
    marks, worst = [(" ", ""), _ON_TIME, _DOOMED, _LATE], [0] * columns
    for raised, delay in zip(run.raised, run.delays(side), strict=True):
        column = min(columns - 1, int(raised / run.plan.seconds * columns))
        if not is_late(delay):
            worst[column] = max(worst[column], 1)
        elif is_late(run.now - raised):
            worst[column] = max(worst[column], 2 if run.is_doomed(raised) else 3)
    return Text.assemble((f"{_NAMES[side]:{_LABEL}}", "bold"), *(marks[each] for each in worst))


def _share(count: int, total: int) -> str:
    return f"{count:,} of {total:,} ({count / max(1, total):.1%})"


def _delay(milliseconds: float | None) -> str:
    return "never came" if milliseconds is None else f"{milliseconds:,.0f} ms"
