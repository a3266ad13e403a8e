"""The package as users get it, in environments of its own. Run with `pytest -m install`."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.live import ROOT, scenario

pytestmark = [pytest.mark.install, pytest.mark.timeout(1_200)]

NOBODY = 65_534
# As the image has it.
ENVIRONMENT = {**os.environ, "NUMBA_BOUNDSCHECK": "0", "NUMBA_CPU_NAME": "generic"}


def run(folder, program, *arguments, check=True):
    command = [folder / "bin" / program, *arguments]
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert not (check and result.returncode), result.stderr
    return result


def committed(folder):
    """A repository of the tree as it is now, whether or not that has been committed."""
    git = [
        "git",
        f"--git-dir={folder}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test",
    ]
    subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    subprocess.run([*git, "add", "--all"], cwd=ROOT, check=True)
    subprocess.run([*git, "commit", "--quiet", "--message=Test"], cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module", params=["wheel", "git"])
def install(request, tmp_path_factory):
    """An environment with the edge install, and how to ask pip for the same with an extra."""
    folder = tmp_path_factory.mktemp(request.param)
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    if request.param == "wheel":
        run(folder, "pip", "wheel", "--no-deps", ROOT)
        source = next(folder.glob("*.whl")).as_uri()
    else:
        source = f"git+file://localhost{committed(tmp_path_factory.mktemp('repository'))}"
    run(folder, "pip", "install", f"csac-gateway @ {source}")
    yield folder, source
    shutil.rmtree(folder)  # which is 6 GB with torch


def test_the_demo_runs_without_torch_and_train_names_the_extra(install):
    folder, _ = install
    assert run(folder, "python", "-c", "import torch", check=False).returncode == 1
    summary = json.loads(run(folder, "csac-gateway", "demo", "--seconds", "1", "--json").stdout)
    assert summary["consumed"] > 30_000
    site = ROOT / "scenarios/paper.toml"
    assert "headroom" in run(folder, "csac-train", "evaluate", site, "--episodes", "2").stdout
    refused = run(folder, "csac-train", "train", site, "-o", "site.onnx", check=False)
    assert refused.returncode == 1
    assert 'pip install ".[train]"' in refused.stderr


def test_an_unprivileged_user_runs_it_from_a_read_only_install(install, site, tool):
    if os.geteuid():
        pytest.skip("only root can become another user")
    folder, _ = install
    run(folder, "csac-gateway", "compile")  # as the image does
    gateway = site(**scenario("paper"))
    os.chown(gateway.folder, NOBODY, NOBODY)
    # It may read, since the interpreter can be under root's home, but write only to its own folder.
    reading = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    become = [tool("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *reading]
    with (gateway.folder / "cache.log").open("w") as log:
        environment = ENVIRONMENT | {"HOME": "/nonexistent", "NUMBA_DEBUG_CACHE": "1"}
        gateway.start([*become, folder / "bin/csac-gateway"], env=environment, stdout=log)
    consumer = gateway.consumer()
    gateway.producer().send(b"alarm")
    assert consumer.recv() == b"alarm"
    assert gateway.command("swap", "edf").returncode == 0
    assert (gateway.folder / "state/choice.json").stat().st_uid == NOBODY
    assert gateway.stop() == 0
    assert "data loaded" in (gateway.folder / "cache.log").read_text()


def test_train_runs_with_the_extra(install):
    folder, source = install
    run(folder, "pip", "install", f"csac-gateway[train] @ {source}")
    run(folder, "csac-train", "train", ROOT / "scenarios/paper.toml", "-o", "site.onnx")
    run(folder, "csac-gateway", "check", ROOT / "scenarios/paper.toml", "--policy", "site.onnx")
