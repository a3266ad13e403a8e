"""`csac-gateway compile`, and starts with and without it, in a private copy of the package."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest

from gateway import Consumer, Producer
from gateway.system import jit
from tests.support.far_end import FarEnd, uplink
from tests.support.live import GATEWAY, PATIENCE_SECONDS, ROOT, command, wait_for

ALARM = {"name": "alarm", "deadline_ms": 1_000, "max_missed": 0.01, "store": "disk"}
ACKNOWLEDGED = {"name": "sure", "framing": "acknowledged", "when_full": "block"}
BURSTS = {"model": "mmpp", "normal_pps": 50, "burst_pps": 99, "packet_bytes": 9}
BURSTS |= {"mean_normal_ms": 100, "mean_burst_ms": 100}
EMBEDDED = (
    "import sys, gateway; gateway.Scheduler(gateway.load_config(sys.argv[1])).start_slot(0, 1)"
)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """An install whose cache holds only what `compile` asked for.

    It starts from the kernels that other tests have left, only to save time.
    """
    folder = tmp_path_factory.mktemp("compiled")
    source, leave_out = ROOT / "gateway", shutil.ignore_patterns("__pycache__", "*.tmp.*")
    shutil.copytree(source, folder / "gateway", ignore=leave_out)
    for package in source.rglob("__init__.py"):
        name = f"{package.parent.name}-{jit._digest(package.parent)}"
        if (cache := source / "__pycache__/checked-kernels" / name).is_dir():
            shutil.copytree(cache, folder / cache.relative_to(ROOT), ignore=leave_out)
    for file in folder.rglob("*.nb?"):
        file.chmod(0o600)
    environment = os.environ | {"PYTHONPATH": str(folder), "NUMBA_DEBUG_CACHE": "1"}
    environment.pop("NUMBA_CACHE_DIR", None)
    output = subprocess.check_output([GATEWAY, "compile"], env=environment, text=True, umask=0o077)
    used = re.findall(r"\[cache\] data \w+ for '(.*)'", output)
    for file in folder.rglob("*.nbc"):
        if file.name not in used:
            file.unlink()
    return folder


@pytest.fixture
def install(compiled, tmp_path, monkeypatch):
    """Every process uses it as a unit would: whatever one compiles goes to a cache of its own."""
    folder = shutil.copytree(compiled, tmp_path / "install")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "own"))
    monkeypatch.chdir(tmp_path)
    return folder


def forget_a_kernel(install):
    (file,) = install.rglob("packets._gather-*.nbc")
    file.unlink()


def test_every_user_may_read_the_cache(compiled):
    paths = [compiled / "gateway/__pycache__", *compiled.glob("gateway/__pycache__/*kernels/**/*")]
    assert len(paths) > 50
    assert [path for path in paths if not path.stat().st_mode & 0o004] == []


@pytest.mark.parametrize("is_far", [False, True], ids=["near", "far"])
def test_nothing_is_compiled_afterwards(install, site, tmp_path, is_far):
    keys = (
        {"uplink": uplink("quic"), "link": {"source": "measured", "max_mbps": 9}} if is_far else {}
    )
    classes = ALARM, ACKNOWLEDGED, {"framing": "batch"}
    gateway = site(*(each | {"traffic": BURSTS} for each in classes), drain_ms=0, **keys).start()
    sure = gateway.keys["classes"][1]
    gateway.producer().send_multipart([b"from", b"disk"])
    gateway.await_metric("disk_written_bytes_total", 1, "alarm")
    gateway.restart()
    services = [gateway, FarEnd(gateway)] if is_far else [gateway]
    assert gateway.consumer().recv_multipart() == [b"from", b"disk"]
    with Producer(sure["ingress"], framing="acknowledged") as producer:
        producer.send(b"sure")
        with Consumer(sure["egress"], framing="acknowledged") as consumer:
            assert consumer.receive(PATIENCE_SECONDS) == b"sure"
    assert gateway.command("loadgen", "--seconds", "0.2").returncode == 0
    assert gateway.stop() == 0
    subprocess.run([sys.executable, "-c", EMBEDDED, gateway.file], check=True)
    assert [file.name for file in (tmp_path / "own").rglob("*.nbc")] == []
    assert not any("compiling" in each.log for each in services)


def test_it_says_what_it_did_and_where(install, tmp_path):
    said = command("compile").stdout
    assert said.startswith("Nothing to compile")
    assert said.endswith(f"in {install}/gateway/__pycache__/checked-kernels.\n")
    forget_a_kernel(install)
    said = command("compile").stdout
    assert said.startswith("Compiled 1 kernel,")
    assert f"{tmp_path}/own/checked-kernels" in said
    assert "warning: " in said


def test_it_fails_if_the_cache_cannot_be_written(install, tmp_path):
    forget_a_kernel(install)
    (tmp_path / "own").touch()  # unlike a folder's permissions, this stops root too
    result = command("compile")
    assert (result.returncode, result.stdout) == (1, "")
    assert f"cannot write to {tmp_path}/own/checked-kernels" in result.stderr


@pytest.mark.parametrize("service", ["run", "receive"])
def test_a_cold_start_says_so_and_asks_systemd_for_time(install, site, monkeypatch, service):
    forget_a_kernel(install)
    gateway = site(uplink=uplink())
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(gateway.folder / "notify"))
        systemd.settimeout(PATIENCE_SECONDS)
        monkeypatch.setenv("NOTIFY_SOCKET", address)
        started = gateway.start() if service == "run" else FarEnd(gateway)
        assert systemd.recv(99) == b"EXTEND_TIMEOUT_USEC=300000000"
        wait_for(lambda: systemd.recv(99) == b"READY=1")
    wait_for(lambda: "ready" in started.log)
    assert started.log.count("compiling") == 1
