"""A class's ingress. The broker keeps each message until the gateway says that it is safe."""

import functools
import math
from collections import deque
from time import monotonic

import zmq
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.subscribeoptions import SubscribeOptions

from gateway.config.topics import covers
from gateway.ports.batches import pack
from gateway.ports.mqtt.client import FAILURE, Client, Ending, name_code
from gateway.ports.mqtt.end import End
from gateway.ports.mqtt.message import Message, Unfit, part_subscriptions, to_packet
from gateway.ports.mqtt.plan import IngressPlan, Order
from gateway.ports.mqtt.subscriptions import Claim, Subscriptions
from gateway.ports.safety import Unsafe

_LARGE_BYTES = 64 << 10  # such a packet has a batch to itself, as an oversize batch is lost whole
_RETRY_SECONDS = 10  # for a filter that was refused
_AS_PUBLISHED = SubscribeOptions(
    qos=2, retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB
)


class Subscriber(End):
    def __init__(self, plan: IngressPlan, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        super().__init__(plan, context)
        self._most_bytes, self._is_taking = plan.most_bytes, True
        self._subscriptions = Subscriptions(plan.filters, plan.earlier, plan.record)
        self._unsafe = Unsafe(self._connect_to_parent())
        self._batches: deque[list[bytes]] = deque()  # yet to be offered
        self._taken = 0
        # In the order that MQTT requires: the packets that must be safe first, an id and its QoS.
        self._owed: deque[tuple[int, int, int]] = deque()
        self._asked: dict[int, str] = {}
        self._refused: dict[str, int] = {}
        self._is_unsubscribing = False
        self._retry_at = math.inf
        self._resumed: list[str] = []  # the filters that the session had before this connection
        self._part = functools.lru_cache(64)(part_subscriptions)

    def obey(self, order: Order) -> None:
        super().obey(order)
        self._is_taking = False

    def on_message(self, message: Message, number: int, is_repeat: bool) -> None:
        if not self._is_taking and message.qos:  # the broker will send it again
            return
        try:
            if packet := self._packet_for(message, is_repeat):
                self._add(packet)
        except Unfit as unfit:
            self._pass_over(unfit)
        if message.qos:
            self._owed.append((self._taken, number, message.qos))

    def on_subscribed(self, number: int, code: int) -> None:
        wanted = self._asked.pop(number)
        if code >= FAILURE:
            self._refused[wanted], self._retry_at = code, monotonic() + _RETRY_SECONDS
            self._note_problem("subscription", f"the broker refused {wanted!r}: {name_code(code)}")
        else:
            self._refused.pop(wanted, None)
        self._note_if_answered()

    def on_unsubscribed(self) -> None:
        self._is_unsubscribing = False
        self._note_if_answered()

    def _note_if_answered(self) -> None:
        if not (self._asked or self._is_unsubscribing) and self.client:
            filters = self._subscriptions.identifiers
            self._subscriptions.note_held([each for each in filters if each not in self._refused])
            if not self._refused:
                self._note_well(self.client)

    @property
    def _is_settled(self) -> bool:
        return self._unsafe.settled == self._taken

    def _begin(self, client: Client) -> None:
        if self._subscriptions.held and not client.has_session:
            self._counts["session"] += 1
            self._warn("session", "the broker has lost its session, and any messages in that")
        self._subscribe(client, list(self._subscriptions.identifiers))
        # Only now, or what both an old filter and a new one match would be lost in between.
        self._is_unsubscribing = bool(removed := self._subscriptions.removed)
        if removed:
            client.unsubscribe(removed)

    def _exchange(self, client: Client | None) -> None:
        unsafe, batches, owed = self._unsafe, self._batches, self._owed
        while batches and unsafe.has_room:
            unsafe.add(len(batches[0]), pack(batches.popleft()))
        unsafe.exchange()
        self.is_reading = unsafe.has_room or not client or self._has_said_goodbye
        if client:
            while owed and owed[0][0] <= unsafe.settled:
                client.take_over(*owed.popleft()[1:])
            if monotonic() > self._retry_at:
                self._subscribe(client, list(self._refused))

    def _forget(self, ending: Ending) -> None:
        self._owed.clear()
        self._asked.clear()
        self._refused.clear()

    def _subscribe(self, client: Client, filters: list[str]) -> None:
        """Even in a session that should have them: a broker may have gone back to an old save."""
        self._retry_at = math.inf
        for each in filters:
            properties = Properties(PacketTypes.SUBSCRIBE)
            if getattr(client.limits, "SubscriptionIdentifierAvailable", True):
                properties.SubscriptionIdentifier = self._subscriptions.identifiers[each]
            if client.is_5:
                number = client.subscribe(each, options=_AS_PUBLISHED, properties=properties)[1]
            else:
                number = client.subscribe(each, qos=2)[1]
            self._asked[number or 0] = each
        if not self._refused:
            self._resumed = (
                self._subscriptions.held if client.has_session and not client.is_5 else []
            )

    def _packet_for(self, message: Message, is_repeat: bool) -> bytes | None:
        """None for a message that is carried some other way. Raises `Unfit`."""
        topic, payload, qos, retain, properties = message
        identifiers, properties = self._part(properties)
        claim = self._subscriptions.claim(topic, identifiers)
        if claim == Claim.COPY or (retain and not is_repeat and self._is_replay(topic)):
            return None
        if claim == Claim.STALE:
            raise Unfit("unsubscribed", f"its topic, {topic[:80]!r}, is no longer in topics")
        if not self._is_taking:
            raise Unfit("stopping", "it has QoS 0, and came as the gateway stopped")
        if (
            len(packet := to_packet(Message(topic, payload, qos, retain, properties)))
            > self._most_bytes
        ):
            raise Unfit("too_large", f"its {len(packet):,} bytes are far over max_packet_bytes")
        return packet

    def _is_replay(self, topic: bytes) -> bool:
        """3.1.1 sends the retained messages again at each subscription, and flags only those."""
        return any(covers(each, topic.decode(errors="replace")) for each in self._resumed)

    def _add(self, packet: bytes) -> None:
        batches = self._batches
        if not batches or max(len(packet), len(batches[-1][0])) > _LARGE_BYTES:
            batches.append([])
        batches[-1].append(packet)
        self._taken += 1
        self._counts["messages"] += 1
