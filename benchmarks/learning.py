"""A default `train` on each site, timed, then scored on fresh traffic beside the best rule.

    python -m benchmarks.learning [CONFIG]... [--seeds N]
    python -m benchmarks.learning --drawn 12 [--first-site N]

Scores are as the daemon runs: with the guard on, in the steady state.
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.drawn_sites import draw_site
from gateway import load_config
from gateway.core.records import Rule
from gateway.policy.loading import load_policy
from training.evaluation.acceptance import Baselines, faults
from training.evaluation.scoring import score
from training.evaluation.steady import find_horizon, steady_trial
from training.evaluation.trial import Trial
from training.simulation.inputs import simulated

SITES = sorted(Path(__file__).with_name("sites").glob("*.toml"))
FRESH_SEED = 20_270_104
LEAST_LOSS = 1e-4  # of all packets, under `headroom`


def measure(file, seed, folder):
    """Prints a line, and returns the best rule's loss over ours, and the seconds taken."""
    output, started = folder / "policy.onnx", time.monotonic()
    command = [Path(sys.executable).with_name("csac-train"), "train", file, "-o", output]
    done = subprocess.run([*command, "--seed", str(seed)], capture_output=True, text=True)
    seconds = time.monotonic() - started
    line = f"{file.stem}, seed {seed}: {seconds:.0f} s"
    if done.returncode:
        print(f"{line}, FAILED\n{done.stdout[:600]}{done.stderr[-300:]}", flush=True)
        return 0.0, seconds
    config = simulated(load_config(file), guard=True)
    trial = steady_trial(config, find_horizon(config), 64, 5_000, FRESH_SEED, "even")
    actor, baselines = load_policy(config, str(output)), Baselines(config, trial)
    ours, best = baselines.score(actor), baselines.rules[baselines.best_rule or Rule.STRICT]
    ratio = (best.loss + 1e-9) / (ours.loss + 1e-9)
    line += f", by {actor.metadata.scores['method']}: loss {ours.loss:.3f}"
    line += " (FAILS)" * bool(baselines.faults(ours))
    print(f"{line}; {best.name} {best.loss:.3f}, {ratio:.2f} times as much", flush=True)
    return ratio, seconds


def congested_sites(first, folder):
    """Drawn sites, but for those that leave nothing to compare, or whose budgets cannot be kept."""
    trial = Trial(16, 5_000, 0)
    for number in itertools.count(first):
        (file := folder / f"site-{number}.toml").write_text(draw_site(number))
        config = load_config(file)
        classes = score(config, Rule.HEADROOM, trial).classes
        lost = sum(each.dropped for each in classes) / sum(each.received for each in classes)
        if lost >= LEAST_LOSS and not faults(score(config, Rule.STRICT, trial), trial):
            yield file


def main(
    files: Annotated[list[Path] | None, typer.Argument()] = None,
    seeds: int = 1,
    drawn: int = 0,
    first_site: int = 1_000,
):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sites = itertools.islice(congested_sites(first_site, folder), drawn) if drawn else None
        runs = [measure(f, seed, folder) for f in sites or files or SITES for seed in range(seeds)]
    for label, figures in zip(["ratio", "seconds"], zip(*runs, strict=True), strict=True):
        middle = statistics.median(figures)
        print(f"{label}: median {middle:.2f}, from {min(figures):.2f} to {max(figures):.2f}")


if __name__ == "__main__":
    typer.run(main)
