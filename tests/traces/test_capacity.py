import csv
from datetime import datetime

import numpy as np
import pytest

from gateway.errors import ConfigError
from gateway.links.models import capacity_model
from tests.support.sites import site


def model(slot_ms=10, **link):
    return capacity_model(site({}, link=link).link, slot_ms)


def draw(link, slots):
    return link.draw(np.arange(slots), np.random.default_rng(0))


@pytest.fixture
def trace(tmp_path):
    def read(content, slot_ms=10, **keys):
        file = tmp_path / "link.up"
        file.write_bytes(content)
        return model(slot_ms, source="trace", file=str(file), **keys)

    return read


def test_a_line_a_millisecond_is_12_megabits(trace):
    link = trace(b"1\n")
    assert [link.mean, link.peak, *draw(link, 2)] == [15_000] * 4


def test_a_trace_repeats_from_its_last_time(trace):
    link = trace(b"0\n3\n3\n10\n39\n40\n")
    assert (draw(link, 8) / 1_500).tolist() == [4, 1, 0, 1] * 2
    assert (link.mean, link.peak) == (1.5 * 1_500, 5 * 1_500)  # the peak spans the join


@pytest.mark.parametrize("slot_ms", [1, 2.5, 7, 1_000])
def test_no_capacity_is_made_or_lost_at_any_slot_length(trace, slot_ms):
    link = trace(b"2\n2\n5\n30\n35\n", slot_ms)
    assert draw(link, round(7_000 / slot_ms)).sum() == pytest.approx(200 * 5 * 1_500)


