"""`csac-train retrain`."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gateway.commands.arguments import Minutes
from gateway.config.locations import SERVICE_CONFIG
from gateway.daemon import control_client
from gateway.errors import GatewayError
from gateway.system import terminal
from gateway.system.files import check_output, write_atomically
from training.commands.shared import (
    RecordingFile,
    Seed,
    require_extra,
    train_with_progress,
)

if TYPE_CHECKING:
    from gateway.policy.actor import Actor
    from training.retraining import Retraining


def retrain(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[CONFIG]",
            help="The site's TOML file. By default, the settings in --recording, or the service's.",
        ),
    ] = None,
    recording: RecordingFile = None,
    minutes: Minutes = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Write the candidate, if accepted."),
    ] = None,
    swap: Annotated[
        bool, typer.Option("--swap", help="Put the candidate in service, if accepted.")
    ] = False,
    seed: Seed = 0,
) -> None:
    """Learn from a gateway's own history, and accept the result only if it is better."""
    from gateway.config import load_config
    from gateway.traces.recording import recorded_config
    from training.retraining import Retraining

    if recording and minutes:
        raise typer.BadParameter("--minutes is for a running gateway; give it to `record`")
    site = file or SERVICE_CONFIG
    config = recorded_config(recording) if recording and not file else load_config(site)
    if output:
        check_output(output, *config.trace_files, *filter(None, [site, recording]))
    require_extra("retraining", "torch", "onnx")
    with tempfile.TemporaryDirectory() as folder:
        if not recording:
            recording = Path(folder, "history")
            recording.write_bytes(
                control_client.request(site, "record", minutes=minutes)["content"]
            )
        retraining = Retraining(config, recording, seed)
        if swap:
            _require_still_in_service(site, retraining)
        candidate = _contest(retraining, output.stem if output else "retrained")
    if candidate and output:
        write_atomically(output, candidate.content)
        print(f"Wrote {output}.")
    if candidate and swap:
        _require_still_in_service(site, retraining)
        control_client.request(site, "swap", candidate.content, name=candidate.name)
        print(f"Policy {candidate.name} is in service; `csac-gateway rollback` undoes that.")
    if candidate and not (output or swap):
        print("It was not kept: add -o FILE or --swap.")


def _contest(retraining: Retraining, name: str) -> Actor | None:
    """Train a candidate, and show how it does. Returns it only if it is accepted."""
    from training.commands import display
    from training.simulation.inputs import describe_inputs
    from training.simulation.outages import describe_outages

    config = retraining.baselines.config
    inputs = describe_inputs(config) + describe_outages(config)
    if decision := retraining.foregone():
        print(f"Nothing better: {decision.reason}.", *inputs, sep="\n")
        return None
    terminal.remark([f"Learning from {retraining.recording.seconds:,.0f} s of history."])
    trained = train_with_progress(retraining.recipe, name)
    decision = retraining.decide(trained.score)
    display.print_result(trained, retraining.incumbent)
    print("", *inputs, "", sep="\n")
    print(f"{'Accepted' if decision.accepted else 'Nothing better'}: {decision.reason}.")
    return trained.actor if decision.accepted else None


def _require_still_in_service(site: Path, retraining: Retraining) -> None:
    now, then = control_client.request(site, "status")["policy"], retraining.recording.policy
    if (now["digest"] or now["name"]) != (then.digest or then.name):
        raise GatewayError(
            f"not swapping: the recording has {then.name} in service, but the gateway now runs "
            f"another policy, {now['name']}; retrain from a new recording"
        )
