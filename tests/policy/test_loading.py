"""A policy file is refused with the reason, or gives way to the fallback when it fails."""

import onnx
import pytest
from onnx import numpy_helper

from gateway import Scheduler, load_config
from gateway.core.records import Rule
from gateway.errors import PolicyError
from gateway.policy.loading import prepare
from gateway.policy.metadata import KEY, Metadata
from gateway.policy.names import MAX_POLICY_BYTES, SHIPPED, Candidate, fetch
from tests.support import policies
from tests.support.sites import BYTES, MS, site

CONFIG = site({}, {}, slot_ms=1, fallback="strict")


def without_metadata():
    model = onnx.load_from_string(policies.build(CONFIG))
    del model.metadata_props[:]
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "not a whole"),
        (b"slot_ms = 10\n", "not a whole"),
        (without_metadata(), "not a policy"),
        (policies.build(CONFIG, format=3), "format is 3, newer"),
        (policies.build(CONFIG, beta="steep"), "damaged: beta"),
        (policies.build(site({}, {"name": "x"}, slot_ms=1)), "['c0', 'x'], not ['c0', 'c1']"),
        (policies.build(site({}, {}, slot_ms=5)), "slot_ms 5.0, not 1.0"),
        (policies.build(site({}, {}, slot_ms=1, link=BYTES)), "unit bytes, not packets"),
        (policies.build(CONFIG, policies.NAN), "NaN"),
        (policies.build(CONFIG, "action = Transpose(zeros)"), "one float32 for each class"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_refusals_give_the_reason(content, reason):
    with pytest.raises(PolicyError) as refusal:
        prepare(CONFIG, Candidate("file", content), probe=True)
    assert reason in str(refusal.value)


def test_no_part_of_a_file_passes_for_the_whole():
    config, content = load_config(SHIPPED / "paper.toml"), fetch("paper").content
    for length in [*range(0, len(content), 211), *range(len(content) - 1_500, len(content))]:
        with pytest.raises(PolicyError):
            prepare(config, Candidate("part", content[:length]))


def test_a_byte_that_is_not_text_is_refused_anywhere_in_the_metadata():
    content = policies.build(CONFIG)
    for place in range(content.index(KEY.encode()), len(content)):
        damaged = content[:place] + b"\xe1" + content[place + 1 :]
        with pytest.raises(PolicyError):
            prepare(CONFIG, Candidate("damaged", damaged))


def test_the_checksum_catches_damage_that_leaves_valid_json():
    model = onnx.load_from_string(policies.build(CONFIG))
    properties = Metadata.parse({KEY: model.metadata_props[0].value}).properties()
    onnx.helper.set_model_props(model, properties)
    content, text = model.SerializeToString(), properties[KEY].encode()
    prepare(CONFIG, Candidate("whole", content))
    for place in range(start := content.index(text), start + len(text)):
        damaged = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        with pytest.raises(PolicyError, match="checksum"):
            prepare(CONFIG, Candidate("damaged", damaged))


@pytest.mark.parametrize("name", [b"state", b"action"])
def test_a_graph_whose_names_are_not_text_is_refused(name):
    content = policies.build(CONFIG).replace(name, b"\xe1" + name[1:], 2)
    with pytest.raises(PolicyError, match="not UTF-8"):
        prepare(CONFIG, Candidate("damaged", content))


def test_an_oversized_file_is_not_read(tmp_path):
    with (tmp_path / "big.onnx").open("wb") as stream:
        stream.truncate(MAX_POLICY_BYTES + 1)
    with pytest.raises(PolicyError, match="over the limit of 16 MiB"):
        fetch("big.onnx", tmp_path)


def test_weights_in_another_file_are_not_read(tmp_path, monkeypatch):
    model = onnx.load(SHIPPED / "paper.onnx")
    assert any(numpy_helper.to_array(each).nbytes > 1_024 for each in model.graph.initializer)
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "split.onnx", save_as_external_data=True, location="weights")
    with pytest.raises(PolicyError, match="self-contained"):
        prepare(load_config(SHIPPED / "paper.toml"), fetch("split.onnx"))


@pytest.mark.parametrize(
    ("content", "slots", "reason"),
    [
        (policies.build(CONFIG, policies.NAN), 1, "NaN"),
        (policies.build(CONFIG, policies.RAISES), 1, "graph failed"),
        (policies.build(CONFIG, policies.SPINS, turns=30_000), 3, "longer than a slot"),
    ],
    ids=["nan", "raises", "overruns"],
)
def test_the_fallback_serves_the_slot_in_which_a_policy_fails(content, slots, reason, caplog):
    scheduler = Scheduler(CONFIG, prepare(CONFIG, Candidate("bad", content)))
    scheduler.admit(0, [1], 0)
    scheduler.admit(1, [1] * 9, 0)
    for slot in range(slots):
        assert scheduler.failure is None
        scheduler.start_slot(slot * MS, 1)
    assert scheduler.plan() == [1, 0]
    assert (scheduler.in_service, scheduler.fallbacks) == (Rule.STRICT, 1)
    assert reason in caplog.text
