"""One egress at the far end. Sites take short turns at it, so that a flood waits behind itself."""

from typing import Protocol

from gateway.store.packets import Bytes, Packets
from gateway.uplink.receiver.inbox import Inbox

_TURN_PACKETS = 16
_MOST_TURNS = 256  # at a time, so that other egresses and the network are attended to
# An inbox's class waits at its gateway once this much is held, or less that has waited a while.
_FULL_BYTES, _SLOW_BYTES, _SLOW_NS = 4 << 20, 64 << 10, 50_000_000


class LabellingSink(Protocol):
    descriptor: int | None

    def is_ready(self) -> bool: ...

    def send(self, packets: Packets, label: Bytes) -> int: ...


class Outlet:
    def __init__(self, sink: LabellingSink, max_frames: int) -> None:
        self.sink, self.max_frames = sink, max_frames
        self.has_consumers = False
        self.is_blocked = True
        self.turns: dict[Inbox, None] = {}  # those that hold packets, in order

    def add(self, inbox: Inbox) -> None:
        if inbox.held:
            self.turns.setdefault(inbox)

    def deliver(self, now_ns: int) -> set[Inbox]:
        """Hand over what the consumers have room for. Returns the inboxes that it came from."""
        served, self.is_blocked = set(), False
        for _ in range(_MOST_TURNS):
            if not self.turns or self.is_blocked:
                break
            inbox = next(iter(self.turns))
            if inbox.held and not self._serve(inbox, now_ns):
                break
            served.add(inbox)
            del self.turns[inbox]
            self.add(inbox)
        # Asking takes the socket's signal, so the answer is the last word.
        self.is_blocked = not self.sink.is_ready()
        return served

    def stalls(self, inbox: Inbox, now_ns: int) -> bool:
        is_slow = inbox.held_bytes > _SLOW_BYTES and now_ns - inbox.held[0].arrived_ns > _SLOW_NS
        return not self.has_consumers or is_slow or inbox.held_bytes > _FULL_BYTES

    def _serve(self, inbox: Inbox, now_ns: int) -> bool:
        packets, _, _, is_malformed = inbox.held[0]
        if len(self.turns) > 1:
            packets = packets.first(_TURN_PACKETS)
        count = len(packets.records) if is_malformed else self.sink.send(packets, inbox.label)
        if count:
            inbox.release(count, now_ns)
        self.is_blocked = count < len(packets.records)
        return count > 0
