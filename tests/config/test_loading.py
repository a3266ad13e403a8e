import copy
import re
import tomllib
from pathlib import Path

import pytest

from gateway.config import ClassConfig, Config, load_config
from gateway.config.addresses import Endpoint
from gateway.config.loading import validate
from gateway.errors import ConfigError

ROOT = Path(__file__).parents[2]

SITE = """\
slot_ms = 10

[link]
source = "uniform"
min_pps = 100
max_pps = 900

[[classes]]
name = "alarm"
ingress = "tcp://127.0.0.1:5560"
egress = "tcp://127.0.0.1:5570"
buffer_packets = 500
when_full = "drop_newest"
deadline_ms = 20
budget = 0.01
traffic = { model = "poisson", rate_pps = 50 }

[[classes]]
name = "bulk"
ingress = "ipc://bulk.sock"
egress = "tcp://127.0.0.1:5571"
buffer_packets = 900
when_full = "block"
"""
TOP = "slot_ms = 10"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "site.toml"


@pytest.fixture
def load(file):
    def load(old="", new=""):
        assert old in SITE
        file.write_text(SITE.replace(old, new) if old else SITE)
        return load_config(file)

    return load


@pytest.mark.parametrize(
    ("name", "classes", "unit"),
    [
        ("paper", 3, "packets"),
        ("three-budgets", 3, "packets"),
        ("lte-trace", 3, "bytes"),
        ("measured-uplink", 2, "bytes"),
    ],
)
def test_the_scenarios_load(name, classes, unit):
    config = load_config(ROOT / "scenarios" / f"{name}.toml")
    assert (len(config.classes), config.unit) == (classes, unit)


def test_defaults(load):
    config = load(TOP, "")
    assert (config.slot_ms, config.policy, config.fallback) == (10, "strict", "strict")
    assert (config.guard, config.send_early, config.plaintext) == (True, True, False)
    assert (str(config.metrics), config.max_packet_bytes) == ("127.0.0.1:9464", 1 << 20)
    assert (config.drain_ms, config.ipc_mode, config.link.overhead_bytes) == (5_000, 0o660, 0)
    alarm, bulk = config.classes
    assert (bulk.buffer_bytes, bulk.weight, bulk.min_share) == (64 << 20, 1, 0)
    assert (bulk.deadline_ms, bulk.budget, bulk.expire_ms) == (None, None, None)
    assert (bulk.framing, bulk.framing_out, alarm.traffic.packet_bytes) == ("plain", "plain", 200)


def test_paths_are_relative_to_the_file(load, tmp_path):
    config = load(TOP, 'state_dir = "state"')
    assert config.state_dir == tmp_path / "state"
    assert config.classes[1].ingress.address == f"ipc://{tmp_path}/bulk.sock"


def test_classes_may_share_an_egress(load):
    alarm, bulk = load("5571", "5570").classes
    assert alarm.egress == bulk.egress


def test_a_file_saved_on_windows_reads_the_same(load, file):
    expected = load()
    file.write_text(SITE, encoding="utf-8-sig", newline="\r\n")
    assert load_config(file) == expected


