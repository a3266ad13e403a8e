"""A class's egress. A packet is acknowledged once the broker has acknowledged its message.

It is the class's consumer only while it has a broker. So whatever a connection leaves
unacknowledged comes again from the parent, and an absent broker is an absent consumer.
"""

import functools
from collections import deque
from dataclasses import dataclass
from time import monotonic

import zmq

from gateway.config.topics import prefix_for
from gateway.ports.batches import unpack
from gateway.ports.mqtt.client import FAILURE, MAX_PACKET_BYTES, Client, Ending, name_code
from gateway.ports.mqtt.end import LONGEST_PAUSE_SECONDS, End
from gateway.ports.mqtt.message import Message, Unfit, from_packet
from gateway.ports.mqtt.plan import EgressPlan
from gateway.ports.receipts import LEASE

_MOST_FLYING = 1_000
_MOST_FLYING_3 = 20  # 3.1.1 cannot say how many it takes, and this is Mosquitto's default
_HEADER_BYTES = 13  # of a PUBLISH, at most
_PARTING_MS = 500
_TOO_LARGE = 0x95
_PASSING = {0x96, 0x97}  # Message rate too high, Quota exceeded
# Reasons for a DISCONNECT that no message can be to blame for: the broker is busy, stopping or has
# moved, or a keep-alive, a takeover or a limit on connections has ended this one.
_BLAMELESS = {0x89, 0x8B, 0x8D, 0x8E, 0x9C, 0x9D, 0x9F, 0xA0}
_STRIKES = 3
_HANG_UP_SECONDS, _PASSING_SECONDS = 3, 60  # for which a message is tried


@dataclass(slots=True)
class _Flight:
    lease: int
    count: int  # of the lease's packets, up to and with this one
    message: Message | None = None  # until it is done with
    unfit: Unfit | None = None


class Suspicion:
    """Finds the message that a broker hangs up on, which is all that 3.1.1 can do to refuse one.

    After a hang-up, those that were under way go one at a time. One is to blame when it alone has
    ended several connections in a row, over some seconds. A quota is given a minute to pass.
    """

    def __init__(self) -> None:
        self.unproven = 0
        self._suspect: Message | None = None
        self._strikes, self._tried_seconds, self._ended_at = 0, 0.0, 0.0
        self._refusal: int | None = None  # of the suspect, for a reason that may pass

    def note_ending(self, ending: Ending, flying: list[Message], now: float) -> None:
        is_told = ending.code is not None and ending.code not in _BLAMELESS
        if not flying or not (ending.is_hang_up or ending.is_garbled or is_told):
            self._suspect = None
            return
        if flying == [self._suspect]:
            self._strikes += 1
            # Time for which the broker was away is no evidence.
            self._tried_seconds += min(now - self._ended_at, LONGEST_PAUSE_SECONDS)
        else:
            self._strikes, self._tried_seconds, self._refusal = 0, 0.0, None
        if ending.code in _PASSING:
            self._refusal = ending.code
        self._suspect, self._ended_at = flying[0], now
        self.unproven = max(self.unproven, len(flying))

    def note_done(self, message: Message) -> None:
        self.unproven -= 1
        if message == self._suspect:
            self._suspect = None

    def verdict(self, message: Message) -> Unfit | None:
        """Why it should be tried no more."""
        if self._strikes < _STRIKES or message != self._suspect:
            return None
        if self._tried_seconds < (_PASSING_SECONDS if self._refusal else _HANG_UP_SECONDS):
            return None
        if self._refusal:
            return _refused(message, self._refusal)
        return Unfit("hung_up", f"the broker hangs up each time on {_topic(message)}")


