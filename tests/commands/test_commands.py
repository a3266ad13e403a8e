import json
import subprocess
import sys

import pytest

from tests.support.live import ROOT, command, scenario


def test_init_writes_a_configuration_that_check_accepts_without_warnings(tmp_path):
    assert command("init", cwd=tmp_path).returncode == 0
    checked = command("check", tmp_path / "gateway.toml")
    assert checked.returncode == 0
    assert "10 Mbit/s" in checked.stdout
    assert "warning" not in checked.stdout


def test_init_leaves_an_existing_file_alone(tmp_path):
    (tmp_path / "gateway.toml").write_text("mine")
    assert command("init", cwd=tmp_path).returncode == 1
    assert (tmp_path / "gateway.toml").read_text() == "mine"


@pytest.mark.parametrize("name", ["check", "run", "loadgen"])
def test_a_bad_configuration_exits_2_and_names_the_key(site, name):
    result = site({"dedline_ms": 5}).command(name)
    assert result.returncode == 2
    assert "site.toml" in result.stderr
    assert "did you mean deadline_ms" in result.stderr


def test_check_warns_when_one_packet_outlasts_a_deadline(site):
    slow = site({"deadline_ms": 100, "budget": 0.01}, link={"source": "fixed", "rate_mbps": 8})
    assert "1,049 ms, longer than the 100 ms deadline" in slow.command("check").stdout


def test_check_refuses_a_policy_for_other_classes(site):
    result = site().command("check", "--policy", ROOT / "policies/paper.onnx")
    assert result.returncode == 1
    assert "['alarm', 'control', 'bulk'], not ['class0']" in result.stderr


def test_check_accepts_a_policy_for_another_deadline_as_out_of_date(site):
    keys = scenario("paper")
    keys["classes"][0]["deadline_ms"] = 15
    result = site(**keys).command("check")
    assert result.returncode == 0
    assert "out of date: it was trained for alarm deadline_ms 10.0, not 15.0" in result.stdout


def test_the_demo_accounts_for_every_packet():
    result = command("demo", "--seconds", "1", "--json")
    assert result.returncode == 0, result.stderr
    summary = json.loads(result.stdout)
    classes = summary["classes"]
    assert [each["name"] for each in classes] == ["alarm", "control", "bulk"]
    assert all(c["received"] == c["sent"] + c["dropped"] + c["queued"] for c in classes)
    assert summary["produced"] == sum(each["received"] for each in classes) > 30_000
    assert summary["consumed"] == sum(each["sent"] for each in classes) > 0


def test_loadgen_offers_the_configured_traffic(site):
    traffic = {"model": "periodic", "rate_pps": 1_000, "packet_bytes": 64}
    gateway = site({"traffic": traffic}, {"traffic": traffic, "framing": "batch"}, {}).start()
    result = gateway.command("loadgen", "--seconds", "0.5", "--consume")
    assert result.returncode == 0, result.stderr
    scrape = gateway.await_metric("packets_received_total", 1_000)
    assert [scrape("received_bytes_total", f"class{k}") for k in range(3)] == [32_000, 32_000, 0]
    assert scrape("packets_sent_total") > 0


def test_the_daemon_imports_nothing_that_only_training_needs():
    code = (
        "import sys, gateway.daemon.service, gateway.demo.paper, gateway.policy.actor;"
        "print(sorted({'torch', 'onnx', 'training', 'gymnasium'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
