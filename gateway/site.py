"""Finds a site's files. Light to import, so that commands which only talk to a daemon are quick."""

import tomllib
from pathlib import Path
from typing import Any

from gateway.errors import ConfigError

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
        raise ConfigError(f"{file}: not valid TOML: {error}") from None
