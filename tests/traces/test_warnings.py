"""What was left out of a trace reaches `check`, and the lines that the other commands print."""

import numpy as np
import pytest

from gateway.daemon.preflight import check_gateway
from gateway.traces.traffic import describe_traffic
from tests.support.recordings import record
from tests.support.sites import site
from tests.traces.test_traffic import naming, pcap, udp
from training.simulation.inputs import describe_inputs, replaying


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ([{"ports": [502]}], "c0 gets no traffic: no packet matches ports = [502]"),
        ([{"dscp": [1], "ports": [2]}, {}], "no packet matches dscp = [1] or ports = [2]"),
        ([{"dscp": [46]}, {"ports": [9]}], "c1 gets no traffic: no packet that an earlier class"),
        ([{}, {"ports": [9]}], "c0 gets no traffic: other classes claim every packet"),
    ],
)
@pytest.mark.parametrize(
    "content",
    [pcap((0, 60, udp(46)), (1, 60, udp(46))), "time,len,dscp,sport,dport\n0,1,46,8,9\n1,1,46,8,9"],
    ids=["capture", "table"],
)
def test_a_class_that_gets_nothing_is_warned_of(saved, content, claims, words):
    config = naming(saved(content), *claims)
    (warning,) = (each for each in check_gateway(config, "edf")[1] if words in each)
    assert f"warning: {warning}" in describe_traffic(config)
    assert f"warning: {warning}" in describe_inputs(config)


def test_so_is_one_that_was_silent_in_a_recording(tmp_path):
    config = site({"traffic": {"model": "periodic", "rate_pps": 0}})
    file = record(config, tmp_path / "a.npz", 10)
    assert not np.load(file)["packets"].any()
    assert "warning: a.npz: c0 gets no traffic" in describe_traffic(replaying(config, file))[-1]


def test_rows_with_no_rate_are_counted(saved):
    file = saved("time,rate\n0,8\nTest failed\n2,\n3,8\n")
    config = site({}, link={"source": "trace", "file": str(file), "column": "rate", "unit": "Mbps"})
    for lines in check_gateway(config, "edf")[0], describe_inputs(config):
        assert "trace: skipped 2 rows (the first at line 3) with no rate" in "\n".join(lines)
