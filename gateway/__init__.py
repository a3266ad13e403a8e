"""A packet scheduler for edge gateways that keeps deadline budgets."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gateway.config import Config, load_config
    from gateway.ports.consumer import Consumer
    from gateway.ports.producer import Producer
    from gateway.scheduler.scheduler import Scheduler

__all__ = ["Config", "Consumer", "Producer", "Scheduler", "load_config"]

_HOMES = {"Config": "config", "load_config": "config", "Scheduler": "scheduler.scheduler"}
_HOMES |= {"Consumer": "ports.consumer", "Producer": "ports.producer"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that a command which needs no kernels does not wait for numba.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"gateway.{_HOMES[name]}"), name)
