"""Stops new peers from connecting to a bound endpoint, and leaves alone those that have.

ZeroMQ's own `unbind` also ends every connection, with what was unread in it. A peer that is kept
out here keeps its packets, and tries again by itself.
"""

import contextlib
import ctypes
import os
import socket
import struct
from pathlib import Path

from gateway.config.addresses import Endpoint

_ATTACH_FILTER, _DETACH_FILTER = 26, 27
# Classic BPF: load TCP's flags; if SYN is set, drop; otherwise accept.
_DROP_SYN = [(0x30, 0, 0, 13), (0x45, 0, 1, 0x02), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFF_FFFF)]


class Listener:
    def __init__(self, endpoint: Endpoint, descriptor: int) -> None:
        self.is_barred = False
        self._place, self._descriptor = endpoint.place, descriptor

    def bar(self, barred: bool) -> None:
        if barred == self.is_barred:
            return
        self.is_barred = barred
        with contextlib.suppress(OSError):  # someone has removed the file, which bars it too
            if isinstance(self._place, Path):
                names = self._place, _aside(self._place)
                Path.replace(*(names if barred else names[::-1]))
                return
            with socket.socket(fileno=os.dup(self._descriptor)) as twin:
                set_filter(twin, _DROP_SYN if barred else [])

    def close(self) -> None:
        if self.is_barred and isinstance(self._place, Path):
            with contextlib.suppress(OSError):
                _aside(self._place).unlink()


def set_filter(target: socket.socket, program: list[tuple[int, int, int, int]]) -> None:
    if not program:
        target.setsockopt(socket.SOL_SOCKET, _DETACH_FILTER, 0)
        return
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    target.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, header)


def _aside(path: Path) -> Path:
    return path.with_name(f".{path.name}.barred")
