"""Streams the packets of a pcap or pcapng file.

dpkt knows the formats' headers and dissects IP. Its own readers are not used: they hide a packet's
length on the wire, and give every pcapng interface the first one's clock and link type.
"""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import dpkt
from dpkt import pcap, pcapng

from gateway.traces.files import Unusable

# A packet's time in nanoseconds, its length on the wire, its link type, and the captured bytes.
Packet = tuple[int, int, int, bytes]

_MAX_RECORD_BYTES = 16 << 20
# By link type: where the ethertype is, if there is one, and where the payload starts.
LINKS = {1: (12, 14), 113: (14, 16), 276: (0, 20), 0: (None, 4), 108: (None, 4)}
LINKS |= dict.fromkeys((12, 14, 101, 228, 229), (None, 0))  # bare IP
# Where PPP starts: at once, or after a PPPoE header or a mark of direction.
_PPP_LINKS = {9: 0, 50: 0, 51: 6, 166: 2, 204: 1}
LINKS |= {link: (None, start) for link, start in _PPP_LINKS.items()}
_VLAN = (b"\x81\x00", b"\x88\xa8", b"\x91\x00")
_IP = (b"\x08\x00", b"\x86\xdd")
_PPPOE, _PPPOE_BYTES = b"\x88\x64", 6
# PPP before IPv4 or IPv6. Peers may agree to leave out either optional part (RFC 1661, 6.5, 6.6).
_PPP_HEADER = re.compile(rb"(?:\xff\x03)?\x00?[\x21\x57]")
_HAVE_PORTS = (dpkt.ip.IP_PROTO_TCP, dpkt.ip.IP_PROTO_UDP, dpkt.ip.IP_PROTO_SCTP)
_PORTS = struct.Struct(">HH")
_HEADER_BYTES = 256


class CutShort(Exception):
    """The file ends in mid-packet, as when its writer was killed. The earlier ones are whole."""


class _IPv4(dpkt.ip.IP):  # type: ignore[misc]
    _protosw: Any = {}  # noqa: RUF012 - leaves the transport as bytes, which is three times as fast


class _IPv6(dpkt.ip6.IP6):  # type: ignore[misc]
    _protosw: Any = {}  # noqa: RUF012


class _Interface(NamedTuple):
    link: int
    ticks_per_second: int
    offset_ns: int


def packets(file: Path) -> Iterator[Packet]:
    """Raises `Unusable`, or `CutShort` after the last whole packet."""
    with file.open("rb", buffering=1 << 20) as stream:
        is_pcapng = stream.read(4) == b"\n\r\r\n"
        stream.seek(0)
        try:
            yield from _pcapng(stream) if is_pcapng else _pcap(stream)
        except dpkt.Error, struct.error, IndexError, ValueError:
            raise Unusable(f"the capture is damaged before byte {stream.tell():,}") from None


def marks(link: int, frame: bytes) -> tuple[int, int, int]:
    """A packet's DSCP, source port and destination port, with -1 for any that it has not got."""
    if (start := _ip_start(link, frame)) is None:
        return -1, -1, -1
    try:
        if frame[start] >> 4 == 4:
            ip = _IPv4(frame[start : start + _HEADER_BYTES])
            dscp, later_fragment = ip.tos >> 2, ip.offset
        elif frame[start] >> 4 == 6:
            ip = _IPv6(frame[start : start + _HEADER_BYTES])
            fragment = ip.extension_hdrs.get(dpkt.ip.IP_PROTO_FRAGMENT)
            dscp, later_fragment = ip.fc >> 2, fragment and fragment.frag_off
        else:
            return -1, -1, -1
    except dpkt.Error, IndexError, AttributeError:  # its headers were not captured whole
        return -1, -1, -1
    if getattr(ip, "p", None) in _HAVE_PORTS and not later_fragment and len(ip.data) >= 4:
        return dscp, *_PORTS.unpack_from(ip.data)
    return dscp, -1, -1


def _ip_start(link: int, frame: bytes) -> int | None:
    if link not in LINKS:
        return None
    ethertype, start = LINKS[link]
    if ethertype is not None:
        while (kind := frame[ethertype : ethertype + 2]) in _VLAN:
            ethertype, start = start + 2, start + 4
        if kind != _PPPOE:
            return start if kind in _IP else None
        start += _PPPOE_BYTES
    elif link not in _PPP_LINKS:
        return start
    header = _PPP_HEADER.match(frame, start)
    return header.end() if header else None


def _pcap(stream: BinaryIO) -> Iterator[Packet]:
    content = _exactly(stream, pcap.FileHdr.__hdr_len__)
    magic = pcap.FileHdr(content).magic
    record = struct.Struct(pcap.MAGIC_TO_PKT_HDR[magic].__hdr_fmt__)
    header = (pcap.LEFileHdr if record.format[0] == "<" else pcap.FileHdr)(content)
    tick_ns = 1 if header.magic == pcap.TCPDUMP_MAGIC_NANO else 1_000
    link = header.linktype & 0xFFFF
    while content := stream.read(record.size):
        if len(content) < record.size:
            raise CutShort
        seconds, ticks, captured, length = record.unpack(content)[:4]  # a modified pcap has more
        yield seconds * 10**9 + ticks * tick_ns, length, link, _exactly(stream, captured)


def _pcapng(stream: BinaryIO) -> Iterator[Packet]:
    interfaces: list[_Interface] = []
    while head := stream.read(12):
        if len(head) < 12:
            raise CutShort
        if head[:4] == b"\n\r\r\n":  # a section, with its own byte order and interfaces
            order, interfaces = "<" if head[8] == 0x4D else ">", []
            start = struct.Struct(f"{order}II")
            # Interface, time (high, low), captured length and length, in a new block and an old.
            layouts = {
                pcapng.PCAPNG_BT_EPB: struct.Struct(f"{order}8xIIIII"),
                pcapng.PCAPNG_BT_PB: struct.Struct(f"{order}8xH2xIIII"),
            }
        kind, size = start.unpack_from(head)
        block = head + _exactly(stream, size - 12)
        if layout := layouts.get(kind):
            number, high, low, captured, length = layout.unpack_from(block)
            link, per_second, offset_ns = interfaces[number]
            time_ns = (high << 32 | low) * 10**9 // per_second + offset_ns
            yield time_ns, length, link, block[layout.size : layout.size + captured]
        elif kind == pcapng.PCAPNG_BT_IDB:
            interfaces.append(_interface(block, order))
        elif kind == pcapng.PCAPNG_BT_SPB:
            raise Unusable("it has packets with no times (simple packet blocks); capture it again")


def _interface(block: bytes, order: str) -> _Interface:
    kind = pcapng.InterfaceDescriptionBlockLE if order == "<" else pcapng.InterfaceDescriptionBlock
    described = kind(block)
    options = {each.code: each.data for each in described.opts}
    resolution = options.get(pcapng.PCAPNG_OPT_IF_TSRESOL, b"\6")[0]
    (offset,) = struct.unpack(f"{order}q", options.get(pcapng.PCAPNG_OPT_IF_TSOFFSET, bytes(8)))
    base = 2 if resolution & 0x80 else 10
    return _Interface(described.linktype, base ** (resolution & 0x7F), offset * 10**9)


def _exactly(stream: BinaryIO, size: int) -> bytes:
    if not 0 <= size <= _MAX_RECORD_BYTES:
        raise ValueError
    content = stream.read(size)
    if len(content) < size:
        raise CutShort
    return content
