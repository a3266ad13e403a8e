"""Names the files that people have to hand and no reader takes, with what to do instead.

This only words a refusal. It never chooses how a file is read.
"""

import re
from collections.abc import Sequence

HEAD_BYTES = 4_096

_AS_CSV = "save the table as CSV"
_AS_PCAP = "convert it with `editcap -F pcapng`"
_RATES_AS_CSV = "make a CSV of each interval's time and rate"
# How a file starts, and what to say of it. The first that fits is used.
_BINARY = [
    (rb"\x1f\x8b", "compressed with gzip; unpack it with gunzip"),
    (rb"BZh\d1AY&SY", "compressed with bzip2; unpack it with bunzip2"),
    (rb"\xfd7zXZ", "compressed with xz; unpack it with unxz"),
    (rb"\x28\xb5\x2f\xfd", "compressed with zstd; unpack it with unzstd"),
    (rb"\x04\x22\x4d\x18", "compressed with lz4; unpack it with unlz4"),
    (rb"7z\xbc\xaf", "a 7-Zip archive; unpack it"),
    (rb"Rar!\x1a", "a RAR archive; unpack it"),
    (rb".{257}ustar(?:\x00|  \x00)", "a tar archive; unpack it"),
    (rb"\xd0\xcf\x11\xe0", f"an Excel workbook (xls) or other Office file; {_AS_CSV}"),
    (rb"SQLite format 3\x00", f"an SQLite database; {_AS_CSV}"),
    (rb"PAR1\x15", f"a Parquet file; {_AS_CSV}"),
    (rb"\x93NUMPY", f"a NumPy array; {_AS_CSV}"),
    (rb"%PDF-", "a PDF document; export the data as CSV"),
    (rb"\x89PNG|\xff\xd8\xff", "a picture; export the data as CSV"),
    (rb"snoop\x00", f"a snoop capture; {_AS_PCAP}"),
    (rb"GMBU.[\x01\x02]", f"a Network Monitor capture; {_AS_PCAP}"),
    (rb"\xff\xfe|\xfe\xff", "UTF-16 text; save it as UTF-8"),
]
_TEXT = [
    (
        rb'\{.*"(?:connecting_to|test_start|accepted_connection)"|\{\s*"start":\s*\{\s*"connected"',
        f"iperf3's JSON; {_RATES_AS_CSV}",
    ),
    (rb".*^\[ ID\] Interval", f"iperf's report; {_RATES_AS_CSV}"),
    (rb'[\[{].*"layers"\s*:', "Wireshark's JSON; name the capture itself"),
    (rb'(?:\[\s*)?\{\s*"|\[\s*\[|\[[-\d\s.,]+(?:\]\s*)?\Z', f"JSON; {_AS_CSV}"),
    (rb"<.*<p[ds]ml", "Wireshark's XML; name the capture itself"),
    (rb"(?i:<!doctype html|<html)", "a web page (HTML); download the file itself"),
    (rb"<\?xml", f"XML; {_AS_CSV}"),
    (rb"version https://git-lfs", "a Git LFS pointer; fetch the file with `git lfs pull`"),
    (rb"[\d:.]+ (?:\S+ +(?:In|Out) +)?IP6? \S+ > ", "tcpdump's text; capture with `tcpdump -w`"),
]
# A member that marks a kind of zip archive.
_ZIPPED = {
    "xl/workbook.xml": f"an Excel workbook (xlsx), not a recording; {_AS_CSV}",
    "xl/workbook.bin": f"an Excel workbook (xlsb), not a recording; {_AS_CSV}",
    "content.xml": f"an OpenDocument file (ods), not a recording; {_AS_CSV}",
}


def name_binary(head: bytes) -> str | None:
    return _name(_BINARY, head)


def name_text(head: bytes) -> str | None:
    """Only for a file that could not be read, as a table's title may look like any of these."""
    return _name(_TEXT, head.removeprefix(b"\xef\xbb\xbf").lstrip())


def name_zip(members: Sequence[str]) -> str:
    known = (name for member, name in _ZIPPED.items() if member in members)
    return f"it is {next(known, 'a zip archive, not a recording; unpack it')}"


def _name(kinds: Sequence[tuple[bytes, str]], head: bytes) -> str | None:
    flags = re.DOTALL | re.MULTILINE
    return next((f"it is {name}" for start, name in kinds if re.match(start, head, flags)), None)
