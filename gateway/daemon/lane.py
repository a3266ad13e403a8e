"""One class's way through the daemon: ingress, spool, egress."""

import logging
import time

import zmq

from gateway.config import ClassConfig
from gateway.config.addresses import Endpoint
from gateway.core.records import Drop
from gateway.scheduler import Scheduler
from gateway.uplink.channel import Channel
from gateway.uplink.sender import Sender
from gateway.wire import sizing
from gateway.wire.egress import Egress
from gateway.wire.ingress import MAX_FRAMES, Ingress, Stop
from gateway.wire.monitor import Monitor
from gateway.wire.peers import Peers
from gateway.wire.spool import Spool

log = logging.getLogger(__name__)

# Plain integers, because an enum's members are slow to reach from a hot loop.
_DRAINED, _REFUSED, _NO_ROOM = int(Stop.DRAINED), int(Stop.REFUSED), int(Stop.NO_ROOM)
_ABANDON_SECONDS = 0.5


class Lane:
    """Keeps a class's payloads in step with its queue in the scheduler."""

    def __init__(
        self,
        scheduler: Scheduler,
        index: int,
        peers: Peers,
        ingress: Ingress,
        spool: Spool,
        egress: Egress | Channel,
    ) -> None:
        self.index, self.ingress, self.spool, self.egress = index, ingress, spool, egress
        self.peers = peers
        self.unread = True  # the ingress may hold messages
        self.paused = False  # there is no room for them until something is sent
        self.is_holding = False  # it has paused, and has not caught up since
        self.refused = False  # the consumer took less than it was offered
        self._scheduler = scheduler
        self._settings = scheduler.config.classes[index]
        self._blocks = self._settings.when_full == "block"
        self._explained: set[Drop] = set()

    def pull(self, now_ns: int) -> None:
        """Read some arrivals, send those that may go at once, and queue the rest."""
        scheduler, index = self._scheduler, self.index
        if self._blocks:
            packets, size = scheduler.room(index)
            sizes, stop = self.ingress.read(packets + 1, size + 1)  # one more shows if any waits
        else:
            sizes, stop = self.ingress.read()
        self.unread = more = stop != _DRAINED or len(sizes) == len(self.spool.sizes)
        if stop == _REFUSED:
            self._count_refusal()
        elif stop == _NO_ROOM:
            self.paused = True
        if not len(sizes) and not self.is_holding:
            return
        passed = scheduler.passable(index, sizes, now_ns)
        if passed:
            passed = self.send(passed)
        received, _, evicted, kept = scheduler.admit(index, sizes, now_ns, passed, more)
        if received:
            self.spool.settle(kept, evicted)
        if passed + received < len(sizes):
            self.paused = self.unread = True
        self.is_holding = self.paused or (self.is_holding and more)
        self.peers.read_while_behind = self.ingress.messages if self.is_holding else None

    def send(self, count: int) -> int:
        """Offer packets to the consumer, and return how many it took."""
        sent = self.egress.send(self.spool, count)
        self.refused |= sent < count
        if sent:
            self.paused = False
        return sent

    def retune(self) -> None:
        """Follow the scheduler's configuration."""
        self._settings = self._scheduler.config.classes[self.index]
        self._blocks = self._settings.when_full == "block"
        self.paused = False

    @property
    def intake_packets(self) -> int:
        """What a full queue and one producer's ZeroMQ buffer hold, if each message is a packet."""
        return self._settings.buffer_packets + sizing.receive_mark(self._settings.framing)

    def abandon(self) -> int:
        """Throw away what can still be read, and return how many packets that was."""
        count, until = 0, time.monotonic() + _ABANDON_SECONDS
        self.spool.drop_queued()
        while time.monotonic() < until:
            sizes, stop = self.ingress.read()
            self.spool.drop(len(sizes))
            count += len(sizes) + (stop == _REFUSED)
            if stop == _DRAINED and not len(sizes):
                if not (self.peers.listener and self.peers.connections):
                    break
                time.sleep(0.001)  # a producer's kernel may be sending the rest
        return count

    def _count_refusal(self) -> None:
        reason, size = self.ingress.refusal
        self._scheduler.reject(self.index, reason, 1, size)
        if reason in self._explained:
            return
        self._explained.add(reason)
        if reason == Drop.OVERSIZE:
            limit = sizing.max_message_bytes(self._scheduler.config, self._settings.framing)
            cause = f"over the limit of {limit:,} (see max_packet_bytes)"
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


def open_lanes(
    scheduler: Scheduler,
    monitor: Monitor,
    peak_capacity: float,
    uplink: Sender | None = None,
) -> list[Lane]:
    """A lane for each class, which ends in the uplink, or else in an egress that it may share."""
    config, lanes = scheduler.config, []
    egresses: dict[Endpoint, Egress] = {}

    def open_egress(each: ClassConfig) -> Egress:
        assert each.egress is not None
        if each.egress not in egresses:
            mark = sizing.send_mark(config, each, peak_capacity)
            socket = monitor.create(zmq.PUSH, each.egress, mark).socket
            egresses[each.egress] = Egress(socket, each.framing_out)
        return egresses[each.egress]

    for index, each in enumerate(config.classes):
        egress = Channel(uplink, scheduler, index) if uplink else open_egress(each)
        spool = Spool(sizing.spool_bytes(config, each))
        peers = monitor.create(zmq.PULL, each.ingress, sizing.receive_mark(each.framing))
        ingress = Ingress(
            peers.socket,
            spool,
            each.framing,
            sizing.max_message_bytes(config, each.framing),
            max_frames=1 if each.framing_out == "batch" else MAX_FRAMES,
        )
        lanes.append(Lane(scheduler, index, peers, ingress, spool, egress))
    return lanes