def test_a_real_trace_matches_a_count_of_its_lines(data_dir):
    file = data_dir / "capacity" / "mahimahi-ATT-LTE-driving-2016.up"
    stamps = np.loadtxt(file, np.int64)
    lines = np.bincount(stamps // 10)[:-1]
    lines[0] += (stamps == stamps[-1]).sum()
    assert (draw(model(source="trace", file=str(file)), len(lines)) == lines * 1_500).all()


@pytest.mark.parametrize(
    "content",
    [b"ms\n5\n20", b"20\n5\n", b"5\r\n20\r\n", b"\xef\xbb\xbf5\n20\n", b"\n 5\t\n\n20", b"5\r20\r"],
)
def test_line_ends_and_blanks_do_not_matter(trace, content):
    assert draw(trace(content), 2).tolist() == [3_000, 0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no time after 0 ms"),
        (b"0\n0\n", "no time after 0 ms"),
        (b"time,rate\n1,5\n", "line 2: '1,5' .* set link.column"),
        (b"1\n\n2.5\n", "line 3: '2.5'"),
        (b"-1\n", "line 1"),
        (b"1700000000000\n", "from its start"),
        (b"12\n15\n9\n14\n11\n3\n", "line 3: '9' follows '15'"),
        ("1\n".encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_trace_is_refused_with_its_file_and_cause(trace, content, words):
    with pytest.raises(ConfigError, match=rf"link\.file: .*link\.up.*{words}"):
        trace(content)


@pytest.mark.parametrize(("name", "words"), [("absent", "No such file"), (".", "not a regular")])
def test_a_trace_must_be_a_file(tmp_path, name, words):
    with pytest.raises(ConfigError, match=words):
        model(source="trace", file=str(tmp_path / name))


RATES = {"column": "rate", "unit": "kbps"}


@pytest.mark.parametrize(
    "content",
    [
        "time,rate\n0,8\n1,16\n3,0.8\n4,24\n",
        "\ufeffModem log\r\n\r\nTime (s);Rate\r\n0,0;8\r\n1,0;16\r\n;\r\n3,0;0,8\r\n4,0;24\r\n",
        "time_ms\trate\n500\t8\n1500\t12\n1500\t20\n2500\t-\n3500\t0.8\n4500\t24\n",
        "elapsed,timestamp,rate\n0.1,0,8\n0.2,1,16\n0.3,3,0.8\n0.4,4,24\n",
        "time rate\n0   8\n3   0.8\n1   16\n4   24\n",
        "timestamp,rate\n1700000004000,24\n1700000003000,.8\n1700000001000,16\n1700000000000,8\n",
        "Time,rate\n23:59:58,8\n23:59:59,16\n00:00:01,0.8\n00:00:02,24\n",
        "Date,Time,rate\n1/2/27,11:59:58 PM,8\n1/2/27,11:59:59 PM,16\n"
        "2/2/27,12:00:01 AM,0.8\n2/2/27,12:00:02 AM,24\n",
        "time,rate\n30/01 23:59:58,8\n30/01 23:59:59,16\n31/01 00:00:01,0.8\n31/01 00:00:02,24\n",
        "time,rate\n2027-03-28T01:59:58+01:00,8\n2027-03-28T00:59:59Z,16\n"
        "2027-03-28T03:00:01+02:00,0.8\n2027-03-28T03:00:02.0+0200,24\n",
        "time,rate\n2020.02.01_23.59.58,8\n2020.02.01_23.59.59,16\n"
        "2020.02.02_00.00.01,0.8\n2020.02.02_00.00.02,24\n",
    ],
)
def test_a_table_of_rates_however_it_was_saved(trace, content):
    link = trace(content.encode(), 1_000, **RATES)
    assert draw(link, 6) == pytest.approx([1_000, 2_000, 2_000, 100, 3_000, 1_000])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("time,speed\n0,1\n1,1\n", "has 'rate'; found 'time', 'speed'"),
        ("time;rate\n0;1,500\n1;2,500\n", "line 2: '1,500' .* decimal mark or a thousands"),
        ("time,rate\n0,1,5\n1,2,5\n", "line 2 has 3 cells under 2 headings"),
        ("time,rate\n0,1\n1,fast\n", "line 3: 'fast' under 'rate' is not a number"),
        ("time,rate\n0,1\n1,-5\n", "line 3: '-5' .* not a rate"),
        ("time,rate\n0,1\n60,1\n2,1\n", "line 4: '2' .* follows '60'"),
        ("time,rate\n0,1\n,1\n", "line 3: '' .* not a time"),
        ("time,rate\n0,1\n1e9,1\n", "spans 11,574.1 days"),
        ("time,rate\n46000.5,1\n46000.6,1\n", "may be a date"),
        ("time,rate\n1/2/27 10:00,1\n1/2/27 10:00,2\n", "has no seconds"),
        ("time,rate\n0,0\n1,0\n", "not all zero"),
        ("time,rate,Rate\n0,1,2\n", "could be the same thing"),
        ("time,rate\n", "no rows"),
        ('time,rate,note\n0,1,\n1,1,"tunnel\n2,1,\n', "line 3: .* quote unclosed"),
        ("time\trate\n0\t1.500\n1\t900\n", "thousands separator"),
        ("time,rate\n01:59:59 CET,1\n03:00:00 CEST,1\n", "changes time zone"),
        ("time,rate\n0,1\n1,1\n2,9\n3602,1\n", "line 4: .* no rate for 3,600 s"),
        ("time,timestamp,rate\n0,0,1\n1,60,1\n", "different times"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_cause(trace, content, words):
    with pytest.raises(ConfigError, match=words):
        trace(content.encode(), **RATES)


def test_a_real_modem_log_matches_simple_arithmetic(data_dir):
    (file,) = data_dir.glob("capacity/*.csv")
    seconds = {}
    for row in csv.DictReader(file.read_text().splitlines()):
        second = int(datetime.strptime(row["Timestamp"], "%Y.%m.%d_%H.%M.%S").timestamp())
        seconds.setdefault(second, []).append(125 * float(row["DL_bitrate"]))
    expected = []
    for second in range(min(seconds), max(seconds) + 1):
        expected.append(np.mean(seconds[second]) if second in seconds else expected[-1])
    link = model(1_000, source="trace", file=str(file), column="DL_bitrate", unit="kbit/s")
    assert link.length == len(expected)
    assert draw(link, link.length) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "cells",
    [
        ["800 kb/s", "1.6 Mb/s", "0 b/s", "8192"],
        ["100 kB/s", "1,6 Mbit/s", "0", "1000 KiB/s"],
        ["800Kbps", "0.0016 Gbits/sec", "0 Bps", "1024 KBytes/sec"],
    ],
)
def test_a_rate_may_carry_its_own_unit(trace, cells):
    content = "time;rate\n" + "".join(f"{time};{cell}\n" for time, cell in enumerate(cells))
    assert draw(trace(content.encode(), 1_000, **RATES), 4) == pytest.approx([1e5, 2e5, 0, 1_024e3])


def test_a_unit_that_could_be_milli_is_refused(trace):
    with pytest.raises(ConfigError, match=r"line 2: '5 mb/s' .* milli or mega"):
        trace(b"time,rate\n0,5 mb/s\n1,5 kb/s\n", **RATES)


@pytest.mark.parametrize(
    "content",
    [
        "time,rate\n2027-01-04T10:00:00,8\nTest failed\n"
        "2027-01-04T12:00:00,16\n2027-01-04T13:00:00,24\n",
        "date,time,rate\n2027-01-04,10:00,8\n,,\n2027-01-04,,n/a\n"
        "2027-01-04,12:00,16\n2027-01-04,13:00,24\n",
    ],
)
def test_hourly_tests_are_read_past_one_that_failed(trace, content):
    hours = trace(content.encode(), 1_000, **RATES).draw(np.arange(4) * 3_600, None)
    assert hours == pytest.approx([1_000, 1_000, 2_000, 3_000])


@pytest.mark.parametrize(
    ("heading", "first", "second"),
    [
        ("LOG_TIMESTAMP", "1800000000.1", "1800000003.1"),
        ("LOG_DATETIME", "2027-01-04-10:00:00", "2027-01-04-10:00:03"),
        ("millis_since_boot", "500", "3500"),
        ("Elapsed (min)", "0", "0.05"),
    ],
)
def test_a_key_names_the_time(trace, heading, first, second):
    content = f"KIND; {heading}; RATE\nDATA; {first}; 8\nDATA; {second}; 16\n".encode()
    with pytest.raises(ConfigError, match="set time_column"):
        trace(content, **RATES)
    link = trace(content, 1_000, time_column=heading, **RATES)
    assert draw(link, 7) == pytest.approx([1_000] * 3 + [2_000] * 3 + [1_000])


def test_a_mahimahi_trace_takes_no_time_column(trace):
    with pytest.raises(ValueError, match="time_column is for a table"):
        trace(b"1\n", time_column="time")
