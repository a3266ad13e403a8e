"""What every command shares: how it fails, and how it prints."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from gateway.errors import GatewayError

if TYPE_CHECKING:
    from rich.console import Console

    from gateway.system.tables import Table


def application(summary: str) -> typer.Typer:
    """A set of commands. Help is plain text, which appears without waiting for rich to load."""
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run(app: typer.Typer) -> None:
    """Run a command, turning a `GatewayError` into a message and an exit status."""
    try:
        app()
    except GatewayError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def console(stderr: bool = False) -> Console:
    """A console that prints users' text as it is, and does not fold lines for a pipe."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 1_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> Table:
    from gateway.system.tables import Table  # rich is slow to load

    return Table(headings, rows, labels)


def percent(fraction: float | None) -> str:
    """A rate as a percentage, which never rounds something to nothing."""
    if fraction is None:
        return "-"
    return "<0.01%" if 0 < fraction < 0.00005 else f"{fraction:.2%}"


def remark(lines: Iterable[str]) -> None:
    """Say something beside a command's result."""
    for line in lines:
        print(line, file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
