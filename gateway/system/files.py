"""Writes a result so that a reader sees the old file or the new one, and never part of either."""

import contextlib
import os
import secrets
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
    except OSError as error:
        raise GatewayError(f"cannot write {file}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _beside(file: Path) -> Path:
    return file.with_name(f".csac-{secrets.token_hex(6)}.partial")
