"""From what a user calls a policy, to one that is ready to serve a site."""

import difflib
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from gateway.config import Config
from gateway.config.schema import RULES
from gateway.core.records import Rule
from gateway.errors import PolicyError
from gateway.policy.metadata import Site
from gateway.site import resolve

if TYPE_CHECKING:
    from gateway.policy.actor import Actor

Policy: TypeAlias = "Rule | Actor"

SHIPPED = Path(__file__).parents[2] / "policies"
MAX_POLICY_BYTES = 16 << 20


def load_policy(config: Config, name: str | None = None) -> Policy:
    """A rule, a shipped policy or a file, by name; by default, the configuration's own."""
    found = locate(name, Path()) if name else locate(config.policy, config.file.parent)
    return found if isinstance(found, Rule) else load_actor(config, found)


def locate(name: str, folder: Path) -> Rule | Path:
    """The rule or the file that a name stands for, with relative paths starting in `folder`."""
    shipped = {file.stem: file for file in SHIPPED.glob("*.onnx")}
    if name in RULES:
        return Rule[name.upper()]
    if name in shipped:
        return shipped[name]
    file = resolve(folder, name)
    if "/" not in name and "." not in name and not file.exists():
        known = [*RULES, *sorted(shipped)]
        close = difflib.get_close_matches(name.lower(), known, n=1)
        advice = f"did you mean {close[0]}?" if close else f"use a file, or {', '.join(known)}"
        raise PolicyError(f"there is no policy called {name!r}; {advice}")
    return file


def load_actor(config: Config, file: Path) -> "Actor":
    """Read a policy file, check that it fits the site, and warm it up. Raises `PolicyError`."""
    from gateway.policy.actor import Actor  # a site that runs a rule never loads onnxruntime

    try:
        actor = Actor(_read(file), file.stem)
        if conflicts := actor.metadata.site.conflicts(Site.of(config)):
            raise PolicyError(f"trained for {'; '.join(conflicts)}; retrain it for this site")
        actor.act(np.zeros((1, len(actor.inputs)), np.float32))
    except PolicyError as error:
        raise PolicyError(f"policy {file}: {error}") from None
    return actor


def policy_name(policy: Policy) -> str:
    return policy.name.lower() if isinstance(policy, Rule) else policy.name


def _read(file: Path) -> bytes:
    try:
        size = file.stat().st_size
        if not file.is_file():
            raise PolicyError("not a regular file")
        if size > MAX_POLICY_BYTES:
            raise PolicyError(f"{size:,} bytes is over the limit of {MAX_POLICY_BYTES >> 20} MiB")
        return file.read_bytes()
    except OSError as error:
        raise PolicyError(str(error.strerror)) from None
