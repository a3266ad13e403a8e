"""Which kernels each program needs. A service loads its own first, so that no packet waits."""

import logging
import os
from collections.abc import Callable
from functools import partial

import numpy as np

from gateway.config import Config
from gateway.core.records import ARRIVAL, CORE, MAX_CLASSES, PACKET
from gateway.daemon.history import History
from gateway.errors import GatewayError
from gateway.ports import acknowledged_egress, acknowledged_ingress, egress, reader
from gateway.scheduler import scheduler
from gateway.store import keeper, packets
from gateway.store import log as packet_log
from gateway.system import jit
from gateway.system.supervisor import Supervisor
from gateway.traces import arrivals
from gateway.uplink import stream
from gateway.uplink.pacing.pacer import Pacer

log = logging.getLogger(__name__)

Loader = Callable[[], object]


def _load_history(classes: int, has_uplink: bool) -> None:
    """Its kernels depend on the shape of a row."""
    shape = {"classes": [None] * classes, "uplink": has_uplink, "history_minutes": 0, "slot_ms": 1}
    History(Config.model_construct(None, **shape), np.zeros(1, CORE))


def _load_traffic() -> None:
    arrivals._walk(np.zeros(0, bool), 0.0, 0.0, np.zeros((0, 0)), np.zeros((0, 0), bool))


_SINKS: list[Loader] = [packets.load_kernels, egress.load_kernels, acknowledged_egress.load_kernels]
_RECEIVER: list[Loader] = [*_SINKS, stream.load_kernels]
_GATEWAY: list[Loader] = [
    *_SINKS,
    reader.load_kernels,
    acknowledged_ingress.load_kernels,
    partial(scheduler.load_kernels, PACKET),
    packet_log.load_kernels,
    keeper.load_kernels,
]
_UPLINK: list[Loader] = [stream.load_kernels, partial(Pacer, 1.0, sees_loss=True)]
_HISTORIES: list[Loader] = [
    partial(_load_history, classes + 1, has_uplink)
    for classes in range(MAX_CLASSES)
    for has_uplink in (False, True)
]
# For a `Scheduler` in another program, and for `loadgen` and `demo`.
_OTHERS: list[Loader] = [partial(scheduler.load_kernels, ARRIVAL), _load_traffic]


def load_gateway(config: Config) -> None:
    history = partial(_load_history, len(config.classes), bool(config.uplink))
    _start_with([*_GATEWAY, history, *(_UPLINK if config.uplink else [])])


def load_receiver() -> None:
    _start_with(_RECEIVER)


def build_all() -> jit.Work:
    """Leave every kernel in a cache that any user may read, or raise `GatewayError`."""
    mask = os.umask(0o022)
    try:
        with jit.watching() as work:
            for load in (*_RECEIVER, *_GATEWAY, *_HISTORIES, *_UPLINK, *_OTHERS):
                load()
                if work.failure:
                    raise GatewayError(
                        f"{work.failure}; run this as the install's owner, or set "
                        "NUMBA_CACHE_DIR to a folder that can be written"
                    )
    finally:
        os.umask(mask)
    return work


def _start_with(loaders: list[Loader]) -> None:
    supervisor, is_announced = Supervisor(), False

    def note_progress() -> None:
        nonlocal is_announced
        if not is_announced:
            log.info("compiling kernels, which `csac-gateway compile` can do ahead of a start")
        is_announced = True
        supervisor.compiling()

    with jit.watching(note_progress) as work:
        for load in loaders:
            load()
    if work.failure:
        log.warning("the next start will compile again: %s", work.failure)
