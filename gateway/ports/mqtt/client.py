"""One connection to a broker: paho's client, less its keeping of messages.

paho takes charge of a QoS 2 message before its user can make it safe, overlooks a PUBREC that
refuses, raises on a reason code that it does not expect, and makes a system call for each field. So
its private steps for those are replaced here, and only here. A client is never connected twice, so
no message's id outlives its connection.
"""

import contextlib
import io
import socket
import ssl
import struct
import time
from collections import deque
from typing import Any, NamedTuple, Protocol, cast

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.exception import MQTTException
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers
from paho.mqtt.reasoncodes import ReasonCode

from gateway.ports.mqtt.message import Message, Unfit, read_number
from gateway.ports.mqtt.plan import Plan

FAILURE = 0x80  # and every reason code above it
MAX_PACKET_BYTES = (1 << 28) - 1

_KEEPALIVE_SECONDS = 30
_RECEIVE_MAXIMUM = 10_000  # each waits for the disk, so a broker's usual 20 would be slow
_FOR_EVER = 0xFFFF_FFFF
_CHUNK_BYTES = 64 << 10  # more than a TLS record, so a read leaves none half taken
_DONE = MQTTErrorCode.MQTT_ERR_SUCCESS
_ID = struct.Struct("!H")


class Ending(NamedTuple):
    cause: str
    code: int | None = None  # that the broker gave
    is_hang_up: bool = False  # it closed the connection without a word
    is_garbled: bool = False  # what it sent made no sense


_HANG_UP = Ending("the broker closed the connection", is_hang_up=True)


class Listener(Protocol):
    def on_message(self, message: Message, number: int, is_repeat: bool) -> None: ...

    def on_subscribed(self, number: int, code: int) -> None: ...

    def on_unsubscribed(self) -> None: ...

    def on_published(self, number: int, code: int) -> None: ...


class _Encoded(bytes):
    """Properties, which paho need not take apart."""

    def pack(self) -> bytes:
        return cast(bytes, VariableByteIntegers.encode(len(self)) + self)


