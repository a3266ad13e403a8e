import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import gateway.config
from gateway.config import load_config
from gateway.config.rules import RULES
from gateway.policy.loading import load_policy
from gateway.policy.names import SHIPPED

PAPER = SHIPPED / "paper.toml"
EXTRA = ["torch", "onnx", "gymnasium"]


def run_without(modules, *arguments):
    """Runs `csac-train` in a process to which these modules seem not to be installed."""
    hide = f"import sys; sys.modules.update(dict.fromkeys({modules}))"
    code = f"{hide}; from training.commands import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=SHIPPED.parent, timeout=300)


def test_train_writes_the_policy_that_the_site_names_and_evaluate_runs_it(
    run, write_site, tmp_path
):
    file, output = write_site(), tmp_path / "mine.onnx"
    file.write_text(f'policy = "mine.onnx"\n{file.read_text()}')
    status, out, err = run("train", file, "-o", output, "--seed", 5)
    assert status == 0
    assert all(f"\n{name} " in out for name in ("mine", *RULES))
    assert "100%" in err
    curves = tmp_path / "mine.curves.csv"
    assert sorted(tmp_path.iterdir()) == [curves, output, file]
    rows = list(csv.DictReader(curves.open()))
    assert [row["step"] for row in rows][:3] == ["4", "8", "12"]
    for key in "reward_value", "cost_value:c0", "reward_critic_loss", "cost_critic_loss":
        assert len({float(row[key]) for row in rows}) == 3
    assert load_policy(load_config(file), str(output)).metadata.scores["seed"] == 5
    assert b"training/" not in output.read_bytes()
    assert str(tmp_path).encode() not in output.read_bytes()

    out = run("evaluate", file, "--episodes", 2, "--json")[1]
    assert [each["name"] for each in json.loads(out)["policies"]] == ["mine", *RULES]


def test_the_site_that_init_writes_trains(run, write_site, tmp_path):
    quick = write_site().read_text().split("[training]")[1].split("[[")[0]
    template = (Path(gateway.config.__file__).parent / "template.toml").read_text()
    (file := tmp_path / "site.toml").write_text(f"{template}\n[training]{quick}")
    status, out, _ = run("train", file, "-o", tmp_path / "mine.onnx")
    assert (status, "The policy passes" in out) == (0, True)
    assert "multiplier:alarm" in (tmp_path / "mine.curves.csv").read_text()


def test_a_policy_that_fails_leaves_the_output_alone(run, write_site, tmp_path):
    """Either class alone fits the link, but not both."""
    each = 'deadline_ms = 10\nbudget = 0.01\ntraffic = { model = "periodic", rate_pps = 1_000 }'
    output = tmp_path / "policy.onnx"
    output.write_text("the one in service")
    file = write_site(each, each, link='source = "fixed", rate_pps = 1_500')
    status, out, err = run("train", file, "-o", output)
    assert (status, output.read_text()) == (1, "the one in service")
    assert "The policy fails" in out
    assert "No rule passes" in out
    assert "was not written" in err


def test_a_hopeless_budget_is_refused_before_training_with_the_rate_to_be_had(
    run, write_site, tmp_path
):
    file = write_site("deadline_ms = 2\nbudget = 0.01", "", steps=10**8)
    status, _, err = run("train", file, "-o", tmp_path / "policy.onnx")
    assert status == 1
    assert (
        "c0 cannot keep its budget of 1.00%: even served first, its violation rate is 100.00%"
        in err
    )


def test_train_says_how_to_put_an_unbeaten_rule_in_service(run, write_site, tmp_path):
    file = write_site(link='source = "fixed", rate_pps = 50_000').rename(tmp_path / "my site.toml")
    status, out, _ = run("train", file, "-o", tmp_path / "policy.onnx")
    assert (status, out.splitlines()[0]) == (0, "Nothing beats the rule strict.")
    assert f"`csac-gateway swap '{file}' strict`" in out.splitlines()[-1]


