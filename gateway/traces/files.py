"""What the readers share: a file's kind, the limits on its times, and how a fault is reported."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Literal, cast

from gateway.errors import ConfigError
from gateway.traces import formats

MAX_SPAN_SECONDS = 7 * 86_400


_CAPTURE_MAGIC = (
    "a1b2c3d4",
    "d4c3b2a1",
    "a1b23c4d",
    "4d3cb2a1",
    "a1b2cd34",
    "34cdb2a1",
    "0a0d0d0a",
)


class Unusable(Exception):
    """Why a file cannot be used, and what to do about it."""


@contextlib.contextmanager
def reading(file: Path, key: str) -> Iterator[None]:
    """Report a fault in `file` as a `ConfigError` of the key that names it."""
    try:
        yield
    except (Unusable, OSError) as error:
        raise ConfigError(f"{key}: {file}: {getattr(error, 'strerror', None) or error}") from None


def kind_of(file: Path) -> Literal["recording", "capture", "text"]:
    """By its first bytes, whatever it is called."""
    if file.exists() and not file.is_file():
        raise Unusable("not a regular file")
    head = _head(file)
    if head[:4].hex() in _CAPTURE_MAGIC:
        return "capture"
    if head.startswith(b"PK\x03\x04"):
        return "recording"
    if name := formats.name_binary(head):
        raise Unusable(name)
    return "text"


@contextlib.contextmanager
def naming_foreign_text(file: Path) -> Iterator[None]:
    """If `file` is refused and is JSON or the like, say that, and not which line was wrong."""
    try:
        yield
    except Unusable as error:
        raise Unusable(formats.name_text(_head(file)) or str(error)) from None


def _head(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(formats.HEAD_BYTES)


def check_span(seconds: float) -> None:
    if seconds > MAX_SPAN_SECONDS:
        raise Unusable(
            f"it spans {seconds / 86_400:,.1f} days, and the limit is 7; "
            "cut it, or remove the entries whose clock was wrong"
        )


def read_once[Result](reader: Callable[..., Result], file: Path, *arguments: Hashable) -> Result:
    """Call `reader(file, *arguments)`, or reuse the result while the file is unchanged."""
    found = file.stat()
    version = found.st_ino, found.st_size, found.st_mtime_ns
    return cast(Result, _remembered(reader, version, file, *arguments))


@functools.lru_cache(maxsize=20)  # a file for each class, and the link's
def _remembered(reader: Callable[..., object], _: Hashable, *arguments: Hashable) -> object:
    return reader(*arguments)
