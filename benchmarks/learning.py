"""Default `train` on each site, timed, then scored beside the best rule with the guard off.

python -m benchmarks.learning [CONFIG]... [--seeds N]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from gateway import load_config
from gateway.policy.loading import load_policy
from training.evaluation.scoring import score
from training.evaluation.trial import Trial
from training.simulation.inputs import has_traces, simulated

SITES = sorted(Path(__file__).with_name("sites").glob("*.toml"))
FRESH = Trial(2_000, 200, seed=20_270_102)


def measure(file, seed):
    with tempfile.TemporaryDirectory() as folder:
        output, started = Path(folder, "policy.onnx"), time.monotonic()
        command = [Path(sys.executable).with_name("csac-train"), "train", file, "-o", output]
        done = subprocess.run([*command, "--seed", str(seed)], capture_output=True, text=True)
        line = f"{file.stem}, seed {seed}: {time.monotonic() - started:.0f} s"
        if done.returncode:
            return f"{line}, FAILED\n{done.stdout[-600:]}{done.stderr[-300:]}"
        config = simulated(load_config(file), guard=False)
        actor = load_policy(config, str(output))
    scores = actor.metadata.scores
    rules = [(each["loss"], name) for name, each in scores["rules"].items() if each["passed"]]
    best = "{1} {0:.3f}".format(*min(rules)) if rules else "none"
    line += f", by {scores['method']}; long runs: loss {scores['loss']:.3f}, best rule {best}"
    if not has_traces(config):
        fresh = score(config, actor, FRESH)
        rates = [f"{c.violation_rate:.3%}" for c in fresh.classes if c.budget is not None]
        missed = [f"{c.missed_fraction:.3%}" for c in fresh.classes if c.max_missed is not None]
        line += f"; episodes: loss {fresh.loss:.3f}, violations {', '.join(rates) or '-'}"
        line += f", missed {', '.join(missed) or '-'}"
    return line


def main(files: Annotated[list[Path] | None, typer.Argument()] = None, seeds: int = 1):
    for file in files or SITES:
        for seed in range(seeds):
            print(measure(file, seed), flush=True)


if __name__ == "__main__":
    typer.run(main)
