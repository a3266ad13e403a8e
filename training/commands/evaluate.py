"""`csac-train evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gateway import terminal


def evaluate(
    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="The site's TOML file.")],
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--policy",
            metavar="P",
            help="A rule, a shipped policy or a file; repeat it to compare several. "
            "By default, the site's own policy and every rule.",
        ),
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=1, metavar="N", help="Runs, each from empty queues.")
    ] = 1_000,
    slots: Annotated[int, typer.Option(min=1, metavar="N", help="Slots in each episode.")] = 200,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Chooses the traffic.")] = 0,
    no_guard: Annotated[
        bool, typer.Option("--no-guard", help="Score each policy without the guard's help.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Run policies on the same simulated traffic, and compare them.

    A capacity trace is played from its start, as one run of EPISODES x SLOTS slots, and repeats.
    """
    from gateway.config import load_config
    from training.commands import display
    from training.evaluation.scoring import contenders, score
    from training.evaluation.trial import Trial
    from training.settings import simulated

    config = simulated(load_config(file), guard=not no_guard)
    policies, trial = contenders(config, names or []), Trial(episodes, slots, seed)
    with display.progress("evaluating", len(policies) * episodes * slots) as bar:
        scores = [score(config, policy, trial, bar.advance) for policy in policies]
    if as_json:
        terminal.print_json({"policies": [asdict(each) for each in scores]})
    else:
        display.print_scores(config, trial, scores)
