"""Multipart packets under the acknowledged framing."""

import struct

import pytest

from gateway import Consumer, Producer
from gateway.ports.batches import Multipart
from tests.support.live import PATIENCE_SECONDS

MORE, HIDDEN = 1 << 31, 1 << 30


def words(*values):
    return Multipart(struct.pack(f"<{len(values)}I", *values))


UNSOUND = [words(), words(0), words(MORE), words(MORE, 9), words(MORE, HIDDEN), words(MORE, 0, 0)]


@pytest.mark.parametrize("way_out", ["acknowledged", "batch"])
def test_an_unsound_one_is_dropped_and_the_rest_of_its_batch_goes_on(site, way_out):
    gateway = site({"framing": "acknowledged", "egress_framing": way_out}).start()
    keys, pair = gateway.keys["classes"][0], (b"topic", b"payload")
    expected = [b"first", pair, b"last"] if way_out == "acknowledged" else [b"first", b"last"]
    with (
        Consumer(keys["egress"], framing=way_out) as consumer,
        Producer(keys["ingress"], framing="acknowledged", max_age_ms=60_000) as producer,
    ):
        producer.send(b"first")
        producer._batch += UNSOUND
        producer.send_all([pair, b"last"])
        producer.wait(PATIENCE_SECONDS)
        assert [consumer.receive(PATIENCE_SECONDS) for _ in expected] == expected
        assert producer.dropped == len(UNSOUND) + 3 - len(expected)
    assert gateway.scrape()("packets_dropped_total", reason="malformed") == producer.dropped
