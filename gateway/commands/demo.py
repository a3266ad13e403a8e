"""Commands that try a gateway out on generated traffic."""

import math
import signal
import sys
import threading
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.commands.arguments import AsJson, ConfigFile, positive
from gateway.commands.views import class_table
from gateway.errors import GatewayError
from gateway.system import terminal

if TYPE_CHECKING:
    from rich.live import Live

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def demo(
    uplink: Annotated[
        bool,
        typer.Option("--uplink", help="Cross a slow, lossy link with an outage, beside a proxy."),
    ] = False,
    seconds: Annotated[
        float | None,
        typer.Option(callback=positive, help="How long to run: 10, or 30 with --uplink."),
    ] = None,
    policy: Annotated[
        str | None,
        typer.Option(help="A rule, a shipped policy or a file: paper, or strict with --uplink."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Carry the paper's load through a real gateway, or alarms across a bad link."""
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    if uplink:
        _uplink_demo(seconds or 30, "strict" if policy is None else policy, as_json)
    else:
        _paper_demo(seconds or 10, "paper" if policy is None else policy, as_json)


def _interrupt(*_: object) -> None:
    """Unwind, so that the demo clears up after itself, and let no second signal cut that short."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def _live() -> Live:
    from rich.live import Live

    return Live(console=terminal.console(stderr=True), transient=True, auto_refresh=False)


def _uplink_demo(seconds: float, policy: str, as_json: bool) -> None:
    from gateway.demo import uplink, uplink_view
    from gateway.demo.timing import Plan

    if not 1 <= seconds <= 3_600:
        raise typer.BadParameter("should be from 1 to 3,600 with --uplink", param_hint="--seconds")
    plan = Plan(seconds)
    print("Starting a gateway, its receiver and a plain proxy.", file=sys.stderr)
    with _live() as live:
        run, status = uplink.run_demo(
            plan,
            policy,
            lambda run: live.update(uplink_view.progress(run), refresh=True),
            live.console.print,
        )
    if as_json:
        terminal.print_json(run.summary() | {"policy": status["policy"]})
    else:
        terminal.console().print(uplink_view.report(run, status["policy"]))
    if not run.figures("gateway").once_and_in_order:
        raise GatewayError("the gateway did not deliver every alarm once and in order")


def _paper_demo(seconds: float, policy: str, as_json: bool) -> None:
    from gateway.demo.paper import run_demo

    print("Starting a gateway.", file=sys.stderr)
    with _live() as live:
        result = run_demo(
            seconds,
            policy,
            lambda status: live.update(class_table(status["classes"]), refresh=True),
            live.console.print,
        )
    classes = result.status["classes"]
    if as_json:
        counts = {"produced": result.produced, "consumed": result.consumed}
        terminal.print_json({"classes": classes, "seconds": result.seconds, **counts})
    else:
        terminal.console().print(class_table(classes))
        rate = result.consumed / result.seconds
        print(f"\nPolicy {policy} carried {rate:,.0f} packets a second for {result.seconds:.1f} s.")
        if failure := result.status["policy"]["failure"]:
            print(f"The fallback rule took over from {failure}.")
        for each in classes:
            if each["keeps_budget"] is not None:
                verdict = "kept" if each["keeps_budget"] else "missed"
                print(f"Class {each['name']} {verdict} its budget.")
        print(
            f"{result.produced:,} produced = {result.consumed:,} consumed + "
            f"{result.total('dropped'):,} dropped + {result.total('queued'):,} queued."
        )
    if not result.accounted_for:
        raise GatewayError("the producer, the gateway and the consumer disagree on their counts")


def loadgen(
    config: ConfigFile,
    seconds: Annotated[
        float | None, typer.Option(callback=positive, help="Stop after this long.")
    ] = None,
    consume: Annotated[
        bool, typer.Option("--consume", help="Also read each egress, and discard what comes.")
    ] = False,
) -> None:
    """Send each class's `traffic` to a running gateway, until stopped."""
    from gateway.config import load_config
    from gateway.demo.loadgen import generate
    from gateway.traces.traffic import describe_traffic

    site = load_config(config)
    terminal.remark(describe_traffic(site))
    terminal.remark(f"Left to MQTT clients: {end}." for end in site.broker_ends)
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())
    if not consume:
        print("Sending only. With no consumers of your own, add --consume.", file=sys.stderr)
    offered = generate(site, seconds or math.inf, consume, stop)
    rows = [[each.name, f"{each.sent:,}", f"{each.held_back:,}"] for each in offered]
    terminal.console().print(terminal.table(["class", "sent", "held back"], rows))
    if any(each.held_back for each in offered):
        if not any(each.sent for each in offered):
            raise GatewayError(f"no gateway took a packet; start `csac-gateway run {config}` first")
        terminal.remark(["Held back: never sent, as the gateway was not yet up, or not reading."])
