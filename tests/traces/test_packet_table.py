import pytest

from gateway.errors import ConfigError
from gateway.traces.traffic import describe_traffic, read_traffic
from tests.traces.test_traffic import naming, totals

MODBUS = {"ports": [502]}


def warnings(config):
    return [line for line in describe_traffic(config) if line.startswith("warning: ")]


@pytest.mark.parametrize(
    "content",
    [
        "time\tlen\ttcp.port\n0\t1\t40000,502\n1\t2\t502,40000\n2\t4\t80,40000\n",
        'time,len,Port\n0,1,"40000,502"\n1,2,"502, 40000"\n2,4,"80,443"\n',
        "time\tlen\ttcp.port\n0\t1\t22,502\n1\t2\t22,502\n2\t4\t22,503\n",
        "time\tlen\tudp.port\n0\t1\t2152,2152,9,502\n1\t2\t502,9\n2\t4\t\n",
        "time,len,SourcePort,DestinationPort\n0,1,9,502\n1,2,502,9\n2,4,9,9\n",
    ],
)
def test_both_ports_of_a_packet_count(saved, content):
    config = naming(saved(content), MODBUS)
    assert (totals(config), warnings(config)) == (([(2, 3)], 1), [])


def test_the_outer_dscp_counts_as_in_a_capture(saved):
    file = saved("time\tlen\tip.dsfield.dscp\n0\t1\t46,0\n1\t2\t0,46\n")
    assert totals(naming(file, {"dscp": [46]})) == ([(1, 1)], 1)


@pytest.mark.parametrize(
    ("content", "count"),
    [
        ("time\tlen\ttcp.port\n0\t1\t40000\n1\t2\t502\n", 2),
        ("time;len;port\n0;1;40000,0\n1;2;502,0\n", 2),
        ("time,len,tcp.srcport,tcp.dstport,udp.dstport\n0,1,9,502,\n1,2,,,9\n", 1),
    ],
)
def test_a_table_with_one_port_of_a_packet_is_warned_of(saved, content, count):
    (warning,) = warnings(naming(saved(content), MODBUS))
    assert f"only one port of {count} of its 2 packets" in warning


@pytest.mark.parametrize(
    ("cell", "words"),
    [("1,883", "one number or two"), ("502,70000", "in range"), ("502.5", "whole number")],
)
def test_a_doubtful_port_is_refused(saved, cell, words):
    with pytest.raises(ConfigError, match=f"line 2: '{cell}' .*{words}"):
        read_traffic(naming(saved(f"time\tlen\tport\n0\t1\t{cell}\n1\t1\t502\n"), MODBUS))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?", "#WERT!", "########"])
def test_a_spreadsheet_error_is_not_a_comment(saved, error):
    with pytest.raises(ConfigError, match=r"line 2: '#.* under 'Time'"):
        read_traffic(naming(saved(f"Time,Length\n{error},1\n1,2\n2,4\n")))
    assert totals(naming(saved(f"Note,Time,Length\n{error},0,1\n,1,2\n"))) == ([(2, 3)], 0)


def test_a_comment_that_could_be_a_row_is_counted(saved):
    config = naming(saved("No,Time,Length\n# pump off\n####\n#1,0,1\n2,1,2\n3,2,4\n"))
    assert totals(config) == ([(2, 6)], 0)
    assert "skipped 1 row (line 4)" in warnings(config)[0]


def test_one_class_may_name_the_columns_for_all(saved):
    file = saved("uptimeMs,time,octets,length,dscp\n0,0,1,9,46\n20,60,2,9,0\n")
    config = naming(file, {"dscp": [46]}, {"time_column": "uptimeMs", "size_column": "octets"})
    assert totals(config) == ([(1, 1), (1, 2)], 0)
    assert read_traffic(config)[file].classes["c1"].slots.tolist() == [2]
    with pytest.raises(ConfigError, match="time_column as both 'time' and 'uptimeMs'"):
        read_traffic(naming(file, {"time_column": "time"}, {"time_column": "uptimeMs"}))


@pytest.mark.parametrize(
    ("headings", "words"),
    [
        ("when,octets,x", "set time_column and size_column"),
        ("time,len,size", "name one with size_column"),
        ("time,timestamp,size", "name one with time_column"),
    ],
)
def test_a_refusal_names_the_key_that_settles_it(saved, headings, words):
    with pytest.raises(ConfigError, match=words):
        read_traffic(naming(saved(f"{headings}\n0,0,1\n1,60,1\n")))
