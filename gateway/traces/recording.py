"""A daemon's history as a file: a zip archive that `numpy.load` opens. It holds no payloads."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, ValidationError

from gateway.config import Config
from gateway.config.loading import validate
from gateway.config.rules import RULES
from gateway.policy.names import Candidate
from gateway.traces.files import Unusable, kind_of, read_once, reading
from gateway.traces.formats import name_zip

FORMAT = 2

_HEADER, _POLICY = "recording.json", "policy.onnx"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    TypeError,
    MemoryError,
    RuntimeError,
)
_MAX_BYTES = 1 << 30  # unpacked; four times what a daemon keeps
_ROWS_AT_A_TIME = 2_048
_MAX_SLOT_PACKETS = 10_000_000
# Each array, its type, and whether it has a column for each class.
_ARRAYS = {
    "packets": (np.uint32, True),
    "bytes": (np.uint32, True),
    "blocked": (np.bool_, True),
    "refused": (np.bool_, True),
    "capacity": (np.float32, False),
    "guessed": (np.bool_, False),
    "delay_ms": (np.float32, True),
    "missed": (np.uint32, True),
}
_SINCE_FORMAT = {"delay_ms": 2, "missed": 2}


class RecordedPath(BaseModel):
    """What an uplink learned of the way to its receiver."""

    round_trip_ms: float = Field(gt=0, le=600_000)  # with no queue
    loss: float = Field(ge=0, le=1)  # on the way out, leaving aside what the gateway caused
    buffer_bytes: int | None = Field(None, ge=1, le=1 << 40)  # known only if it kept overflowing


class Header(BaseModel):
    format: int = FORMAT
    ended: str  # in UTC, as ISO 8601
    slot_ms: float = Field(ge=1, le=1_000)
    unit: Literal["packets", "bytes"]
    classes: list[str] = Field(min_length=1)
    policy: str  # in service at the end
    settings: dict[str, Any]  # the whole configuration, with its defaults filled in
    path: RecordedPath | None = None  # if an uplink ever heard from its receiver; not in format 1

    @property
    def arrays(self) -> list[str]:
        """The names of those that its format has."""
        return [n for n in _ARRAYS if n not in _SINCE_FORMAT or _SINCE_FORMAT[n] <= self.format]


@dataclass(frozen=True)
class Recording:
    """Arrays have a row for each slot."""

    header: Header
    policy: Candidate
    packets: NDArray[np.uint32]  # offered to each class, whether or not they were kept
    bytes: NDArray[np.uint32]
    blocked: NDArray[np.bool_]  # its producers were made to wait, so they may have had more
    refused: NDArray[np.bool_]  # its consumer was away or full, which a replay leaves out
    capacity: NDArray[np.float32]  # in the header's unit. A measured link's includes headers
    guessed: NDArray[np.bool_]  # a measured link was not full, so it may have carried more
    # What the daemon achieved; with an uplink, as far as the receiver. Format 1 has neither.
    delay_ms: NDArray[np.float32] | None = None  # Eq. 7, or 0 in a slot that was not active
    missed: NDArray[np.uint32] | None = None

    @property
    def has_uplink(self) -> bool:
        return bool(self.header.settings.get("uplink"))

    @property
    def seconds(self) -> float:
        return len(self.capacity) * self.header.slot_ms / 1000

    def require_slots_of(self, slot_ms: float) -> None:
        if slot_ms != self.header.slot_ms:
            raise Unusable(
                f"it was recorded with slot_ms = {self.header.slot_ms:g}, not {slot_ms:g}; "
                "use the same, or record again"
            )

    def is_of_link(self, config: Config) -> bool:
        """Whether the configuration still describes the link that was recorded."""
        recorded, now = self.header.settings.get("link", {}), config.link.model_dump(mode="json")
        return all(recorded.get(key) == value for key, value in now.items() if key != "file") and (
            Path(recorded.get("file", "")).name == Path(now.get("file", "")).name
        )


def pack(recording: Recording) -> bytes:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        # Not `writestr`, which dates a member by the clock: zip has only the years 1980 to 2107.
        with archive.open(_HEADER, "w") as member:
            member.write(recording.header.model_dump_json(indent=2).encode())
        if recording.policy.content:
            with archive.open(_POLICY, "w") as member:
                member.write(recording.policy.content)
        for name in recording.header.arrays:
            with archive.open(f"{name}.npy", "w") as member:
                _save(member, getattr(recording, name))
    return content.getvalue()


def _save(stream: IO[bytes], array: NDArray[Any]) -> None:
    """As `numpy.save` does, but a little at a time, so that it never holds the GIL for long."""
    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(stream, header)
    for start in range(0, len(array), _ROWS_AT_A_TIME):
        stream.write(array[start : start + _ROWS_AT_A_TIME].tobytes())


def read_recording(file: Path) -> Recording:
    """Raises `Unusable`."""
    if kind_of(file) != "recording":
        raise Unusable("not a recording; make one with `csac-gateway record`")
    return read_once(_read, file)


def recorded_config(file: Path) -> Config:
    """The settings that a recording was made under. Raises `ConfigError`."""
    with reading(file, "recording"):
        return validate(Config, read_recording(file).header.settings, file)


def _read(file: Path) -> Recording:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            if _HEADER not in names:
                raise Unusable(name_zip(names))
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise Unusable("it unpacks to over 1 GiB, which no recording does")
            header = _header(archive.read(_HEADER))
            policy = archive.read(_POLICY) if _POLICY in names else None
            arrays = {name: np.load(archive.open(f"{name}.npy")) for name in header.arrays}
    except _DAMAGE:
        raise Unusable("the recording is damaged or cut short; copy or record it again") from None
    _check(header, arrays)
    if policy is None and header.policy not in RULES:
        raise Unusable(f"the recording is damaged: it has no {_POLICY}")
    return Recording(header, Candidate(header.policy, policy, f"in {file}"), **arrays)


def _header(content: bytes) -> Header:
    fields = json.loads(content)
    if fields["format"] > FORMAT:
        raise Unusable(
            f"its format is {fields['format']}, newer than the {FORMAT} that this version reads; "
            "upgrade csac-gateway"
        )
    try:
        return Header.model_validate(fields)
    except ValidationError as error:
        raise Unusable(f"its {error.errors()[0]['loc'][0]} is missing or damaged") from None


def _check(header: Header, arrays: dict[str, NDArray[Any]]) -> None:
    slots = arrays["capacity"].size
    for name in header.arrays:
        kind, by_class = _ARRAYS[name]
        shape = (slots, len(header.classes)) if by_class else (slots,)
        if arrays[name].dtype != kind or arrays[name].shape != shape:
            raise Unusable(f"{name}.npy should hold {np.dtype(kind)} in the shape {shape}")
    if not slots:
        raise Unusable("the recording has no slots")
    for name in "capacity", "delay_ms":
        if name in arrays and not ((arrays[name] >= 0) & (arrays[name] < 1e15)).all():
            raise Unusable(f"{name}.npy has a value that is negative, or not a number")
    if arrays["packets"].max() > _MAX_SLOT_PACKETS:
        raise Unusable(f"packets.npy has a slot of over {_MAX_SLOT_PACKETS:,} packets")
