"""The rules and the dashboard, on a real Prometheus that scrapes a real gateway."""

import json
import re
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager
from functools import partial

import pytest
import yaml
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models import dashboard as models
from grafana_foundation_sdk.models.prometheus import Dataquery

from tests.support.brokers import await_ready
from tests.support.far_end import FarEnd, uplink
from tests.support.live import ROOT, free_port, scenario, wait_for

FOLDER = ROOT / "deploy/prometheus"
DASHBOARD, FLEET = (
    json.loads((ROOT / f"deploy/grafana/{name}.json").read_text())
    for name in ("dashboard", "fleet")
)
STATE = next(each for each in FLEET["panels"] if each["type"] == "table")["targets"][0]["expr"]
GROUPS = yaml.safe_load((FOLDER / "rules.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
ALERTS = [rule for rule in RULES if "alert" in rule]
VARIABLES = {"$node": "edge-1", "$class": "alarm|bulk", "$__rate_interval": "1m", "$__range": "5m"}
VARIABLES["$site"] = "edge"


@contextmanager
def prometheus(program, folder, *targets):
    """The shipped configuration, sped up and pointed at `targets`. Yields a way to query it."""
    config = yaml.safe_load((FOLDER / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
    rules = {"groups": [group | {"interval": "500ms"} for group in GROUPS]}
    (folder / "rules.yml").write_text(yaml.safe_dump(rules))
    config["scrape_configs"][0]["static_configs"][0]["targets"] = list(targets)
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def query(expression):
        for name, value in VARIABLES.items():
            expression = expression.replace(name, value)
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}"
        try:
            with direct.open(url) as reply:
                return [
                    each for each in json.load(reply)["data"]["result"] if each["value"][1] != "NaN"
                ]
        except urllib.error.URLError as error:  # it may not be up yet
            assert getattr(error, "code", 503) == 503, f"{expression}: {error.read()}"
            return None

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = subprocess.Popen([program, *flags, f"--web.listen-address={address}"], cwd=folder)
    try:
        yield query
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def everything(site, broker):
    """A gateway with a measured uplink, its receiver, and another with a reported link and MQTT."""
    keys = scenario("paper") | {"policy": "headroom", "uplink": uplink("quic")}
    gateway = site(**keys | {"link": {"source": "measured", "max_mbps": 100}})
    (stray := gateway.config.state_dir / "queues/gone.queue").mkdir(parents=True)
    (stray / "0000000001-5-5-50.q1").touch()  # its name says what it holds
    report = {"source": "reported", "endpoint": "ipc://rate", "min_pps": 40_000, "max_pps": 50_000}
    other = scenario("paper") | {"link": report}
    other["classes"][0] |= {"ingress": broker().url, "topics": ["#"]}
    return gateway, FarEnd(gateway.start()), site(**other).start()


def test_every_query_runs_against_a_live_gateway(everything, tool):
    gateway, far_end, learned = everything
    others = gateway.keys["uplink"]["metrics"], learned.keys["metrics"]
    with prometheus(tool("prometheus"), gateway.folder, gateway.keys["metrics"], *others) as query:
        gateway.spawn("loadgen", "--consume")
        learned.producer(1).send(b"waits, so that the policy has something to decide")
        wait_for(lambda: query("rate(csac_packets_sent_total[1m]) > 0"), "traffic")
        gateway.swap(None, "edf")
        gateway.producer().send(bytes(2 << 20))
        panels = DASHBOARD["panels"] + FLEET["panels"]
        targets = [target for panel in panels for target in panel["targets"]]
        for each in [*targets, *DASHBOARD["annotations"]["list"]]:
            found = wait_for(lambda each=each: query(each["expr"]), each["expr"])
            assert all(series["metric"]["node"] == "edge-1" for series in found)
            if "$site" not in each["expr"]:  # the fleet's has no choice of class
                assert all(series["metric"].get("class") != "control" for series in found)
            for label in re.findall(r"{{(\w+)}}", each.get("legendFormat", "")):
                assert label in found[0]["metric"], each
        for variable in DASHBOARD["templating"]["list"][1:] + FLEET["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            assert label in query(series)[0]["metric"]
        for rule in RULES:
            assert query(rule["expr"]) is not None
            spelt = re.sub(r"\(site_\)\?(\w+)", r"\1 csac_site_\1", rule["expr"])
            for name in set(re.findall(r"csac[_:][\w:]+", spelt)):
                wait_for(lambda name=name: query(name), name)
        assert not query('ALERTS{alertname="CsacGatewaySilent"}')
        pages = [each.scrape().text for each in (gateway, far_end, learned)]
        for each in gateway, far_end, learned:
            each.process.kill()
        wait_for(lambda: query('ALERTS{alertname="CsacGatewaySilent", node="edge-1"}'), "silence")
    for page in pages:
        subprocess.run([tool("promtool"), "check", "metrics"], input=page, text=True, check=True)
    exported = re.findall(r"# TYPE csac_(\w+)", "".join(pages))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert len(exported) > 50
    assert [name for name in exported if f"`{name}" not in manual] == []


def test_one_missed_alarm_and_then_silence_show_at_a_centre_that_scrapes_no_gateway(site, tool):
    alarm = {"name": "alarm", "deadline_ms": 100, "max_missed": 0.01, "expire_ms": 100}
    gateway = site(alarm, uplink=uplink("quic")).start()
    gateway.producer().send(b"expires in an outage, before there is any series for it")
    gateway.await_metric("packets_missed_total", 1)
    FarEnd(gateway)
    with prometheus(tool("prometheus"), gateway.folder, gateway.keys["uplink"]["metrics"]) as query:
        alert = 'ALERTS{alertname="CsacPacketsMissed", alertstate="firing", class="alarm"}'
        (found,) = wait_for(lambda: query(alert), "the alert")
        assert found["metric"]["site"] == "edge"
        assert query(f"({STATE}) == 3")
        gateway.stop()
        wait_for(lambda: query(f"({STATE}) == 5"), "silence")


def test_a_station_whose_broker_is_down_does_not_look_well_from_the_centre(site, broker, tool):
    local = broker()
    gateway = site({"ingress": local.url, "topics": ["#"]}, uplink=uplink("quic")).start()
    FarEnd(gateway)
    with prometheus(tool("prometheus"), gateway.folder, gateway.keys["uplink"]["metrics"]) as query:
        for change, name, number in (local.stop, "broker_down", 4), (local.start, "ok", 0):
            change()
            wait_for(partial(query, f"({STATE}) == {number}"), name)
            status = json.loads(gateway.command("status", "--json").stdout)
            assert status["receiver"]["sites"][0]["state"] == name


def test_an_alarm_that_is_dropped_before_its_queue_is_missed_at_the_centre(site, broker):
    local = broker()
    alarm = {"ingress": local.url, "topics": ["alarm"], "deadline_ms": 1_000, "max_missed": 0.01}
    gateway = site({"name": "idle"}, {"name": "alarm", **alarm}, uplink=uplink("quic")).start()
    far = FarEnd(gateway)
    await_ready(gateway.keys["metrics"])
    local.client().publish("alarm", bytes(64 * 2**20))
    gateway.await_metric("mqtt_messages_dropped_total", 1, reason="too_large")
    wait_for(lambda: far.scrape()("site_packets_missed_total"), "the news")
    scrape = far.scrape()
    for name in "received", "missed", "dropped":
        assert [scrape(f"site_packets_{name}_total", each) for each in ("idle", "alarm")] == [0, 1]


@pytest.mark.parametrize(
    "arguments",
    [
        "check rules --lint-fatal rules.yml",
        "test rules rules.test.yml",
        "test rules consumers.test.yml",
        "test rules mqtt.test.yml",
        "check config prometheus.yml",
        "check config --syntax-only ../container/prometheus.yml",
    ],
)
def test_promtool_accepts(arguments, tool):
    assert subprocess.run([tool("promtool"), *arguments.split()], cwd=FOLDER).returncode == 0


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_each_alert_has_a_rule_test_and_advice(alert):
    tests = "".join(file.read_text() for file in FOLDER.glob("*.test.yml"))
    assert f'alertname="{alert["alert"]}"' in tests
    page, anchor = alert["annotations"]["runbook"].split("#")
    assert f"\n### {anchor}\n" in (ROOT / page).read_text().lower()


@pytest.mark.parametrize(("dashboard", "variable"), [(DASHBOARD, "class"), (FLEET, "site")])
def test_the_dashboards_load_into_grafanas_models(dashboard, variable):
    register_default_plugins()
    loaded = models.Dashboard.from_json(dashboard)
    assert len({panel.id_val for panel in loaded.panels}) == len(dashboard["panels"])
    for panel in loaded.panels:
        assert panel.datasource.uid == "${datasource}"
        assert all(isinstance(target, Dataquery) and target.expr for target in panel.targets)
        assert len({target.ref_id for target in panel.targets}) == len(panel.targets)
    assert [each.name for each in loaded.templating.list_val] == ["datasource", "node", variable]
