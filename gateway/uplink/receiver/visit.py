"""The receiver's end of one connection."""

from typing import TYPE_CHECKING

from gateway.uplink import protocol
from gateway.uplink.carriers.interface import CONTROL, Connection, Problem
from gateway.uplink.pacing.records import REPORT_NS
from gateway.uplink.protocol import (
    Copy,
    Delivered,
    Figures,
    Hello,
    Progress,
    Refusal,
    Report,
    Setup,
    Stalled,
    Welcome,
)
from gateway.uplink.receiver.inbox import Inbox
from gateway.uplink.receiver.outlet import Outlet

if TYPE_CHECKING:
    from gateway.uplink.receiver.sites import Receiver


class Visit:
    def __init__(self, receiver: Receiver, connection: Connection, now_ns: int) -> None:
        self.connection, self.opened_ns = connection, now_ns
        self.hello: Hello | None = None
        self.routes: list[tuple[Inbox, Outlet]] = []  # by class, once it is welcome
        self.report_ns = self._soonest_ns = 0  # no sooner than this, and than that in a hurry
        self._setup: Setup | None = None
        self._has_taken = False  # since the last report
        self._receiver, self._control, self._stalled = receiver, bytearray(), 0

    def welcome(self, routes: list[tuple[Inbox, Outlet]], is_new: bool, now_ns: int) -> None:
        assert self.hello is not None
        self.routes, counts = routes, self.hello.classes.values()
        progress = []
        for (inbox, outlet), count in zip(routes, counts, strict=True):
            packets, offset, last_ns = inbox.resume(count, is_new, self.hello.splits)
            progress.append(Progress(packets, offset, now_ns - last_ns, outlet.confirms))
        self.connection.write(CONTROL, protocol.frame(Welcome(progress)))
        self.report(now_ns)

    def report(self, now_ns: int) -> None:
        """Say what has come, what has been delivered, and which classes are to wait."""
        if latest := self.connection.latest():
            mark, arrived_ns, marks, size = latest
            self.connection.post(Report(mark, arrived_ns, now_ns, marks, size).encode())
        else:  # TCP has no mark before the first packet, but the gateway still awaits an answer
            self.connection.post(protocol.PONG)
        messages: list[protocol.Message] = []
        for channel, (inbox, _) in enumerate(self.routes, 1):
            messages += [Delivered(channel, *each) for each in inbox.unreported]
            inbox.unreported.clear()
        if (stalled := self._stalls(now_ns)) != self._stalled:
            self._stalled = stalled
            messages.append(Stalled(stalled))
        if messages:
            self.connection.write(CONTROL, b"".join(map(protocol.frame, messages)))
        self.connection.flush(now_ns)
        self.report_ns = self._soonest_ns = now_ns + REPORT_NS
        self._has_taken = False

    def has_news(self, now_ns: int) -> bool:
        return self._stalls(now_ns) != self._stalled

    def on_data(self, channel: int, offset: int, data: bytes, now_ns: int) -> None:
        try:
            if channel != CONTROL:
                self._take(channel, offset, data, now_ns)
                return
            self._control += data
            for message in protocol.unframe(self._control):
                self._obey(message, now_ns)
        except Refusal as refusal:
            self._receiver.refuse(self, refusal, now_ns)

    def on_note(self, note: bytes, now_ns: int) -> None:
        try:
            message = protocol.parse(note)
            if isinstance(message, Copy) and message.offset >= 0:
                self._take(*message, now_ns)
            elif message == protocol.PING:
                self._receiver.owe_report(self)
            elif message != protocol.PONG:
                raise Refusal("malformed", "it sent a note out of turn")
        except Refusal as refusal:
            self._receiver.refuse(self, refusal, now_ns)

    def on_closed(self, problem: Problem, now_ns: int) -> None:
        self._receiver.part(self, problem.text)

    def _obey(self, message: protocol.Message, now_ns: int) -> None:
        classes = len(self.routes)  # none until it is welcome, or once it has been replaced
        if isinstance(message, Hello) and not self.hello:
            self.hello = message
            self._receiver.admit(self, now_ns)
        elif isinstance(message, Setup) and 0 < classes == len(message.limits):
            self._setup = message
        elif isinstance(message, Figures) and self._setup and 0 < classes == len(message.classes):
            assert self.hello is not None
            board = self._receiver.sites[self.connection.site].board
            board.post(self.hello, self._setup, message, now_ns)
            self._receiver.owe_report(self)
        else:
            raise Refusal("malformed", "it sent a message out of turn")

    def _take(self, channel: int, offset: int, data: bytes, now_ns: int) -> None:
        if not 0 < channel <= len(self.routes):
            raise Refusal("malformed", "it sent a class that its hello did not name")
        inbox, outlet = self.routes[channel - 1]
        inbox.add(offset, data)
        if not inbox.is_unhurried:
            self.report_ns = self._soonest_ns
        elif not self._has_taken:
            self.report_ns = now_ns + protocol.UNHURRIED_NS
        self._has_taken, self._receiver.fresh[inbox] = True, outlet
        self._receiver.owe_report(self)

    def _stalls(self, now_ns: int) -> int:
        routes = enumerate(self.routes)
        return sum(outlet.stalls(inbox, now_ns) << index for index, (inbox, outlet) in routes)
