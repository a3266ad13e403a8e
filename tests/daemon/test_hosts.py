"""Commands on a host that is in a bad way: a full disk, a wrong clock, a broken install."""

import resource
import sys
from contextlib import contextmanager

import pytest

from gateway.traces.recording import read_recording
from tests.support import policies
from tests.support.live import wait_for


def after(statements):
    """A command line for the gateway that first runs `statements`."""
    return sys.executable, "-c", f"{statements}\nimport runpy; runpy.run_module('gateway')"


@contextmanager
def full_disk(gateway):
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    yield
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))


def test_a_full_disk_lets_a_rule_in_and_it_is_saved_once_there_is_room(site):
    gateway = site().start()
    gateway.swap(policies.build(gateway.config))
    with full_disk(gateway):
        for arguments, rule in (["rollback"], "strict"), (["swap", "edf"], "edf"):
            result = gateway.command(*arguments)
            assert (result.returncode, gateway.policy) == (0, rule)
            assert "will not survive a restart" in result.stdout
        assert "NOT SAVED" in gateway.command("status").stdout
    wait_for(lambda: gateway.status()["policy"]["unsaved"] is None, "the choice to be saved")
    policy = gateway.restart().status()["policy"]
    assert (policy["name"], policy["previous"]) == ("edf", "strict")


def test_a_file_that_was_configured_on_a_full_disk_is_kept_for_rollback(site):
    gateway = site().start()
    (gateway.folder / "live.onnx").write_bytes(policies.build(gateway.config))
    with full_disk(gateway):
        gateway.keys["policy"] = "live.onnx"
        assert gateway.reload()["policy"]["name"] == "live"
        gateway.swap(None, "edf")
    wait_for(lambda: gateway.status()["policy"]["unsaved"] is None, "the choice to be saved")
    assert gateway.restart().policy == "edf"
    assert gateway.command("rollback").stdout == "Policy live is in service.\n"


@pytest.mark.parametrize("seconds", [5, 7_000_000_000], ids=["1970", "2191"])
def test_record_works_whatever_the_date(site, seconds):
    gateway = site().start(after(f"import time; time.time = lambda: {seconds}.0"))
    content = policies.build(gateway.config)
    gateway.swap(content)
    gateway.await_metric("slots_total", 3)
    result = gateway.command("record", "-o", gateway.folder / "a.npz")
    assert result.returncode == 0, result.stderr
    assert read_recording(gateway.folder / "a.npz").policy.content == content


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("open('')", "FileNotFoundError"),
        ("{'seconds': object()}", "TypeError"),
    ],
    ids=["bug", "system error", "bad reply"],
)
def test_a_bug_in_a_command_is_named_and_logged(site, body, named):
    bug = f"from gateway.daemon.assembly import Daemon; Daemon.record = lambda *_, **__: {body}"
    gateway = site().start(after(bug))
    result = gateway.command("record", "-o", gateway.folder / "a.npz")
    assert result.returncode == 1
    assert f"record failed inside the gateway, with {named}" in result.stderr
    wait_for(lambda: "Traceback" in gateway.log and named in gateway.log, "the log")
    assert gateway.status()["state"] == "running"


def test_rules_run_without_onnxruntime(site):
    gateway = site().start(after("import sys; sys.modules['onnxruntime'] = None"))
    assert gateway.swap(None, "edf")["policy"]["name"] == "edf"
    assert "onnxruntime will not load" in gateway.command("swap", "paper").stderr
