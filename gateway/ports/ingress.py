"""A class's source on a PULL socket."""

import logging

import zmq

from gateway.config import ClassConfig, Config
from gateway.core.records import Drop
from gateway.ports import sizing
from gateway.ports.monitor import Monitor
from gateway.ports.reader import Reader
from gateway.store.packets import MAX_FRAMES

log = logging.getLogger(__name__)


class Ingress(Reader):
    acknowledges = False

    def __init__(self, config: Config, each: ClassConfig, monitor: Monitor) -> None:
        self._settings, self._monitor = each, monitor
        self._peers = monitor.create(zmq.PULL, each.source, sizing.receive_mark(each.framing))
        self._limit = sizing.max_message_bytes(config, each.framing)
        self._explained: set[Drop] = set()
        super().__init__(self._peers.socket, each.framing, self._limit, sizing.max_frames(each))

    def take(self, count: int, is_behind: bool = False) -> None:
        Reader.take(self, count)
        self._peers.read_while_behind = self.messages if is_behind else None
        if self.refusal and self.refusal[0] not in self._explained:
            self._explain(*self.refusal)

    def account(self, dropped: int, tail: int) -> None:
        """A stock producer is told nothing."""

    def confirm(self, safe: int) -> None:
        """Likewise."""

    def send_away(self) -> None:
        self._monitor.send_away(self._peers)

    @property
    def has_producers(self) -> bool:
        """One that the gateway connected to cannot be sent away, and is not waited for."""
        return bool(self._peers.connections and (self._peers.listener or self.more))

    @property
    def discarded_bytes(self) -> int:
        return self._peers.unread_bytes

    def _explain(self, reason: Drop, size: int) -> None:
        self._explained.add(reason)
        if reason == Drop.OVERSIZE:
            cause = f"over the limit of {self._limit:,} (see max_packet_bytes)"
        elif self._settings.framing == "batch":
            cause = "not one frame holding a count, that many lengths, and their payloads"
        elif self._settings.framing_out == "batch":
            cause = "multipart, which a batch egress cannot carry"
        else:
            cause = f"over {MAX_FRAMES:,} frames"
        log.warning(
            "class %r dropped a message of %s bytes: %s; more like it are only counted",
            *(self._settings.name, f"{size:,}", cause),
        )
