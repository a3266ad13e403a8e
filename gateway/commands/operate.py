"""Commands that talk to a running gateway."""

import os
import time
from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.commands.arguments import AsJson, ConfigFile, Minutes
from gateway.commands.finding import find_status
from gateway.commands.views import status_view
from gateway.config.locations import RECEIVER_CONFIG, SERVICE_CONFIG
from gateway.daemon.control_client import request
from gateway.policy.names import fetch
from gateway.system import terminal
from gateway.system.files import check_output, write_atomically


def status(
    config: ConfigFile = SERVICE_CONFIG,
    watch: Annotated[bool, typer.Option("--watch", help="Refresh until interrupted.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show the policy, link, queues and budgets; or a receiver's sites, worst first."""
    if config == SERVICE_CONFIG and not os.path.lexists(config):
        config = RECEIVER_CONFIG if os.path.lexists(RECEIVER_CONFIG) else config
    if watch and as_json:
        raise typer.BadParameter("choose one of --watch and --json")
    if as_json:
        terminal.print_json(find_status(config))
    elif not watch:
        terminal.console().print(status_view(find_status(config)))
    else:
        from rich.live import Live

        console = terminal.console()
        with Live(console=console, auto_refresh=False) as live:
            while True:
                view = status_view(find_status(config))
                if console.is_terminal:
                    live.update(view, refresh=True)
                else:
                    console.print(view, "")
                time.sleep(1)


def swap(
    config: ConfigFile,
    policy: Annotated[str, typer.Argument(help="A rule, a shipped policy or a file.")],
) -> None:
    """Put another policy in service, without losing a packet."""
    # The content is sent, not the path, which the daemon may have no right to read.
    found = fetch(policy)
    _confirm(request(config, "swap", found.content, name=found.name, origin=found.origin))


def rollback(config: ConfigFile = SERVICE_CONFIG) -> None:
    """Go back to the policy before this one. Doing it again returns."""
    _confirm(request(config, "rollback"))


def reload(config: ConfigFile = SERVICE_CONFIG) -> None:
    """Apply changes to the configuration, or name those that need a restart."""
    _confirm(request(config, "reload"), "Reloaded. ")


def record(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="What to write.")],
    config: ConfigFile = SERVICE_CONFIG,
    minutes: Minutes = None,
) -> None:
    """Save the gateway's history of arrivals and capacity, for `csac-train retrain`."""
    check_output(output, config)
    reply = request(config, "record", minutes=minutes)
    write_atomically(output, reply["content"])
    print(f"Wrote {output}, with {reply['seconds']:,.1f} s of history.")


def _confirm(status: dict[str, Any], preface: str = "") -> None:
    policy = status["policy"]
    print(f"{preface}Policy {policy['name']} is in service.")
    if policy["failure"]:
        print(f"It is the fallback, after {policy['failure']}.")
    if unsaved := policy.get("unsaved"):
        print(f"It will not survive a restart until the gateway can save it: {unsaved}.")
    if policy["out_of_date"]:
        print(f"It is out of date: trained for {'; '.join(policy['out_of_date'])}.")
