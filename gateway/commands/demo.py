"""Commands that try a gateway out on generated traffic."""

import math
import signal
import sys
import threading
from typing import Annotated

import typer

from gateway.commands.arguments import AsJson, ConfigFile, positive
from gateway.commands.views import class_table
from gateway.errors import GatewayError
from gateway.system import terminal


def demo(
    seconds: Annotated[float, typer.Option(callback=positive, help="How long to run.")] = 10,
    policy: Annotated[str, typer.Option(help="A rule, a shipped policy or a file.")] = "paper",
    as_json: AsJson = False,
) -> None:
    """Carry the paper's load through a real gateway, and account for every packet."""
    from rich.live import Live

    from gateway.demo.paper import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up after itself
    print("Starting a gateway. The first start compiles its kernels.", file=sys.stderr)
    with Live(console=terminal.console(stderr=True), transient=True, auto_refresh=False) as live:
        result = run_demo(
            seconds,
            policy,
            lambda status: live.update(class_table(status["classes"]), refresh=True),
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
