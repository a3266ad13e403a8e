"""The systemd, Compose and Kubernetes files, and the daemon's side of what they rely on."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from gateway import load_config
from gateway.config.locations import SERVICE_CONFIG, state_dir
from gateway.core.records import MAX_CLASSES
from gateway.policy.loading import load_policy
from gateway.uplink.carriers.lobby import MAX_WAITING
from gateway.uplink.receiver.sites import MAX_SITES
from tests.support import policies
from tests.support.live import GATEWAY, ROOT, command, wait_for

DEPLOY = ROOT / "deploy"


@pytest.mark.parametrize("unit", sorted((DEPLOY / "systemd").iterdir()), ids=lambda file: file.name)
def test_systemd_accepts_the_unit(unit, tool, tmp_path):
    for each in unit.parent.iterdir():
        here = each.read_text().replace("/opt/csac-gateway/bin", str(Path(GATEWAY).parent))
        (tmp_path / each.name).write_text(here)
    verify = [tool("systemd-analyze"), "verify", "--recursive-errors=no", tmp_path / unit.name]
    result = subprocess.run(verify, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_full_receiver_has_enough_open_files():
    """Over TCP, a site has a connection for each class, and one more."""
    needed = MAX_SITES * (MAX_CLASSES + 1) + MAX_WAITING
    unit = (DEPLOY / "systemd/csac-receiver.service").read_text()
    compose = yaml.safe_load((DEPLOY / "container/compose.yaml").read_text())
    assert int(re.search(r"^LimitNOFILE=(\d+)$", unit, re.MULTILINE)[1]) > 3 * needed
    assert compose["x-edge"]["ulimits"]["nofile"] > 3 * needed  # consumers may take two thirds


def test_the_slot_loop_tells_systemd_and_feeds_its_watchdog(site):
    gateway = site()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(gateway.folder / "notify"))
        systemd.settimeout(60)
        gateway.start(env=os.environ | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "400000"})
        while (message := systemd.recv(99)).startswith(b"EXTEND_TIMEOUT_USEC="):
            pass  # the kernel cache was cold
        assert message == b"READY=1"
        assert [systemd.recv(99) for _ in range(2)] == [b"WATCHDOG=1", b"WATCHDOG=1"]
        gateway.process.send_signal(signal.SIGTERM)
        assert wait_for(lambda: systemd.recv(99).startswith(b"STOPPING=1"))


def test_root_and_the_service_look_in_the_same_place(monkeypatch):
    unit = (DEPLOY / "systemd/csac-gateway.service").read_text()
    assert f"run {SERVICE_CONFIG}\n" in unit
    assert "StateDirectory=csac-gateway\n" in unit
    for home in "/root", "/nonexistent":
        monkeypatch.setenv("HOME", home)
        assert state_dir(SERVICE_CONFIG, None) == Path("/var/lib/csac-gateway/gateway")
    assert str(SERVICE_CONFIG) in "".join(command("status", "--help").stdout.split())


def test_compose_is_valid_and_publishes_only_on_loopback():
    file = DEPLOY / "container/compose.yaml"
    checker = [sys.executable, "-m", "check_jsonschema", "--builtin-schema", "vendor.compose-spec"]
    subprocess.run([*checker, file], check=True)
    services = yaml.safe_load(file.read_text())["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports
    assert all(port.startswith("127.0.0.1:") for port in ports)
    mounts = [each.split(":")[0] for service in services for each in service["volumes"]]
    assert all((file.parent / each).exists() for each in mounts if each.startswith("."))


def test_queues_outlast_the_process_and_there_is_time_to_save_them():
    folder = str(state_dir(SERVICE_CONFIG, None).parent)
    unit = (DEPLOY / "systemd/csac-gateway.service").read_text()
    compose = yaml.safe_load((DEPLOY / "container/compose.yaml").read_text())["services"]["gateway"]
    pod = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())["spec"]["template"]
    pod = pod["spec"]
    assert f"state:{folder}" in compose["volumes"]
    assert "hostPath" in next(each for each in pod["volumes"] if each["name"] == "state")
    for container in *pod["initContainers"], *pod["containers"]:
        assert {"name": "state", "mountPath": folder} in container["volumeMounts"]
    assert "\nTimeoutStopSec=120\n" in unit
    assert (compose["stop_grace_period"], pod["terminationGracePeriodSeconds"]) == ("120s", 120)


def test_the_sample_site_fits_the_policy_that_is_mounted_for_it(tmp_path):
    shutil.copy(DEPLOY / "container/gateway.toml", tmp_path)
    shutil.copy(ROOT / "policies/paper.onnx", tmp_path / "policy.onnx")
    assert load_policy(load_config(tmp_path / "gateway.toml")).name == "policy"


@pytest.mark.parametrize("file", sorted((DEPLOY / "kubernetes").iterdir()), ids=lambda f: f.name)
def test_kubernetes_manifests_are_valid(file):
    for manifest in yaml.safe_load_all(file.read_text()):
        assert kubernetes_validate.validate(manifest, "1.33", strict=True)


def test_a_pod_on_the_nodes_network_can_look_up_services():
    pod = yaml.safe_load((DEPLOY / "kubernetes/daemonset.yaml").read_text())["spec"]["template"]
    assert pod["spec"]["hostNetwork"]
    assert pod["spec"]["dnsPolicy"] == "ClusterFirstWithHostNet"


def test_our_images_are_tagged_with_this_version():
    """With no tag, Kubernetes pulls `latest` at every start, and ignores an image on the node."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for file in DEPLOY / "container/compose.yaml", *(DEPLOY / "kubernetes").iterdir():
        tags = re.findall(r"image: csac-[a-z-]+(\S*)", file.read_text())
        assert set(tags) == {f":{version}"}, file.name


def test_grafana_is_given_every_dashboard():
    file = DEPLOY / "container/compose.yaml"
    mounts = yaml.safe_load(file.read_text())["services"]["grafana"]["volumes"]
    sources = {each.split(":")[1]: file.parent / each.split(":")[0] for each in mounts}
    (provider,) = (DEPLOY / "grafana/provisioning/dashboards").iterdir()
    served = sources[yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]]
    assert set(served.resolve().rglob("*.json")) == set((DEPLOY / "grafana").rglob("*.json"))


def test_a_changed_configmap_is_hot_swapped(site):
    """The kubelet writes a new folder, then renames one symlink over another."""
    gateway = site(policy="policy.onnx")
    folder = gateway.folder

    def publish(window):
        (folder / f"..{window}").mkdir()
        (folder / f"..{window}/policy.onnx").write_bytes(
            policies.build(gateway.config, window=window)
        )
        (folder / "..data_tmp").symlink_to(f"..{window}")
        (folder / "..data_tmp").replace(folder / "..data")

    publish(1)
    (folder / "policy.onnx").symlink_to("..data/policy.onnx")
    first = gateway.start().status()["policy"]["digest"]
    publish(2)
    shutil.rmtree(folder / "..1")
    gateway.await_metric("policy_swaps_total", 1)
    assert gateway.status()["policy"]["digest"] not in (first, None)
