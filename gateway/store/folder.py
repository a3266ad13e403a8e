"""All that a journal asks of a file system, so that a test can fail it or cut its power.

Every call may raise `OSError`. Nothing is on stable storage until it has been synced.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from gateway.system.files import opened, sync_folder


class Folder:
    """It is made when it is first written to."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def names(self) -> list[str]:
        try:
            return sorted(each.name for each in self.path.iterdir())
        except FileNotFoundError, NotADirectoryError:
            return []

    def read(self, name: str, start: int = 0, stop: int | None = None) -> bytearray:
        with (self.path / name).open("rb") as stream:
            content = bytearray((stream.seek(0, os.SEEK_END) if stop is None else stop) - start)
            stream.seek(start)
            del content[stream.readinto(content) :]
        return content

    def append(self, name: str, parts: Sequence[bytes | memoryview]) -> None:
        """Write to the end of a file, which may be new, and sync its content."""
        for folder in self.path.parent, self.path:
            if not folder.is_dir():
                folder.mkdir(0o700, exist_ok=True)
                sync_folder(folder.parent)
        with opened(self.path / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as descriptor:
            with open(descriptor, "ab", closefd=False) as stream:
                stream.writelines(parts)
            os.fdatasync(descriptor)
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)

    def truncate(self, name: str, length: int) -> None:
        os.truncate(self.path / name, length)

    def rename(self, name: str, to: str) -> None:
        (self.path / name).rename(self.path / to)

    def remove(self, name: str) -> None:
        (self.path / name).unlink(missing_ok=True)

    def sync(self) -> None:
        """Which files there are, and under what names."""
        sync_folder(self.path)
