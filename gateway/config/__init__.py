"""One TOML file that describes a site, to the daemon and to the trainer."""

from gateway.config.loading import load_config
from gateway.config.schema import ClassConfig, Config

__all__ = ["ClassConfig", "Config", "load_config"]
