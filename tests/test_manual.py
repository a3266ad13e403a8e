"""The manual's examples, run as they are written. Only their ports are changed."""

import re
import subprocess
import sys
import tomllib

import pytest

from gateway.config import ClassConfig, Config
from gateway.config.host import Uplink
from tests.support.live import GATEWAY, ROOT, command, free_port, wait_for
from training.settings import Settings, read_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def python(code, folder):
    run = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, timeout=200)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode()


def test_the_embedded_scheduler_prints_what_the_page_says(tmp_path, monkeypatch, capsys):
    (tmp_path / "site.toml").write_text(blocks("configuration.md", "toml")[0])
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks("embedding.md", "python")[0], names)
    assert capsys.readouterr().out == blocks("embedding.md", "text")[0]
    reports = names["scheduler"].report()
    assert [len(queue) for queue in names["queues"]] == [each.queued for each in reports]
    assert len(names["wire"]) == sum(each.sent for each in reports)


def test_the_clients_in_python_and_c_reach_a_gateway(site, tool):
    ports = {str(port): str(free_port()) for port in (5560, 5570, 5561, 5571)}

    def here(text):
        return re.sub("|".join(ports), lambda found: ports[found[0]], text)

    gateway = site(
        {"ingress": here("tcp://127.0.0.1:5560"), "egress": here("tcp://127.0.0.1:5570")},
        {
            "ingress": here("tcp://127.0.0.1:5561"),
            "egress": here("tcp://127.0.0.1:5571"),
            "framing": "batch",
        },
    ).start()
    examples = blocks("wire.md", "python")[:2]
    plain, batched = (python(here(code), gateway.folder) for code in examples)
    assert (plain, batched) == ("b'pump 4 has stopped'\n", "b'reading 0'\n")

    (gateway.folder / "producer.c").write_text(here(blocks("wire.md", "c")[0]))
    tool("cc")
    if subprocess.run([tool("pkg-config"), "--exists", "libzmq"]).returncode:
        tool("libzmq3-dev")
    consumer = gateway.consumer()
    subprocess.run(blocks("wire.md", "sh")[0], shell=True, cwd=gateway.folder, check=True)
    assert consumer.recv() == b"valve 2 is stuck"


def test_the_acknowledged_clients_reach_the_class_that_loses_nothing(site):
    ingress, egress = (f"tcp://127.0.0.1:{free_port()}" for _ in range(2))
    (keys,) = tomllib.loads(blocks("storage.md", "toml")[0])["classes"]
    gateway = site(keys | {"ingress": ingress, "egress": egress}).start()
    ours, bare = (
        code.replace("tcp://127.0.0.1:5562", ingress).replace("tcp://127.0.0.1:5572", egress)
        for code in blocks("wire.md", "python")[2:]
    )
    assert python(ours, gateway.folder) == "2 safe, 0 dropped\nb'door open'\nb'door shut'\n"
    gateway.await_metric("uplink_packets_acknowledged_total", 2)
    assert python(bare, gateway.folder) == "b'fire' (1, 0)\n"
    gateway.await_metric("uplink_packets_acknowledged_total", 3)


def test_the_two_ends_of_an_uplink_find_each_other(site):
    gateway = site(
        {"ingress": f"tcp://127.0.0.1:{free_port()}", "egress": f"tcp://127.0.0.1:{free_port()}"}
    )
    (keys,), folder, port = gateway.keys["classes"], gateway.folder, str(free_port())
    keygen = blocks("uplinks.md", "sh")[0].replace("csac-gateway", GATEWAY)
    subprocess.run(keygen, shell=True, cwd=folder, check=True)
    edge, far = (each.replace("5590", port) for each in blocks("uplinks.md", "toml")[:2])
    own = f'state_dir = "state"\nmetrics = "{gateway.keys["metrics"]}"\n'
    gateway.file.write_text(own + edge.replace("tcp://127.0.0.1:5560", keys["ingress"]))
    far = far.replace("[uplink]", f'[uplink]\nmetrics = "127.0.0.1:{free_port()}"')
    (folder / "far.toml").write_text(far.replace("tcp://127.0.0.1:5570", keys["egress"]))
    assert "sites: plant-1" in command("check", folder / "far.toml").stdout
    gateway.others.append(subprocess.Popen([GATEWAY, "receive", folder / "far.toml"]))
    consumer = gateway.start().consumer()
    gateway.producer().send(b"fire")
    assert wait_for(consumer.recv_multipart) == [b"plant-1", b"fire"]


@pytest.mark.parametrize("page", ["uplinks.md", "policies.md", "operating.md"])
def test_each_fragment_of_configuration_is_valid(page):
    for fragment in map(tomllib.loads, blocks(page, "toml")):
        if "classes" not in fragment:
            table = tomllib.loads(blocks("configuration.md", "toml")[0])
            (table["classes"][0] if "traffic" in fragment else table).update(fragment)
            assert read_settings(Config.model_validate(table))


def test_the_gymnasium_example_runs():
    assert python(blocks("method.md", "python")[0], ROOT) == "[0.]\n"


@pytest.mark.parametrize(
    ("model", "page"),
    [
        (Config, "configuration.md"),
        (ClassConfig, "configuration.md"),
        (Uplink, "uplinks.md"),
        (Settings, "method.md"),
    ],
)
def test_every_key_is_documented(model, page):
    text = (ROOT / "docs" / page).read_text()
    assert [key for key in model.model_fields if not re.search(rf"`\[*{key}\]*`", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