def test_plot_draws_names_as_text(run, write_site, tmp_path):
    file = write_site()
    file.write_text(file.read_text().replace('"c0"', '"$x^$"'))
    assert run("evaluate", file, "--episodes", 3, "--plot", tmp_path / "plot.svg")[0] == 0
    assert "largest burst of $x^$" in (tmp_path / "plot.svg").read_text()
    assert run("evaluate", file, "--plot", tmp_path / "plot.txt")[0] == 2


@pytest.mark.parametrize("output", ["absent/policy.onnx", ".", "site.toml"])
def test_an_unusable_output_is_refused_before_training(run, write_site, tmp_path, output):
    file = write_site()
    before = file.read_bytes()
    status, _, err = run("train", file, "-o", tmp_path / output)
    assert status == 2
    assert err.startswith("error: cannot write")
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gama": 0.5}, "training.gama: unknown key; did you mean gamma?"),
        ({"gamma": 1}, "training.gamma: should be less than 1"),
        ({"features": '["age", "age"]'}, "training.features: name each feature once"),
        ({"link": 'source = "measured", max_mbps = 5'}, "training.link: a measured link"),
    ],
)
def test_bad_settings_are_named(run, write_site, tmp_path, keys, message):
    status, _, err = run("train", write_site(**keys), "-o", tmp_path / "policy.onnx")
    assert status == 2
    assert message in err


def test_a_measured_link_is_simulated_by_its_stand_in(run, write_site):
    file = write_site(link='source = "measured", max_mbps = 50')
    stand_in = '[training]\nlink = { source = "fixed", rate_mbps = 0.16 }'  # a packet a slot
    file.write_text(file.read_text().replace("[training]", stand_in))
    out = run("evaluate", file, "--policy", "strict", "--episodes", 1, "--json")[1]
    assert sum(each["sent"] for each in json.loads(out)["policies"][0]["classes"]) == 199


def test_evaluate_reports_in_the_order_asked_without_the_extra():
    policies = ["--policy=edf", "--policy=paper", "--policy=static"]
    done = run_without(EXTRA, "evaluate", PAPER, *policies, "--episodes=3", "--json")
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)["policies"]
    assert [each["name"] for each in results] == ["edf", "paper", "static"]
    for result in results:
        assert result["loss"] == pytest.approx(
            sum(each["dropped_per_slot"] for each in result["classes"])
        )
        assert set(result["classes"][0]) >= {
            *("name", "received", "sent", "dropped", "queued", "violation_rate"),
            *("missed_fraction", "mean_delay_ms", "sent_per_slot", "dropped_per_slot"),
            *("p99_delay_ms", "peak_backlog"),
        }


def test_no_guard_leaves_a_rule_to_itself(run):
    def alarm_violations(*flags):
        out = run("evaluate", PAPER, "--policy=dynamic", "--episodes=50", "--json", *flags)[1]
        return json.loads(out)["policies"][0]["classes"][0]["violation_rate"]

    assert alarm_violations() < 0.02 < 0.2 < alarm_violations("--no-guard")


@pytest.mark.parametrize(
    ("argument", "expected", "message"),
    [("--policy=edg", 1, "did you mean edf?"), ("--episodes=0", 2, "--episodes")],
)
def test_evaluate_refuses(run, argument, expected, message):
    status, out, err = run("evaluate", PAPER, argument)
    assert (status, out) == (expected, "")
    assert message in err


def test_train_without_the_extra_names_the_command_that_adds_it(tmp_path):
    done = run_without(EXTRA, "train", PAPER, "-o", tmp_path / "policy.onnx")
    assert done.returncode == 1
    assert 'pip install ".[train]"' in done.stderr
    assert "https://download.pytorch.org/whl/cpu" in done.stderr


def test_help_loads_nothing_slow():
    done = run_without([*EXTRA, "numpy", "gateway.config.schema"], "train", "--help")
    assert "--seed" in done.stdout
