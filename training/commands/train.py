"""`csac-train train`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gateway.commands.arguments import ConfigFile
from gateway.errors import GatewayError
from gateway.system import terminal
from gateway.system.files import check_output, write_atomically
from training.commands.shared import Seed, require_extra, train_with_progress


def train(
    file: ConfigFile,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The ONNX policy to write.")
    ],
    seed: Seed = 0,
) -> None:
    """Train a policy for a site, show it beside every rule, and write it if it passes."""
    from gateway.config import load_config
    from training.commands import display
    from training.recipe import make_recipe
    from training.simulation.inputs import describe_inputs
    from training.simulation.outages import describe_outages

    config = load_config(file)
    check_output(output, file, *config.trace_files)
    require_extra("training", "torch", "onnx")
    recipe = make_recipe(config, seed)
    terminal.remark(describe_inputs(recipe.task.config) + describe_outages(recipe.task.config))
    trained = train_with_progress(recipe, output.stem)
    from training.curves import as_csv

    curves = output.with_name(f"{output.stem}.curves.csv")
    write_atomically(curves, as_csv(recipe.task, trained.curve))
    display.print_result(trained)
    if trained.baselines.faults(trained.score):
        raise GatewayError(f"the policy did not pass, so {output} was not written; see {curves}")
    write_atomically(output, trained.actor.content)
    print(f"\nWrote {output}, and its learning curves to {curves}.")
    if trained.only_names_a_rule:
        command = shlex.join(["csac-gateway", "swap", str(file), trained.method])
        print(f"`{command}` puts that rule in service without the file.")
