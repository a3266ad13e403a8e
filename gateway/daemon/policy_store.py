"""The policies that a daemon has accepted, and its choice among them, in `state_dir`."""

import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from gateway.config.rules import RULES
from gateway.errors import GatewayError, PolicyError
from gateway.policy.names import Candidate, fetch
from gateway.system.files import write_atomically


class Entry(BaseModel):
    """A name, with the digest of its file unless it is a rule."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str | None = Field(pattern="^[0-9a-f]+$")

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        return cls(name=candidate.name, digest=candidate.digest)

    @model_validator(mode="after")
    def _is_a_rule_or_a_file(self) -> Self:
        if self.digest is None and self.name not in RULES:
            raise ValueError(f"{self.name!r} is not a rule")
        return self


class Choice(BaseModel):
    """It holds as long as the configuration's `policy`, and a user's file there, are `basis`."""

    format: Literal[1] = 1
    basis: Entry
    current: Entry
    previous: Entry | None = None


class PolicyStore:
    """`choice.json`, and `policies/DIGEST.onnx` for the two that it names."""

    def __init__(self, folder: Path) -> None:
        self._file, self._copies = folder / "choice.json", folder / "policies"

    def read(self) -> Choice | None:
        """Raises `PolicyError` if there is a choice, and it cannot be read."""
        try:
            return Choice.model_validate_json(self._file.read_bytes())
        except FileNotFoundError:
            return None
        except OSError as error:
            raise PolicyError(f"{self._file}: {error.strerror}") from None
        except ValidationError:
            raise PolicyError(f"{self._file} is damaged, or from a newer version") from None

    def fetch(self, entry: Entry) -> Candidate:
        """Raises `PolicyError` if the copy is missing or altered."""
        if entry.digest is None:
            return Candidate(entry.name)
        copy = fetch(str(self._copy(entry.digest)))
        if copy.digest != entry.digest:
            raise PolicyError(f"policy {copy.origin}: the saved copy of {entry.name} is damaged")
        return Candidate(entry.name, copy.content, copy.origin)

    def write(self, choice: Choice, candidates: Iterable[Candidate]) -> None:
        """Save a choice and its new policies. After a `GatewayError`, the old choice stands."""
        wanted = {entry.digest for entry in (choice.current, choice.previous) if entry}
        for each in candidates:
            if not (each.content and each.digest and each.digest in wanted):
                continue
            try:
                self._copies.mkdir(exist_ok=True)
            except OSError as error:
                raise GatewayError(f"cannot make {self._copies}: {error.strerror}") from None
            write_atomically(self._copy(each.digest), each.content)
        write_atomically(self._file, choice.model_dump_json(indent=2).encode())
        for copy in self._copies.glob("*.onnx"):
            if copy.stem not in wanted:
                with contextlib.suppress(OSError):
                    copy.unlink()

    def _copy(self, digest: str) -> Path:
        return self._copies / f"{digest}.onnx"
