"""`csac-train evaluate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gateway.commands.arguments import AsJson, ConfigFile
from gateway.errors import ConfigError
from gateway.system import terminal
from gateway.system.files import check_output, write_atomically
from training.commands.shared import RecordingFile, Seed, require_extra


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
        int | None, typer.Option(min=1, metavar="N", help="Runs, each from empty queues (1,000).")
    ] = None,
    slots: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Slots in each episode (200).")
    ] = None,
    recording: RecordingFile = None,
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

    By default they are scored in the steady state, or on recorded traffic played once. With
    --episodes or --slots, runs start from empty queues, and a trace is played from its start as one
    run of EPISODES x SLOTS slots.
    """
    from gateway.config import load_config
    from training.commands import display
    from training.evaluation import scoring
    from training.evaluation.acceptance import doubts
    from training.evaluation.bursts import Burst
    from training.evaluation.steady import asked_for
    from training.simulation.inputs import describe_inputs, replaying, simulated

    config = load_config(file)
    config = simulated(replaying(config, recording) if recording else config, guard=not no_guard)
    terminal.remark(describe_inputs(config))
    if plot:
        if plot.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ConfigError(f"cannot draw {plot}: end its name in .png, .svg or .pdf")
        check_output(plot, file, *config.trace_files)
        require_extra("--plot", "matplotlib")
    policies = scoring.contenders(config, names or [], recording)
    trial = asked_for(config, episodes, slots, seed)
    scores: list[scoring.Score] = []
    bursts: list[Burst] = []
    with display.progress("evaluating", len(policies) * trial.episodes * trial.slots) as bar:

        def on_outcomes(outcomes: Any) -> None:
            bar.advance(outcomes[:, :, 0].size)
            if plot:
                bursts[-1].watch(outcomes)

        for policy in policies:
            bursts.append(Burst())
            scores.append(scoring.score(config, policy, trial, on_outcomes))
    if not (episodes or slots):
        terminal.remark(doubts(scores[0], trial))
    if as_json:
        terminal.print_json({"policies": [scoring.as_json(each) for each in scores]})
    else:
        display.print_scores(config, trial, scores)
    if plot:
        from training.evaluation.plot import draw

        write_atomically(plot, draw(config, scores, bursts, plot.suffix[1:].lower()))
