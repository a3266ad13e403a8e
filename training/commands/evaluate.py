"""`csac-train evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gateway import terminal
from gateway.commands.arguments import AsJson, ConfigFile
from gateway.errors import ConfigError
from gateway.files import write_atomically
from training.commands.shared import Seed, check_output, require_extra


def evaluate(
    file: ConfigFile,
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
    seed: Seed = 0,
    no_guard: Annotated[
        bool, typer.Option("--no-guard", help="Score each policy without the guard's help.")
    ] = False,
    as_json: AsJson = False,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw a .png, .svg or .pdf.")
    ] = None,
) -> None:
    """Run policies on the same simulated traffic, and compare them.

    A capacity trace is played from its start, as one run of EPISODES x SLOTS slots, and repeats.
    """
    from gateway.config import load_config
    from training.commands import display
    from training.evaluation import scoring
    from training.evaluation.bursts import Burst
    from training.evaluation.trial import Trial
    from training.settings import simulated

    config = simulated(load_config(file), guard=not no_guard)
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ConfigError(f"cannot draw {plot}: end its name in .png, .svg or .pdf")
        check_output(plot, file)
        require_extra("--plot", "matplotlib")
    policies, trial = scoring.contenders(config, names or []), Trial(episodes, slots, seed)
    scores: list[scoring.Score] = []
    bursts: list[Burst] = []
    with display.progress("evaluating", len(policies) * episodes * slots) as bar:

        def on_outcomes(outcomes: Any) -> None:
            bar.advance(outcomes[:, :, 0].size)
            if plot:
                bursts[-1].watch(outcomes)

        for policy in policies:
            bursts.append(Burst())
            scores.append(scoring.score(config, policy, trial, on_outcomes))
    if as_json:
        terminal.print_json({"policies": [scoring.as_json(each) for each in scores]})
    else:
        display.print_scores(config, trial, scores)
    if plot:
        from training.evaluation.plot import draw

        write_atomically(plot, draw(config, scores, bursts, plot.suffix[1:].lower()))