class Publisher(End):
    def __init__(self, plan: EgressPlan, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        super().__init__(plan, context)
        self._site, self._suspicion = plan.site, Suspicion()
        self._prefix_for = functools.lru_cache(1_024)(functools.partial(prefix_for, plan.prefix))
        self._waiting: deque[tuple[_Flight, bytes, bytes]] = deque()  # with a packet and its prefix
        self._flights: deque[_Flight] = deque()
        self._by_id: dict[int, _Flight] = {}
        # QoS 0 has no acknowledgement, so the answer to a later ping stands for one.
        self._by_ping: deque[tuple[int, _Flight]] = deque()
        self._window, self._most_bytes, self._most_qos, self._retains = 0, 0, 0, False

    def on_published(self, number: int, code: int) -> None:
        assert self.client
        if number not in self._by_id:  # and the message that it was meant for would wait for ever
            self.client.end_as_garbled()
        elif code in _PASSING:  # so it is tried again
            self.client.end(Ending(f"the broker refused a message: {name_code(code)}", code))
        elif message := (flight := self._by_id.pop(number)).message:
            if code >= FAILURE:
                flight.unfit = _refused(message, code)
            self._pauses.reset()
            self._land(flight)

    @property
    def _is_settled(self) -> bool:
        return not self._flights

    def _begin(self, client: Client) -> None:
        stated = getattr(client.limits, "ReceiveMaximum", _MOST_FLYING)
        self._window = min(stated, _MOST_FLYING) if client.is_5 else _MOST_FLYING_3
        self._most_bytes = getattr(client.limits, "MaximumPacketSize", MAX_PACKET_BYTES)
        self._most_qos = getattr(client.limits, "MaximumQoS", 2)
        self._retains = bool(getattr(client.limits, "RetainAvailable", True))
        self._connect_to_parent()
        self._note_well(client)

    def _exchange(self, client: Client | None) -> None:
        if not client or not self.socket:
            return
        while self._by_ping and self._by_ping[0][0] <= client.pongs:
            self._pauses.reset()
            self._land(self._by_ping.popleft()[1])
        self._receive(self.socket)
        while self._waiting and self._has_room and not (self._is_leaving or client.ending):
            self._publish(client, *self._waiting.popleft())
        if self._by_ping and self._by_ping[-1][0] > client.pings:
            client.ping()
        self._acknowledge(self.socket)

    def _forget(self, ending: Ending) -> None:
        self._suspicion.note_ending(
            ending, [each.message for each in self._flights if each.message], monotonic()
        )
        for each in self._waiting, self._flights, self._by_id, self._by_ping:
            each.clear()
        if self.socket:
            self.socket.close(_PARTING_MS)
        self.socket = None

    @property
    def _has_room(self) -> bool:
        if self._suspicion.unproven:
            return not self._by_id and not self._by_ping
        return len(self._by_id) < self._window and len(self._by_ping) < _MOST_FLYING

    def _receive(self, socket: zmq.Socket[bytes]) -> None:
        while socket.poll(0):
            if len(frames := socket.recv_multipart()) == 1:  # a probe
                continue
            *label, header, batch = frames
            site = label[0].decode(errors="surrogateescape") if label else self._site
            prefix, (lease, first) = self._prefix_for(site).encode(), LEASE.unpack(header)
            self._waiting.extend(
                (_Flight(lease, count), packet, prefix)
                for count, packet in enumerate(unpack(batch), first + 1)
            )

    def _publish(self, client: Client, flight: _Flight, packet: bytes, prefix: bytes) -> None:
        self._flights.append(flight)
        try:
            message = flight.message = self._fit(from_packet(packet, prefix), client)
            if verdict := self._suspicion.verdict(message):
                raise verdict
        except Unfit as unfit:
            flight.unfit = unfit
            self._land(flight)
            return
        number = client.send(message)
        if message.qos:
            self._by_id[number] = flight
        else:
            self._by_ping.append((client.pings + 1, flight))

    def _fit(self, message: Message, client: Client) -> Message:
        """As much of it as the broker can take. Raises `Unfit`."""
        topic, payload, qos, retain, properties = message
        if len(topic) + len(payload) + len(properties) + _HEADER_BYTES > self._most_bytes:
            limit = f"the broker's limit of {self._most_bytes:,} bytes"
            raise Unfit("too_large", f"it is over {limit}, on {_topic(message)}")
        if qos > self._most_qos or retain > self._retains or (properties and not client.is_5):
            self._counts["reduced"] += 1
            self._warn("reduced", "the broker cannot take some messages' QoS, retain or properties")
            qos, retain = min(qos, self._most_qos), retain and self._retains
            return Message(topic, payload, qos, retain, properties if client.is_5 else b"")
        return message

    def _land(self, flight: _Flight) -> None:
        if self._suspicion.unproven and flight.message:
            self._suspicion.note_done(flight.message)
        flight.message = None

    def _acknowledge(self, socket: zmq.Socket[bytes]) -> None:
        """A packet is counted only here, since until then it may come again."""
        last = None
        while self._flights and not self._flights[0].message:
            last = self._flights.popleft()
            if last.unfit:
                self._pass_over(last.unfit)
            else:
                self._counts["messages"] += 1
        if last:
            socket.send(LEASE.pack(last.lease, last.count))


def _refused(message: Message, code: int) -> Unfit:
    reason = "too_large" if code == _TOO_LARGE else "refused"
    return Unfit(reason, f"the broker refused {_topic(message)}: {name_code(code)}")


def _topic(message: Message) -> str:
    return repr(message.topic.decode()[:200])
