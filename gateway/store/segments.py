"""A class's files, and what an earlier run left in them.

A file is `SERIAL.q1` while it is written. It is then renamed `SERIAL-END-PACKETS-BYTES.q1`, where
END is one past its last packet's number, so that a start need read only the first and the last.
"""

import contextlib
import logging
import re
import secrets
from dataclasses import dataclass, field

from gateway.errors import GatewayError
from gateway.store import blocks
from gateway.store.blocks import FORMAT, Block, Clock
from gateway.store.folder import Folder

log = logging.getLogger(__name__)

_NAME = re.compile(r"(\d+)(?:-(\d+)-(\d+)-(\d+))?\.q(\d+)", re.ASCII)


@dataclass(eq=False)
class Segment:
    serial: int
    name: str
    end: int = 0
    packets: int = 0
    size: int = 0  # of the packets
    length: int = 0  # of the file, as far as it has been synced, if it is this run's

    @classmethod
    def new(cls, serial: int) -> Segment:
        return cls(serial, f"{serial:010d}.q{FORMAT}")

    def seal(self, folder: Folder) -> None:
        """Cut off any torn tail, and name it for what it holds. If that fails, it is read anew."""
        name = f"{self.serial:010d}-{self.end}-{self.packets}-{self.size}.q{FORMAT}"
        with contextlib.suppress(OSError):
            folder.truncate(self.name, self.length)
            folder.rename(self.name, name)
            self.name = name


@dataclass
class Extent:
    """Packets in a file that have yet to be read back: those below `end`, between two places."""

    segment: Segment
    packets: int
    size: int
    end: int
    start: int = 0
    stop: int | None = None


@dataclass
class Leftovers:
    segments: list[Segment] = field(default_factory=list)
    extents: list[Extent] = field(default_factory=list)
    released: int = 0
    set_aside: int = 0  # files that could not be read, and whose names do not say what they hold
    last_seen: Clock | None = None

    @property
    def packets(self) -> int:
        return sum(each.packets for each in self.extents)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.extents)


def survey(folder: Folder) -> Leftovers:
    """Raises `GatewayError` for files of a later format, or a folder that cannot be listed."""
    found = Leftovers()
    try:
        names = [match for name in folder.names() if (match := _NAME.fullmatch(name))]
    except OSError as error:
        raise GatewayError(f"cannot read {folder.path}: {error.strerror}") from None
    for match in names:
        if int(match[5]) != FORMAT:
            raise GatewayError(
                f"{folder.path / match[0]} is in queue format {match[5]}, and this version reads "
                f"only {FORMAT}; upgrade csac-gateway, or move the folder aside"
            )
        segment = Segment(
            int(match[1]), match[0], *(int(each or 0) for each in match.groups()[1:4])
        )
        found.segments.append(segment)
        if not match[2] or match in names[-2:]:
            _scan(folder, segment, found, is_sealed=bool(match[2]))
    live = [each for each in found.segments if each.end > found.released and each.packets]
    found.extents = [Extent(each, each.packets, each.size, each.end) for each in live]
    for first in found.extents[:1]:
        for block, _ in _read(folder, first.segment)[0]:
            done = block.packets.records[: max(0, found.released - block.packets.number)]
            first.packets -= len(done)
            first.size -= int(done["size"].sum())
    return found


def _scan(folder: Folder, segment: Segment, found: Leftovers, is_sealed: bool) -> None:
    sound, length = _read(folder, segment)
    if sound:
        last, segment.length = sound[-1]
        found.released, found.last_seen = max(found.released, last.released), last.clock
    if is_sealed:
        return
    if length is None:
        found.set_aside += 1
        with contextlib.suppress(OSError):
            folder.rename(segment.name, f"{segment.name}.{secrets.token_hex(4)}.unreadable")
        return
    if sound:
        segment.end = max(each.packets.number + len(each.packets.records) for each, _ in sound)
        segment.packets = last.packets_before + len(last.packets.records)
        segment.size = last.bytes_before + int(last.packets.records["size"].sum())
    if length > segment.length:
        torn = length - segment.length
        log.warning("%s: cut off %d bytes that were not whole", folder.path / segment.name, torn)
    segment.seal(folder)


def _read(folder: Folder, segment: Segment) -> tuple[list[tuple[Block, int]], int | None]:
    try:
        content = folder.read(segment.name)
    except OSError as error:
        log.error("cannot read %s: %s", folder.path / segment.name, error.strerror)
        return [], None
    return list(blocks.decode(content)), len(content)
