import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pytest

from gateway.errors import ConfigError
from gateway.links.models import capacity_model
from gateway.traces.traffic import read_traffic
from tests.support.sites import site

TABLE = b"time,length\n0,60\n1,70\n"
IPERF = {"start": {"connected": [], "test_start": {}}, "intervals": [{"sum": {"seconds": 1}}]}


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, TABLE)
    return content.getvalue()


def as_traffic(file):
    return read_traffic(site({"traffic": {"model": "trace", "file": str(file)}}))


def as_mahimahi(file, **keys):
    return capacity_model(site({}, link={"source": "trace", "file": str(file), **keys}).link, 10)


def as_rates(file):
    return as_mahimahi(file, column="length", unit="B/s")


FOREIGN = {
    "iperf3's JSON": json.dumps(IPERF, indent="\t"),
    "iperf's report": "Connecting to host a\n[ ID] Interval  Transfer\n[  5] 0.00-1.00 sec\n",
    "Wireshark's JSON": json.dumps([{"_source": {"layers": {}}}], indent=2),
    "JSON": '{"time": 0, "length": 60}\n{"time": 1, "length": 70}\n',
    "a web page": "<!DOCTYPE html>\n<html>Sign in</html>\n",
    "a Git LFS pointer": "version https://git-lfs.github.com/spec/v1\nsize 5\n",
    "tcpdump's text": "10:00:00.000001 IP a.502 > b.40000: UDP, length 20\n",
    "compressed with gzip": gzip.compress(TABLE),
    "compressed with bzip2": bz2.compress(TABLE),
    "compressed with xz": lzma.compress(TABLE),
    "a tar archive": tarfile.TarInfo("a.csv").tobuf() + TABLE,
    r"an Excel workbook \(xlsx": zipped("xl/workbook.xml"),
    r"an Excel workbook \(xls\)": bytes.fromhex("d0cf11e0a1b11ae1 0000"),
    "a zip archive": zipped("a.csv"),
    "UTF-16 text": TABLE.decode().encode("utf-16"),
}


@pytest.mark.parametrize("read", [as_traffic, as_rates, as_mahimahi])
@pytest.mark.parametrize("name", FOREIGN)
def test_a_refusal_names_what_the_file_is(saved, read, name):
    with pytest.raises(ConfigError, match=f"trace: it is {name}"):
        read(saved(FOREIGN[name]))


@pytest.mark.parametrize("read", [as_traffic, as_rates])
def test_a_mahimahi_trace_is_named_where_a_table_was_expected(saved, read):
    with pytest.raises(ConfigError, match="Mahimahi"):
        read(saved("1\n5\n5\n9\n"))


def test_a_title_that_looks_like_another_format_does_no_harm(saved):
    assert as_rates(saved(b'{"site": "north"}\n' + TABLE)).mean == pytest.approx(0.65)
