"""Writes a result so that a reader sees the old file or the new one, and never part of either."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from gateway.errors import ConfigError, GatewayError


def check_output(file: Path, *inputs: Path) -> None:
    """Refuse now a path that `write_atomically` would fail on, or should not replace."""
    try:
        if file.exists() and not file.is_file():
            raise ConfigError(f"cannot write {file}: not a regular file; name one")
        if file.exists() and any(file.samefile(each) for each in inputs if each.exists()):
            raise ConfigError(f"cannot write {file}: it is an input; name another file")
        probe = _beside(file.resolve())
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from None


def write_atomically(file: Path, content: bytes) -> None:
    """Replace `file`, or what it links to. Raises `GatewayError`."""
    target = file.resolve()
    partial = _beside(target)
    try:
        with partial.open("xb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(target)
        with contextlib.suppress(OSError):  # it has been replaced, whatever the folder allows
            sync_folder(target.parent)
    except OSError as error:
        raise GatewayError(f"cannot write {file}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def kind_of(path: Path) -> int:
    """A `stat.S_IF` type, or 0 if nothing is there. Unlike `Path.is_file`, a refusal is raised."""
    try:
        return stat.S_IFMT(path.stat().st_mode)
    except FileNotFoundError, NotADirectoryError:
        return 0


def sync_folder(folder: Path) -> None:
    """Make its names outlast a power cut."""
    with opened(folder, os.O_RDONLY | os.O_DIRECTORY) as descriptor:
        os.fsync(descriptor)


@contextlib.contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _beside(file: Path) -> Path:
    return file.with_name(f".csac-{secrets.token_hex(6)}.partial")
