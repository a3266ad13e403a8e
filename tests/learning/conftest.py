import sys
from pathlib import Path

import pytest

from gateway.config import load_config
from training.commands import main

SCENARIOS = Path(__file__).parents[2] / "scenarios"

QUICK = {
    "steps": 12,
    "warmup_steps": 10,
    "environments": 16,
    "episode_slots": 15,
    "batch_size": 32,
    "checkpoints": 3,
    "trim_rounds": 2,
    "trial_runs": 8,
    "trial_slots": 200,
}


@pytest.fixture
def scenario():
    return lambda name: load_config(SCENARIOS / f"{name}.toml")


@pytest.fixture
def write_site(tmp_path):
    """Writes a congested site that trains in a moment. Each class is given as lines of TOML."""

    def write(*classes, link='source = "uniform", min_pps = 1_000, max_pps = 3_000', **training):
        classes = classes or ("deadline_ms = 20\nbudget = 0.1", "")
        lines = ["send_early = false", f"link = {{ {link} }}", "[training]"]
        lines += [f"{key} = {value}" for key, value in (QUICK | training).items()]
        lines += ['[uplink]\nendpoint = "ipc:///uplink"'] * ("measured" in link)
        for index, extra in enumerate(classes):
            defaults = {
                "buffer_packets": "30",
                "when_full": '"drop_newest"',
                "traffic": f'{{ model = "poisson", rate_pps = {2_000 / len(classes)} }}',
            }
            lines += ["[[classes]]", f'name = "c{index}"', extra]
            lines += [f'ingress = "ipc:///in{index}"', f'egress = "ipc:///out{index}"']
            lines += [f"{key} = {value}" for key, value in defaults.items() if key not in extra]
        file = tmp_path / "site.toml"
        file.write_text("\n".join(lines))
        return file

    return write


@pytest.fixture
def run(monkeypatch, capsys):
    """Runs `csac-train` in this process. Returns its exit status, output and errors."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["csac-train", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call
