"""Finds a site's files. Light to import, so that commands which only talk to a daemon are quick."""

import hashlib
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from gateway.errors import ConfigError

SERVICE_CONFIG = Path("/etc/csac-gateway/gateway.toml")
RECEIVER_CONFIG = SERVICE_CONFIG.with_name("receiver.toml")
RECEIVER_METRICS = "127.0.0.1:9465"

_SERVICE_STATE = Path("/var/lib/csac-gateway")
_MAX_CONFIG_BYTES = 1 << 20


def read_toml(file: Path) -> dict[str, Any]:
    """The tables of a configuration file, not yet validated."""
    try:
        with file.open("rb") as stream:
            content = stream.read(_MAX_CONFIG_BYTES + 1)
        if len(content) > _MAX_CONFIG_BYTES:
            raise ConfigError(f"{file}: over 1 MiB, so not a configuration")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hint = "; write ipc_mode as 0o660" if re.search(rb"ipc_mode *= *0\d", content) else ""
        raise ConfigError(f"{file}: not valid TOML: {error}{hint}") from None


def is_receivers(table: dict[str, Any]) -> bool:
    """Whether a file can only be meant for `receive`."""
    classes = table["classes"] if isinstance(table.get("classes"), list) else []
    has_ingress = any(isinstance(each, dict) and "ingress" in each for each in classes)
    return "uplink" in table and "link" not in table and not has_ingress


def read_gateways_toml(file: Path) -> dict[str, Any]:
    if is_receivers(table := read_toml(file)):
        raise ConfigError(
            f"{file}: with no [link] or ingress, this is a receiver's file, which only `receive`, "
            "`status` and `check` take; a receiver reloads on SIGHUP"
        )
    return table


def resolve(folder: Path, written: str) -> Path:
    """The path that a user means, who wrote it with `folder` as the starting point."""
    return folder.absolute() / os.path.expanduser(written)  # noqa: PTH111 - this one never raises


def fingerprint(config_file: Path) -> str:
    """Tells one configuration from another, by where it is."""
    # The file itself is not resolved: replacing it with a new symlink leaves it the same site.
    return hashlib.sha256(bytes(config_file.parent.resolve() / config_file.name)).hexdigest()[:8]


def state_dir(config_file: Path, configured: Path | None) -> Path:
    """Where a site's daemon keeps its control socket, lock and policies."""
    if configured:
        return configured
    if config_file.parent.resolve() == SERVICE_CONFIG.parent:  # the same for its user and for root
        return _SERVICE_STATE / config_file.stem
    home = os.environ.get("XDG_STATE_HOME") or resolve(Path(), "~/.local/state")
    return Path(home, "csac-gateway", f"{config_file.stem}-{fingerprint(config_file)}")


def find_state_dir(config_file: Path) -> Path:
    """`state_dir`, without validating the rest, so that a bad edit cannot hide a daemon."""
    named = read_gateways_toml(config_file).get("state_dir")
    folder = config_file.parent
    return state_dir(config_file, resolve(folder, str(named)) if named else None)
