"""What the commands have in common: arguments, optional packages, and a training run."""

import itertools
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.errors import GatewayError

if TYPE_CHECKING:
    from training.recipe import Recipe
    from training.trainer import Trained

_STEPS_A_ROUND = 30  # of trimming, in the time that it takes

Seed = Annotated[int, typer.Option(min=0, metavar="N", help="The same seed gives the same result.")]
RecordingFile = Annotated[
    Path | None,
    typer.Option("--recording", metavar="FILE", help="One saved by `csac-gateway record`."),
]


def require_extra(purpose: str, *modules: str) -> None:
    if missing := [name for name in modules if find_spec(name) is None]:
        raise GatewayError(
            f"{purpose} needs the `train` extra, without which there is no {' or '.join(missing)}. "
            "From a clone of csac-gateway, run:\n"
            "  pip install torch --index-url https://download.pytorch.org/whl/cpu\n"
            '  pip install ".[train]"\n'
            "The first line gets PyTorch for the CPU, which spares several GB of CUDA."
        )


def train_with_progress(recipe: Recipe, name: str) -> Trained:
    from training import trainer
    from training.commands import display

    settings, done = recipe.task.settings, itertools.count()
    total = settings.steps + _STEPS_A_ROUND * recipe.task.trim_rounds
    with display.progress("training", total, log=True) as bar:

        def on_step(best: trainer.Checkpoint | None) -> None:
            amount = 1 if next(done) < settings.steps else _STEPS_A_ROUND
            state = ", not passing" if best and best.rank[0] else ""
            note = f"best so far: loss {best.validation.loss:.3f}{state}" if best else ""
            bar.advance(amount, note)

        return trainer.train(recipe, name, on_step)