class Client(paho.Client):
    def __init__(self, plan: Plan, is_5: bool, listener: Listener) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2,
            plan.client_id,
            clean_session=None if is_5 else not plan.end.is_ingress,
            protocol=paho.MQTTv5 if is_5 else paho.MQTTv311,
            reconnect_on_failure=False,
        )
        self.is_5, self.is_accepted, self.has_session = is_5, False, False
        self.version = "5" if is_5 else "3.1.1"
        self.limits = Properties(PacketTypes.CONNACK)
        self.ending: Ending | None = None
        self.pings = self.pongs = 0
        self._plan, self._listener = plan, listener
        self._unread, self._unwritten = io.BytesIO(), bytearray()
        self._chunks: deque[memoryview] = deque()  # TLS must be offered the same bytes again
        self.on_connect, self.on_disconnect = self._note_answer, self._note_end

    def dial(self) -> None:
        """It blocks. Raises `OSError`, or `ConfigError`."""
        broker, credentials = self._plan.end.broker, self._plan.credentials
        self.username_pw_set(credentials.username, credentials.password())
        if broker.is_tls:
            self.tls_set_context(credentials.tls())
        options: dict[str, Any] = {}
        if self.is_5:
            options = {"clean_start": not self._plan.end.is_ingress}
            if self._plan.end.is_ingress:
                wanted = options["properties"] = Properties(PacketTypes.CONNECT)
                wanted.SessionExpiryInterval, wanted.ReceiveMaximum = _FOR_EVER, _RECEIVE_MAXIMUM
        self.connect(broker.place.host, broker.place.port, _KEEPALIVE_SECONDS, **options)
        self.channel = cast(socket.socket, self.socket())
        self.channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.descriptor = self.channel.fileno()

    def read(self) -> None:
        """Deal with one chunk at most, so that other classes have their turns."""
        try:
            self._unread = io.BytesIO(chunk := self.channel.recv(_CHUNK_BYTES))
            # A broker that uses Nagle's algorithm holds its next message until TCP acknowledges.
            self.channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, True)
            while self._unread.tell() < len(chunk) and not self.ending:
                self.loop_read()
            if not chunk:
                self.end(_HANG_UP)
        except OSError as error:
            self._note_error(error)
        except MQTTException, Unfit, struct.error, LookupError, ValueError:
            self.end_as_garbled()

    def write(self) -> None:
        if self._unwritten:
            self._chunks.append(memoryview(self._unwritten))
            self._unwritten = bytearray()
        try:
            while self._chunks and not self.ending:
                sent = self.channel.send(self._chunks[0][:_CHUNK_BYTES])
                if rest := self._chunks.popleft()[sent:]:
                    self._chunks.appendleft(rest)
        except ConnectionError:
            self._chunks.clear()  # reading will find the end, after any last word from the broker
        except OSError as error:
            self._note_error(error)

    @property
    def is_backed_up(self) -> bool:
        return bool(self._chunks)

    def keep_alive(self, is_reading: bool) -> None:
        if not is_reading:  # the broker's answers wait behind its messages
            self._last_bytes_received, self._ping_t = time.monotonic(), 0
        self.loop_misc()

    def ping(self) -> None:
        self._send_pingreq()

    def send(self, message: Message) -> int:
        """Publish it, and return its id. The listener hears of that, unless its QoS is 0."""
        topic, payload, qos, retain, properties = message
        number, encoded = self._mid_generate(), cast(Properties, _Encoded(properties))
        info = None if qos else paho.MQTTMessageInfo(number)
        self._send_publish(number, topic, payload, qos, retain, False, info, encoded)
        return number

    def take_over(self, number: int, qos: int) -> None:
        """Tell the broker that it need keep a message no longer."""
        (self._send_puback if qos == 1 else self._send_pubrec)(number)

    def say_goodbye(self) -> None:
        """Then read until it has ended: closing with bytes unread could undo what was written."""
        self._unwritten += bytes([paho.DISCONNECT, 0])

    def end(self, ending: Ending) -> None:
        self.ending = self.ending or ending

    def end_as_garbled(self) -> None:
        cause = "what it sent is not MQTT"
        self.end(Ending(cause, is_hang_up=not self.is_accepted, is_garbled=True))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._sock_close()

    def _note_error(self, error: OSError) -> None:
        if isinstance(error, ConnectionError | ssl.SSLEOFError):
            self.end(_HANG_UP)
        elif not isinstance(error, BlockingIOError | ssl.SSLWantReadError | ssl.SSLWantWriteError):
            self.end(Ending(explain(error)))

    def _note_answer(
        self, _: Any, __: Any, flags: paho.ConnectFlags, code: ReasonCode, limits: Properties | None
    ) -> None:
        if code.is_failure:
            self.end(Ending(f"the broker refused the login: {code}", code.value))
        else:
            self.is_accepted, self.has_session = True, flags.session_present
            self.limits = limits or self.limits

    def _note_end(self, _: Any, __: Any, ___: Any, code: ReasonCode, ____: Any) -> None:
        if code != "Keep alive timeout":
            self.end_as_garbled()
        else:  # noise can read as the start of a packet that never ends
            is_garbled = bool(self._in_packet["command"])
            self.end(Ending("the broker has stopped answering", is_garbled=is_garbled))

    def _sock_recv(self, bufsize: int) -> bytes:
        if data := self._unread.read(bufsize):
            return data
        raise BlockingIOError

    def _sock_send(self, buf: bytes | bytearray) -> int:
        self._unwritten += buf
        return len(buf)

    def _send_pingreq(self) -> MQTTErrorCode:
        self.pings += 1
        return super()._send_pingreq()

    def _handle_pingresp(self) -> MQTTErrorCode:
        self.pongs += 1
        return super()._handle_pingresp()

    def _handle_publish(self) -> MQTTErrorCode:
        flags, body = self._in_packet["command"], bytes(self._in_packet["packet"])
        qos, end, number = flags >> 1 & 3, 2 + _ID.unpack_from(body)[0], 0
        topic = body[2:end]
        if qos:
            (number,), end = _ID.unpack_from(body, end), end + 2
        length, start = read_number(body, end) if self.is_5 else (0, end)
        end = start + length
        message = Message(topic, body[end:], qos, bool(flags & 1), body[start:end])
        self._listener.on_message(message, number, bool(flags & 8))
        return _DONE

    def _handle_pubrel(self) -> MQTTErrorCode:
        return self._send_pubcomp(self._answer()[0])

    def _handle_pubrec(self) -> MQTTErrorCode:
        number, code = self._answer()
        return self._send_pubrel(number) if code < FAILURE else self._handle_pubackcomp("PUBCOMP")

    def _handle_pubackcomp(self, cmd: str) -> MQTTErrorCode:
        self._listener.on_published(*self._answer())
        return _DONE

    def _handle_suback(self) -> None:
        """Each SUBSCRIBE has one filter, so its code comes last."""
        body = self._in_packet["packet"]
        self._listener.on_subscribed(_ID.unpack_from(body)[0], body[2:][-1])

    def _handle_unsuback(self) -> MQTTErrorCode:
        self._listener.on_unsubscribed()
        return _DONE

    def _handle_disconnect(self) -> None:
        code = body[0] if (body := self._in_packet["packet"]) else 0
        self.end(Ending(f"the broker closed the connection: {name_code(code)}", code))

    def _answer(self) -> tuple[int, int]:
        """An acknowledgement's message id and reason code."""
        body = self._in_packet["packet"]
        return _ID.unpack_from(body)[0], body[2] if len(body) > 2 else 0


def name_code(code: int) -> str:
    """Brokers send codes that MQTT allows only in other packets, or nowhere."""
    for kind in PacketTypes.DISCONNECT, PacketTypes.PUBACK, PacketTypes.CONNACK:
        with contextlib.suppress(MQTTException, LookupError, ValueError):
            return str(ReasonCode(kind, identifier=code))
    return f"code 0x{code:02X}"


def explain(error: OSError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message} (see [mqtt] ca_file)"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed: {str(error.reason).lower().replace('_', ' ')}"
    return error.strerror or str(error)
