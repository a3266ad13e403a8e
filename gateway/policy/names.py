"""What a policy's name stands for. Light to import, like `config.locations`."""

import difflib
import hashlib
from dataclasses import dataclass
from pathlib import Path

from gateway.config.locations import resolve
from gateway.config.rules import RULES
from gateway.errors import PolicyError

SHIPPED = Path(__file__).parents[2] / "policies"
MAX_POLICY_BYTES = 16 << 20


@dataclass(frozen=True)
class Candidate:
    """A rule, or the content of a policy file, which nothing has checked yet."""

    name: str
    content: bytes | None = None
    origin: str = ""  # for messages

    @property
    def digest(self) -> str | None:
        return None if self.content is None else digest_of(self.content)


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def shipped_policies() -> dict[str, Path]:
    return {file.stem: file for file in SHIPPED.glob("*.onnx")}


def locate(name: str, folder: Path = Path()) -> Path | None:
    """The file that a name stands for, starting from `folder`; or None, for a rule."""
    if name in RULES:
        return None
    if name in (shipped := shipped_policies()):
        return shipped[name]
    file = resolve(folder, name)
    if "/" not in name and "." not in name and not file.exists():
        known = [*RULES, *sorted(shipped)]
        close = difflib.get_close_matches(name.lower(), known, n=1)
        advice = f"did you mean {close[0]}?" if close else f"use a file, or {', '.join(known)}"
        raise PolicyError(f"there is no policy called {name!r}; {advice}")
    return file


def fetch(name: str, folder: Path = Path()) -> Candidate:
    """Read a rule, a shipped policy or a file. Raises `PolicyError`."""
    file = locate(name, folder)
    if file is None:
        return Candidate(name)
    try:
        size = file.stat().st_size
        if not file.is_file():
            raise PolicyError(f"policy {file}: not a regular file")
        if size > MAX_POLICY_BYTES:
            raise PolicyError(
                f"policy {file}: {size:,} bytes is over the limit of {MAX_POLICY_BYTES >> 20} MiB"
            )
        label = "".join(each if each.isprintable() else "?" for each in file.stem)
        return Candidate(label, file.read_bytes(), str(file))
    except OSError as error:
        raise PolicyError(f"policy {file}: {error.strerror}") from None
