"""The daemon talks only to what its configuration names."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.live import ROOT, scenario


def bare_environment(home):
    """Without anything that would switch onnxruntime's telemetry off for us."""
    hidden = ("CI", "ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME")
    return {key: value for key, value in os.environ.items() if key not in hidden} | {
        "HOME": str(home)
    }


def internet_sockets(pid):
    """(protocol, local port, remote port) of each one that a process has open."""
    inodes = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        inodes.add(os.path.realpath(link).rpartition("socket:[")[2].rstrip("]"))
    found = set()
    for table in Path("/proc/net").glob("[tu][cd]p*"):
        for row in map(str.split, table.read_text().splitlines()[1:]):
            if row[9] in inodes:
                found.add((table.name, *(int(each.split(":")[1], 16) for each in row[1:3])))
    return found


def test_a_daemon_with_a_learned_policy_opens_only_its_metrics_port(site, tmp_path):
    gateway = site(**scenario("paper")).start(env=bare_environment(tmp_path))
    gateway.producer().send(b"")
    while not gateway.status()["classes"][0]["active_slots"]:
        pass
    port = int(gateway.keys["metrics"].split(":")[1])
    assert internet_sockets(gateway.process.pid) == {("tcp", port, 0)}
    assert gateway.scrape()("inference_seconds_count") > 0
    assert gateway.stop() == 0
    assert not list(tmp_path.rglob("Microsoft"))


@pytest.mark.parametrize(
    "arguments",
    [
        ["csac-gateway", "check", "scenarios/paper.toml"],
        ["csac-train", "evaluate", "scenarios/paper.toml", "--policy", "paper", "--episodes", "2"],
    ],
)
def test_other_commands_send_no_telemetry(arguments, tmp_path):
    program = Path(sys.executable).with_name(arguments[0])
    subprocess.run([program, *arguments[1:]], cwd=ROOT, env=bare_environment(tmp_path), check=True)
    assert not list(tmp_path.rglob("Microsoft"))


def test_one_module_imports_onnxruntime():
    sources = [*(ROOT / "gateway").rglob("*.py"), *(ROOT / "training").rglob("*.py")]
    statements = "import onnxruntime", "from onnxruntime"
    importers = [file for file in sources if any(map(file.read_text().__contains__, statements))]
    assert importers == [ROOT / "gateway/policy/actor.py"]
