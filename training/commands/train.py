"""`csac-train train`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from gateway.errors import ConfigError, GatewayError
from gateway.files import check_writable, write_atomically


def train(
    file: Annotated[Path, typer.Argument(metavar="CONFIG", help="The site's TOML file.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The ONNX policy to write.")
    ],
    seed: Annotated[
        int, typer.Option(min=0, metavar="N", help="The same seed gives the same policy.")
    ] = 0,
) -> None:
    """Train a policy for a site, and show it beside every rule."""
    from gateway.config import load_config
    from training.commands import display
    from training.settings import read_settings, simulated

    config = load_config(file)
    steps, site = read_settings(config).steps, simulated(config, guard=False)
    check_writable(output)
    if output.exists() and output.samefile(file):
        raise ConfigError(f"cannot write {output}: it is the configuration; name another file")
    _require_extra()
    from training import trainer

    with display.progress("training", steps, log=True) as bar:

        def on_step(best: trainer.Checkpoint | None) -> None:
            bar.advance(1, f"best so far: {display.brief(best.validation)}" if best else "")

        trained = trainer.train(config, seed, output.stem, on_step)
    write_atomically(output, trained.content)
    display.print_scores(site, trained.trial, [trained.policy, *trained.rules])
    print(f"\n{display.verdict(trained.policy, trained.rules)}\nWrote {output}")


def _require_extra() -> None:
    if missing := [name for name in ("torch", "onnx") if find_spec(name) is None]:
        raise GatewayError(
            f"training needs the `train` extra, without which there is no {' or '.join(missing)}. "
            "From a clone of csac-gateway, run:\n"
            "  pip install torch --index-url https://download.pytorch.org/whl/cpu\n"
            '  pip install ".[train]"\n'
            "The first line gets PyTorch for the CPU, which spares several GB of CUDA."
        )
