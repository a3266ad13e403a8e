"""Arguments that several commands take."""

import math
from pathlib import Path
from typing import Annotated

import typer


def positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < math.inf:
        raise typer.BadParameter("should be a number above 0")
    return number


ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The site's TOML file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Minutes = Annotated[
    float | None,
    typer.Option(callback=positive, metavar="N", help="Take only the last N minutes of history."),
]
