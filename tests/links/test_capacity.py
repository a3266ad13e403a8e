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
    def read(content, slot_ms=10):
        file = tmp_path / "link.up"
        file.write_bytes(content)
        return model(slot_ms, source="trace", file=str(file))

    return read


@pytest.mark.parametrize(
    ("rate", "units"),
    [({"rate_pps": 40_000}, 400), ({"rate_pps": 5}, 0.05), ({"rate_mbps": 8}, 10_000)],
)
def test_a_fixed_link(rate, units):
    link = model(source="fixed", **rate)
    assert [link.mean, link.peak, *draw(link, 3)] == pytest.approx([units] * 5)


def test_a_uniform_link_draws_each_whole_number_equally_often():
    values, counts = np.unique(
        draw(model(source="uniform", min_pps=300, max_pps=600), 40_000), return_counts=True
    )
    assert values.tolist() == [3, 4, 5, 6]
    assert counts == pytest.approx([10_000] * 4, rel=0.04)


def test_a_uniform_link_keeps_its_mean_between_fractional_bounds():
    drawn = draw(model(source="uniform", min_pps=10, max_pps=260), 40_000)
    assert (drawn.min(), drawn.max(), drawn.mean()) == pytest.approx((0.1, 2.6, 1.35), rel=0.02)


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
    "content", [b"5\r\n20\r\n", b"\xef\xbb\xbf5\n20\n", b"\n 5\t\n\n20", b"5\r20\r"]
)
def test_line_ends_and_blanks_do_not_matter(trace, content):
    assert draw(trace(content), 2).tolist() == [3_000, 0]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "no time after 0 ms"),
        (b"0\n0\n", "no time after 0 ms"),
        (b"time,rate\n1,5\n", "line 1: found 'time,rate'"),
        (b"1\n\n2.5\n", "line 3: found '2.5'"),
        (b"-1\n", "line 1"),
        (b"1700000000000\n", "from its start"),
        (b"12\n15\n9\n", "line 3: 9 follows 15"),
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
