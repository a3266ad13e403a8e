"""A table with a row for each packet, such as Wireshark's or tshark's export."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gateway.config.values import MAX_PACKET_BYTES
from gateway.core.records import Ints
from gateway.traces import notation
from gateway.traces.table import Column, Table, Wanted, read_table, wanted, wanted_time, words

_SIZE = re.compile(
    r"(?:(?:frame|packet|pkt|payload|ws col) ?)?(?:length|len|size|bytes)(?: (?:in )?(?:bytes|b))?"
)
_LIST = re.compile(r"(?:0|[1-9]\d*)(?:, ?(?:0|[1-9]\d*))+", re.ASCII)
_THOUSANDS = re.compile(r"[1-9]\d?,\d\d\d", re.ASCII)
_BOTH_PORTS = ("tcp port", "udp port", "sctp port")  # tshark lists the source and the destination
_MOST_LISTED = 16


@dataclass(frozen=True)
class PacketTable:
    seconds: notation.Values
    sizes: notation.Values
    # Each array has a value for every packet, or -1.
    dscp: list[Ints]
    ports: list[Ints]
    warnings: list[str]


class Needs(NamedTuple):
    time_column: str | None
    size_column: str | None
    dscp: bool
    ports: bool


def read_packet_table(file: Path, needs: Needs) -> PacketTable:
    time = wanted_time(needs.time_column)
    size = wanted(needs.size_column, Wanted("a size in bytes ('Length')", _is_size, "size_column"))
    needed = [time, size]
    if needs.dscp:
        needed.append(Wanted("a 'DSCP' to split it by", _is_dscp))
    if needs.ports:
        needed.append(Wanted("a 'Port' to split it by", _is_port))
    table = read_table(file, needed)
    column = table.one(size)
    sizes = notation.numbers(table, column, whole=True)
    column.require((sizes >= 0) & (sizes <= MAX_PACKET_BYTES) & (sizes % 1 == 0), "a size in bytes")
    # In a tunnel, the first DSCP is the outer header's, which is the one found in a capture.
    dscp = [_listed(table, each, 63)[0] for each in table.matching(_is_dscp)]
    ports = [part for each in table.matching(_is_port) for part in _listed(table, each, 65_535)]
    warnings = list(table.warnings)
    # Not port 0, which is what "502,0" gives when a decimal comma is read as a list.
    if lone := np.count_nonzero(sum(each > 0 for each in ports) == 1):
        warnings.append(
            f"it shows only one port of {lone:,} of its {len(sizes):,} packets, so `ports` misses "
            "those that have a listed port at their other end; export both the source and the "
            "destination port (with tshark, tcp.port and udp.port, without -E occurrence)"
        )
    return PacketTable(notation.times(table, time), sizes, dscp, ports, warnings)


def _is_size(heading: str) -> bool:
    return bool(_SIZE.fullmatch(words(heading)))


def _is_dscp(heading: str) -> bool:
    return "dscp" in words(heading).split()


def _is_port(heading: str) -> bool:
    return bool(re.search(r"\b(?:src|source|dst|dest|destination|s|d)?port\b", words(heading)))


def _listed(table: Table, column: Column, most: int) -> list[Ints]:
    """The first value in each cell, then the second, and so on, as tshark joins them by commas."""
    lists = {row: cell.split(",") for row, cell in enumerate(column.cells) if "," in cell}
    for row, values in lists.items():
        if not _LIST.fullmatch(column.cells[row]) or len(values) > _MOST_LISTED:
            raise column.fault(row, "is not a plain whole number, or a list of them")
    if (
        lists
        and words(column.heading) not in _BOTH_PORTS
        and all(_THOUSANDS.fullmatch(column.cells[row]) for row in lists)
    ):
        raise column.fault(
            min(lists), "could be one number or two; save it with no thousands separators"
        )
    parts = []
    for place in range(max(map(len, lists.values()), default=1)):
        part = Column(column.heading, column.lines, ["" if place else c for c in column.cells])
        for row, values in lists.items():
            part.cells[row] = values[place].strip() if place < len(values) else ""
        numbers = np.nan_to_num(notation.numbers(table, part, whole=True), nan=-1)
        sound = (numbers >= -1) & (numbers <= most) & (numbers % 1 == 0)
        column.require(sound, f"a whole number in range, up to {most:,}")
        parts.append(numbers.astype(int))
    return parts
