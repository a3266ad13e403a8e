"""Compiles kernels with numba, and caches them safely.

numba's own cache notices a change only in a kernel's own file, so after an upgrade it can run a
caller that has an old callee compiled in. It also fails where nothing is writable. This one is
keyed on every source file that a kernel may call, and is read even when it cannot be written.
Its files hold machine code, which crashes the process if it is damaged, so each has a checksum.

The install's own cache is read first, so what its owner compiled serves every user.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import caching, event

from gateway.system.linking import Kernel

_PACKAGE = Path(__file__).parents[1]
_SEAL_BYTES = 4
# By a kernel's folder, the others that it may call, where those are not just the core and store.
_CALLED = {"core": ["core"], "simulation": ["core", "store", "uplink/pacing"]}


@dataclass(eq=False)
class Work:
    """What the compiler has done while it was watched."""

    compiled: int = 0
    folders: set[Path] = field(default_factory=set)  # the caches that were read or written
    failure: str | None = None  # why a kernel could not be saved

    @property
    def is_installed(self) -> bool:
        """Whether all of it is in the install's own cache, which every user reads."""
        return self.folders <= {_installed_cache()}


class _Progress(event.Listener):  # type: ignore[misc]
    def __init__(self, tell: Callable[[], None]) -> None:
        self._tell = tell

    def on_start(self, _: object) -> None:
        self._tell()

    on_end = on_start


_watchers: list[Work] = []


@contextlib.contextmanager
def watching(on_progress: Callable[[], None] = lambda: None) -> Iterator[Work]:
    """Calls `on_progress` as each function's compilation starts and ends, and never for a load."""
    _watchers.append(work := Work())
    try:
        with event.install_listener("numba:compile", _Progress(on_progress)):
            yield work
    finally:
        _watchers.remove(work)


def share_installed_cache() -> None:
    """Let every user read it, whatever the umask of the process that wrote it."""
    cache = _installed_cache()
    for path in cache.parent, cache, *cache.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            mode, wanted = path.stat().st_mode, 0o555 if path.is_dir() else 0o444
            if mode & wanted != wanted:
                path.chmod(mode | wanted)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call.

    A kernel may call kernels in its own folder, `gateway/core` and `gateway/store`, and the
    simulator's may call `gateway/uplink/pacing` too. It cannot allocate, which spares every call
    the reference counting of its arrays.
    """
    return _compile(function, counts_references=False)


def inlined_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that other kernels call so often that passing its arrays would show."""
    return _compile(function, counts_references=False, forceinline=True)


def viewing_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that views foreign memory as an array, which needs reference counts after all."""
    return _compile(function, counts_references=True)


def _compile[Function: Callable[..., Any]](
    function: Function, counts_references: bool, **options: bool
) -> Function:
    compiled = Kernel(function, error_model="numpy", _nrt=counts_references, **options)
    compiled._cache = _Cache(function)
    return cast(Function, compiled)


@functools.cache
def _digest(folder: Path) -> str:
    sources = {Path(__file__), Path(__file__).with_name("linking.py"), *folder.glob("*.py")}
    for shared in _CALLED.get(folder.name, ["core", "store"]):
        sources.update((_PACKAGE / shared).glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(sources))).hexdigest()[:16]


def _installed_cache() -> Path:
    return _PACKAGE / "__pycache__" / ("checked-kernels" if numba.config.BOUNDSCHECK else "kernels")


@functools.cache
def _own_cache() -> Path:
    """The one that this process writes."""
    installed = _installed_cache()
    name = installed.name
    if numba.config.CACHE_DIR:
        return Path(numba.config.CACHE_DIR, name)
    if os.access(next(filter(os.path.exists, [installed, *installed.parents])), os.W_OK):
        return installed
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(home, "csac-gateway", name)


class _Locator(caching.InTreeCacheLocator):  # type: ignore[misc]
    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> _Locator:
        return cls(function, file)

    def get_cache_path(self) -> str:
        folder = Path(self._py_file).parent
        return str(_own_cache() / f"{folder.name}-{_digest(folder)}")


class _Implementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A kernel's index and data files. One that is damaged or stale counts as missing."""

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))
        self._note_use("saved", key)

    def load(self, key: Any) -> Any:
        # The index is written first, so a crash can leave it naming another signature's code.
        saved_key, data = super().load(key) or (None, None)
        if saved_key != key:
            return None
        self._note_use("loaded", key)
        return data

    def _note_use(self, verb: str, key: Any) -> None:
        if numba.config.DEBUG_CACHE:
            print(f"[cache] data {verb} for {self._load_index().get(key)!r}")
        for work in _watchers:
            work.folders.add(Path(self._cache_path).parent)

    def _load_index(self) -> Any:
        return self._load_data(self._index_name) or {}

    def _save_index(self, overloads: Any) -> None:
        self._save_data(self._index_name, overloads)

    def _load_data(self, name: str) -> Any:
        try:
            content = memoryview(Path(self._data_path(name)).read_bytes())
        except OSError:
            return None
        seal, body = content[:_SEAL_BYTES], content[_SEAL_BYTES:]
        return pickle.loads(body) if seal == self._seal(name, body) else None

    def _save_data(self, name: str, data: Any) -> None:
        body = self._dump(data)
        with self._open_for_write(self._data_path(name)) as stream:
            stream.write(self._seal(name, body) + body)

    def _seal(self, name: str, body: bytes | memoryview) -> bytes:
        """A checksum that holds only under this name, numba and source."""
        origin = zlib.crc32(repr((name, self._version, self._source_stamp)).encode())
        return zlib.crc32(body, origin).to_bytes(_SEAL_BYTES, "little")


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    """A cache that cannot be used, being read-only, full or damaged, costs only compile time."""

    _impl_class = _Implementation

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        names = self._impl.filename_base, self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self.cache_path, *names)
        self._installed = _Files(str(_installed_cache() / Path(self.cache_path).name), *names)

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        key = self._index_key(signature, context.codegen())
        if data := self._installed.load(key) or self._cache_file.load(key):
            return self._impl.rebuild(context, data)
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        failure = None
        try:
            super().save_overload(signature, result)
        except OSError as error:
            failure = f"cannot write to {_own_cache()}: {error.strerror}"
        for work in _watchers:
            work.compiled, work.failure = work.compiled + 1, work.failure or failure
