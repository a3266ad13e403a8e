"""One egress at the far end. Sites take short turns at it, so that a flood waits behind itself.

Beyond here, packets wait in one line for all sites. So once a consumer has proved slow, a site with
a backlog gets a turn only when this end of that line is nearly empty.
"""

from collections.abc import Callable, Iterator

from gateway.core.records import NEVER
from gateway.ports.acknowledged_egress import MOST_BYTES, AcknowledgedEgress
from gateway.ports.egress import Egress
from gateway.uplink.receiver.inbox import Fate, Inbox

_TURN_PACKETS = 16
_MOST_TURNS = 256  # at a time, so that other egresses and the network are attended to
# An inbox's class waits at its gateway once this much is held, or less that has waited a while.
_FULL_BYTES, _SLOW_BYTES, _SLOW_NS = 4 << 20, 64 << 10, 50_000_000
_GLANCE_NS = 1_000_000  # nothing signals that the line has emptied
_QUICK_GLANCES = 200  # that find it empty, in a row, for a consumer to be slow no longer


class Outlet:
    def __init__(
        self, sink: Egress | AcknowledgedEgress, max_frames: int, is_clear: Callable[[], bool]
    ) -> None:
        """`is_clear` says whether some consumer has read nearly all that was sent to it."""
        self.sink, self.max_frames, self._is_clear = sink, max_frames, is_clear
        self.confirms = isinstance(sink, AcknowledgedEgress)
        self.has_consumers = False
        self.is_blocked = True
        self.turns: dict[Inbox, None] = {}  # those with packets waiting, in order
        self._changed: set[Inbox] = set()
        self._blocked_ns, self._glance_ns = NEVER, 0  # since when a consumer has had no room
        self._slow_glances = 0  # left before the consumer counts as quick

    @property
    def due_ns(self) -> int:
        """When `deliver` is next needed, unless the sink's descriptor says sooner."""
        if not self.turns or self.is_blocked:
            return NEVER
        return self._glance_ns if self._slow_glances else 0

    @property
    def problem(self) -> str | None:
        """Why its consumer is taking nothing."""
        if not self.has_consumers:
            return "away"
        return "hung" if self.sink.is_hung else "full" if self.is_blocked else None

    def add(self, inbox: Inbox) -> None:
        if inbox.waiting:
            self.turns.setdefault(inbox)

    def note_change(self, inbox: Inbox) -> None:
        self._changed.add(inbox)
        self.add(inbox)

    def deliver(self, now_ns: int) -> set[Inbox]:
        """Hand over what the consumers have room for. Returns the inboxes that have news."""
        if now_ns - self._blocked_ns > _SLOW_NS:
            self._slow_glances = _QUICK_GLANCES
        self.is_blocked = self.confirms and not self.sink.is_ready()
        for inbox in self._order(now_ns):
            if self.is_blocked or (inbox.waiting and not self._serve(inbox, now_ns)):
                break
            self._blocked_ns = NEVER
            del self.turns[inbox]
            self.add(inbox)
        # Asking takes the socket's signal, so the answer is the last word.
        self.is_blocked = not self.sink.is_ready()
        is_full = self.is_blocked and self.has_consumers
        self._blocked_ns = min(self._blocked_ns, now_ns) if is_full else NEVER
        changed, self._changed = self._changed, set()
        return changed

    def stalls(self, inbox: Inbox, now_ns: int) -> bool:
        waited_ns = now_ns - inbox.waiting[0].arrived_ns if inbox.waiting else 0
        is_slow = inbox.held_bytes > _SLOW_BYTES and waited_ns > _SLOW_NS
        is_full = inbox.held_bytes > _FULL_BYTES + MOST_BYTES * self.confirms
        return not self.has_consumers or self.sink.is_hung or is_slow or is_full

    def _order(self, now_ns: int) -> Iterator[Inbox]:
        if not self._slow_glances:
            for _ in range(_MOST_TURNS):
                if not self.turns:
                    break
                yield next(iter(self.turns))
            return
        light = [each for each in self.turns if each.held_packets <= _TURN_PACKETS]
        backlogged = [each for each in self.turns if each.held_packets > _TURN_PACKETS]
        is_clear = False
        if now_ns >= self._glance_ns:
            self._glance_ns, is_clear = now_ns + _GLANCE_NS, self._is_clear()
            self._slow_glances = self._slow_glances - 1 if is_clear else _QUICK_GLANCES
        yield from light + backlogged[:is_clear]

    def _serve(self, inbox: Inbox, now_ns: int) -> bool:
        packets, _, _, fate = inbox.waiting[0]
        if len(self.turns) > 1 or self._slow_glances:
            packets = packets.first(_TURN_PACKETS)
        if fate != Fate.DELIVERED:
            count, done = len(packets.records), 0
        elif isinstance(self.sink, AcknowledgedEgress):
            count, done = self.sink.send(packets, inbox, inbox.label), 0
        else:
            count = done = self.sink.send(packets, inbox.label)
        if count:
            inbox.hand_over(count)
            inbox.acknowledge(done, now_ns)
        self.is_blocked = count < len(packets.records)
        return count > 0
