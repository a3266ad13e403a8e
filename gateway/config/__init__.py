"""One TOML file that describes a site, to the daemon and to the trainer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.config.loading import load_config
    from gateway.config.schema import ClassConfig, Config

__all__ = ["ClassConfig", "Config", "load_config"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command which only finds a daemon does not build the schema.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(
        import_module("gateway.config." + ("loading" if name.islower() else "schema")), name
    )