@pytest.mark.parametrize(
    ("old", "new", "key", "fix"),
    [
        (TOP, "slotms = 10", "slotms", "did you mean slot_ms?"),
        (TOP, 'slot_ms = "10ms"', "slot_ms", "no quotes or unit"),
        (TOP, "slot_ms = 0.5", "slot_ms", "or equal to 1 (found 0.5)"),
        (TOP, "slot_ms = nan", "slot_ms", "finite"),
        (TOP, 'guard = "false"', "guard", "no quotes"),
        (TOP, 'fallback = "paper"', "fallback", "'strict'"),
        (TOP, "metrics = 9464", "metrics", "a host and a port"),
        (TOP, 'metrics = "http://localhost:9464"', "metrics", "a host and a port"),
        (TOP, 'metrics = "localhost:5560"', "ingress", "also used by metrics"),
        (TOP, 'metrics = "0.0.0.0:5570"', "egress", "also used by metrics"),
        (TOP, "ipc_mode = 660", "ipc_mode", "0o660"),
        (TOP, 'ipc_mode = "0660"', "ipc_mode", "0o660"),
        (TOP, 'state_dir = "~no-such-user/x"', "state_dir", "full path"),
        (TOP, "deadline_ms = 5", "deadline_ms", "belongs in a [[classes]] table"),
        (TOP, "policy = strict", "line 1", "not valid TOML"),
        ("[link]", "[links]", "links", "did you mean link?"),
        ("[link]", "[[link]]", "link", "write a [link] table"),
        ('source = "uniform"', "", "link", 'source = "fixed"'),
        ('"uniform"', '"unifrom"', "'source'", "'uniform'"),
        ('"uniform"', '"fixed"', "link.min_pps", "rate_pps"),
        ("min_pps", "min_mbps", "link", "give min_pps and max_pps"),
        ("min_pps = 100", "min_pps = 1000", "min_pps", "swap them"),
        ("min_pps", "overhead_bytes = 40\nmin_pps", "overhead_bytes", "use the _mbps keys"),
        ("min_pps", "guard = true\nmin_pps", "link.guard", "top of the file"),
        ("[[classes]]", "[[class]]", "class", "did you mean classes?"),
        ('"bulk"', '"alarm"', "'alarm'", "rename one"),
        ('"bulk"', "7", "classes[2].name", "string"),
        ('when_full = "block"', "", "classes['bulk'].when_full", 'choose "drop_newest"'),
        ('"block"', '"drop"', "classes['bulk'].when_full", "'drop_oldest'"),
        ("buffer_packets = 900", "", "classes['bulk'].buffer_packets", "how many packets"),
        ("buffer_packets = 900", "buffer_packets = 0", "buffer_packets", "or equal to 1"),
        ("deadline_ms", "deadline", "classes['alarm'].deadline", "did you mean deadline_ms?"),
        ("deadline_ms = 20", "", "classes['alarm']", "add deadline_ms"),
        ("0.01", "5", "classes['alarm'].budget", "less than 1 (found 5); it is a fraction"),
        ("when_full", "min_share = 0.6\nwhen_full", "min_share", "keep the sum within 1"),
        ("tcp://127.0.0.1:5560", "127.0.0.1:5560", "ingress", "tcp://"),
        ("127.0.0.1:5560", "127.0.0.1", "ingress", "a host and a port"),
        ("127.0.0.1:5560", "127.0.0.1 :5560", "ingress", "a host and a port"),
        (":5560", ":5560:1", "ingress", "a host and a port"),
        (":5560", ":65536", "ingress", "from 1 to 65535"),
        (":5560", ":5571", "class 'bulk', egress", "also used by class 'alarm', ingress"),
        ("tcp://127.0.0.1:5560", ">tcp://*:5560", "ingress", "name one host"),
        ("bulk.sock", "x" * 108, "classes['bulk'].ingress", "107 bytes"),
        ("bulk.sock", "@bulk", "classes['bulk'].ingress", "use a path"),
        ('5571"', '5570"\nframing = "batch"', "egress_framing", "share an egress"),
        ("rate_pps", "rate", "classes['alarm'].traffic.rate", "did you mean rate_pps?"),
        ('{ model = "poisson", rate_pps = 50 }', '"poisson"', "traffic", "{ model ="),
    ],
)
def test_a_mistake_is_explained_with_file_key_and_fix(load, file, old, new, key, fix):
    with pytest.raises(ConfigError) as refusal:
        load(old, new)
    lines = str(refusal.value).splitlines()
    assert all(line.startswith(f"{file}: ") for line in lines)
    problems = [line.removeprefix(f"{file}: ") for line in lines]
    assert any(key in each and fix in each for each in problems), problems


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "No such file"),
        (b"", "link: required"),
        (SITE.encode("utf-16"), "save it as UTF-8"),
        (b"#" * (2 << 20), "over 1 MiB"),
    ],
    ids=["absent", "empty", "utf-16", "huge"],
)
def test_a_file_that_is_no_configuration_is_refused(file, content, words):
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(ConfigError, match=f"site.toml: .*{words}"):
        load_config(file)


def test_there_are_at_most_16_classes(file):
    table = tomllib.loads(SITE)
    bulk = table["classes"][1]
    classes = [{**bulk, "name": f"c{n}", "ingress": f"ipc://{n}"} for n in range(17)]
    assert len(validate(Config, {**table, "classes": classes[:16]}, file).classes) == 16
    with pytest.raises(ConfigError, match="1 to 16 classes"):
        validate(Config, {**table, "classes": classes}, file)


@pytest.mark.parametrize("value", [[], [[1]], [{"a": 1}], {"": {}}, "", "\0", -(10**400)], ids=type)
def test_nonsense_under_any_key_is_explained(file, value):
    valid = tomllib.loads(SITE)
    places = [
        (lambda table: table, set(Config.model_fields) - {"training"}),
        (lambda table: table["link"], valid["link"]),
        (lambda table: table["classes"][0], ClassConfig.model_fields),
        (lambda table: table["classes"][0]["traffic"], valid["classes"][0]["traffic"]),
    ]
    for find, keys in places:
        for key in set(keys) - ({"topics"} if value == [] else set()):  # which is its default
            table = copy.deepcopy(valid)
            find(table)[key] = value
            with pytest.raises(ConfigError, match=key):
                validate(Config, table, file)


@pytest.mark.parametrize(
    ("text", "address", "is_local", "peer"),
    [
        ("tcp://localhost:1", "tcp://127.0.0.1:1", True, ">tcp://127.0.0.1:1"),
        ("tcp://[::1]:1", "tcp://[::1]:1", True, ">tcp://[::1]:1"),
        ("tcp://*:1", "tcp://*:1", False, ">tcp://127.0.0.1:1"),
        (">tcp://far.example:1", "tcp://far.example:1", False, "tcp://far.example:1"),
        (">ipc:///run/a/../b", "ipc:///run/b", True, "ipc:///run/b"),
    ],
)
def test_endpoints(text, address, is_local, peer):
    endpoint = Endpoint.parse(text)
    assert (endpoint.address, endpoint.is_local, str(endpoint.peer())) == (address, is_local, peer)


def test_the_reference_has_a_valid_example_and_every_class_key(file):
    page = (ROOT / "docs" / "configuration.md").read_text()
    file.write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert load_config(file).names == ["alarm", "bulk"]
    assert [key for key in ClassConfig.model_fields if f"| `{key}` |" not in page] == []
