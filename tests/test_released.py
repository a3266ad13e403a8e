"""What a released version stored still opens, as `released/README.md` says."""

import shutil
import tomllib
from pathlib import Path

from gateway import load_config
from training.evaluation.scoring import contenders, score
from training.evaluation.steady import asked_for
from training.simulation.inputs import replaying

RELEASED = Path(__file__).with_name("released")


def test_the_saved_policy_starts_and_rolls_back(site):
    gateway = site()
    shutil.copytree(RELEASED, gateway.folder, dirs_exist_ok=True)
    written = gateway.file.read_text()
    assert "metrics" not in tomllib.loads(written)  # so the test has to give it a free port
    gateway.file.write_text(f'metrics = "{gateway.keys["metrics"]}"\n{written}')
    policy = gateway.start(cwd=gateway.folder).status()["policy"]
    assert (policy["name"], policy["failure"]) == ("policy-format-1", None)
    assert gateway.command("rollback").stdout == "Policy edf is in service.\n"


def test_the_recording_replays_packet_for_packet():
    file = RELEASED / "recording.npz"
    config = replaying(load_config(RELEASED / "site.toml"), file)
    replay = score(config, contenders(config, [], file)[0], asked_for(config, None, None, 0))
    received = {each.name: each.received for each in replay.classes}
    assert received == {"alarm": 45_245, "control": 180_151, "bulk": 239_071}
