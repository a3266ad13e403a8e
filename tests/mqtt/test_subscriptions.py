"""Whose a message is, if it was queued before the classes above were edited."""

import pytest

from gateway.ports.mqtt.subscriptions import Claim, Subscriptions

NARROW, WIDE = {"one": ["a/b/#"]}, {"one": ["a/#"]}


@pytest.mark.parametrize(
    ("starts", "topic", "claim"),
    [
        ([NARROW, WIDE], b"a/b/c", Claim.COPY),
        ([NARROW, *[WIDE] * 20], b"a/b/c", Claim.COPY),
        ([NARROW, WIDE, {"one": ["+/b/#"]}], b"a/b/c", Claim.COPY),
        ([NARROW, WIDE], b"a/c", Claim.OURS),  # the class above was never sent it
        ([NARROW, WIDE, {"one": ["a/#", "z"]}], b"a/c", Claim.OURS),
        ([WIDE, NARROW], b"a/c", Claim.OURS),  # it drops its own copy
        ([WIDE, NARROW, {"one": ["a/+"]}], b"a/c", Claim.OURS),  # it may have dropped it
        ([WIDE, {"one": ["z"], "two": ["a/#"]}], b"a/c", Claim.OURS),  # one drops, two has none
    ],
)
def test_a_copy_is_left_only_to_a_class_that_has_it(tmp_path, starts, topic, claim):
    first, *_, last = (Subscriptions(["#"], each, tmp_path / "record") for each in starts)
    assert last.claim(topic, (first.identifiers["#"],)) == claim
    assert last.claim(topic, (12345,)) == Claim.OURS


@pytest.mark.parametrize("eras", ["1", "[1]", '[{"identifiers": [1], "earlier": {"one": [2]}}]'])
def test_a_damaged_record_is_as_none(tmp_path, eras):
    (record := tmp_path / "record").write_text(f'{{"filters": ["#"], "eras": {eras}}}')
    assert Subscriptions(["#"], WIDE, record).claim(b"a/b", (1,)) == Claim.OURS
