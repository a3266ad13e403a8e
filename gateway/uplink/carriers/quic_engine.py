"""aioquic, fitted to this uplink. Every use of its private parts is in this file.

aioquic keeps TLS, packet protection, acknowledgements, loss detection and migration. Its pacer
and congestion window are switched off, since the session paces. Its streams are bypassed, but for
sending control: they would hold data behind a gap, and cost several times as much a packet.
Times here are aioquic's, in seconds.
"""

import logging
import os
import ssl
from collections.abc import Callable
from typing import Any

from aioquic._crypto import CryptoError
from aioquic.buffer import Buffer, BufferWriter
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.congestion.base import register_congestion_control
from aioquic.quic.congestion.reno import RenoCongestionControl
from aioquic.quic.connection import QuicConnection, QuicConnectionError, QuicReceiveContext
from aioquic.quic.events import ConnectionTerminated
from aioquic.quic.packet import (
    QuicErrorCode,
    QuicFrameType,
    QuicPacketType,
    QuicProtocolVersion,
    push_ack_frame,
)
from aioquic.quic.packet_builder import QuicDeliveryState, QuicSentPacket
from aioquic.quic.recovery import (
    QuicPacketNumberWindow,
    QuicPacketPacer,
    QuicPacketRecovery,
    QuicPacketSpace,
)
from aioquic.tls import Epoch
from cryptography.hazmat.primitives.serialization import Encoding

from gateway.uplink.carriers.certificate import ALPN, Certificate, binding_of
from gateway.uplink.carriers.interface import CONTROL, MAX_CHANNELS
from gateway.uplink.carriers.quic_streams import Outbox, Piece
from gateway.uplink.carriers.sockets import Address

DATAGRAM_BYTES, ID_BYTES = 1200, 6
# The channel under which a DATAGRAM frame is listed among the pieces.
NOTE = -1
_TAG_BYTES, _RESERVED_BITS = 16, 0x18
# Nothing is buffered for a class, so there is nothing for flow control to guard.
_UNLIMITED = 1 << 56
# The session decides when a peer is gone.
_IDLE_SECONDS = 7 * 86400
# Half the first wait for an answer. A 9.6 kbit/s link takes a second over each try.
_INITIAL_RTT_SECONDS = 0.75
_PROBE_SECONDS, _QUICK_PATH_SECONDS = 1.5, 0.5
# So many probes in a row come sooner. They last until the session would give up the connection.
_EAGER_PROBES, _EAGER_PROBE_SECONDS = 16, 0.25
# An ACK waits for a report to ride on. After the handshake, the gateway's waits longer, for data.
_ACK_SECONDS, _GATEWAY_ACK_SECONDS = 0.022, 0.120
# aioquic always announces 25 ms, which does not cover that.
_GATEWAY_MAX_ACK_SECONDS = _GATEWAY_ACK_SECONDS + 0.005
# Below AES-GCM's limit of 2^23 (RFC 9001, 6.6).
_PACKETS_PER_KEY = 8_000_000

# Failures reach the user as problems; a stranger must not be able to fill the log.
logging.getLogger("quic").setLevel(logging.ERROR)


class _NoWindow(RenoCongestionControl):
    """Counts what is in flight, and limits nothing."""

    congestion_window = property(lambda _: _UNLIMITED, lambda *_: None)

    def on_packet_acked(self, *, now: float, packet: QuicSentPacket) -> None:
        self.bytes_in_flight -= packet.sent_bytes

    def on_rtt_measurement(self, *, now: float, rtt: float) -> None:
        pass


register_congestion_control("csac", _NoWindow)


class _NoPacer(QuicPacketPacer):
    def update_rate(self, congestion_window: int, smoothed_rtt: float) -> None:
        pass


class _Recovery(QuicPacketRecovery):
    """Probes steadily through an outage, so that the path's return is soon noticed."""

    has_lost = False
    _timeouts = 0  # in a row

    def on_loss_detection_timeout(self, *, now: float) -> None:
        self._timeouts = self._timeouts + 1 if self._pto_count else 1
        super().on_loss_detection_timeout(now=now)
        period = self.get_probe_timeout()
        steady = _EAGER_PROBE_SECONDS if self._timeouts < _EAGER_PROBES else _PROBE_SECONDS
        # Before any answer it backs off, since the dialler's knocks find the path for less.
        longest = max(steady, (2 if self._rtt_initialized else 4) * period)
        while period * 2**self._pto_count > longest:
            self._pto_count -= 1

    def reschedule_data(
        self, *, now: float, probes: int = 1, speed_up_handshake: bool = False
    ) -> None:
        """Unlike aioquic's, it remembers the packet: a late answer must still time the path."""
        for space in self.spaces:
            if space.is_application_data and not self.handshake_confirmed:
                continue
            for packet in space.sent_packets.values():
                if packet.is_crypto_packet or _carries_data(packet):
                    handlers, packet.delivery_handlers = packet.delivery_handlers, []
                    packet.is_crypto_packet = False
                    for handler, arguments in handlers:
                        handler(QuicDeliveryState.LOST, *arguments)
                    if space.is_application_data:
                        break
        is_doubled = self._timeouts <= 1 and self.get_probe_timeout() < _QUICK_PATH_SECONDS
        self._send_probe(probes if is_doubled else 1)

    def _on_packets_lost(self, *, packets: Any, **others: Any) -> None:
        self.has_lost = self.has_lost or bool(packets)
        super()._on_packets_lost(packets=packets, **others)


def _carries_data(packet: QuicSentPacket) -> bool:
    names = ("_on_pieces_delivery", "_on_stream_data_delivery", "_on_handshake_done_delivery")
    return any(handler.__name__ in names for handler, _ in packet.delivery_handlers)


class _Window(QuicPacketNumberWindow):
    """aioquic adds a packet's number once, when it has proved authentic and new."""

    newest: int | None = None

    def add(self, packet_number: int) -> None:
        self.newest = packet_number
        super().add(packet_number)


class Engine(QuicConnection):
    _loss: _Recovery

    def __init__(self, certificate: Certificate | None = None, first_id: bytes | None = None):
        """A server's has a certificate, and the id that the client first sent to."""
        configuration = QuicConfiguration(
            alpn_protocols=[ALPN],
            certificate=certificate and certificate.x509,
            congestion_control_algorithm="csac",
            connection_id_length=ID_BYTES,
            idle_timeout=_IDLE_SECONDS,
            initial_rtt=_INITIAL_RTT_SECONDS,
            is_client=not certificate,
            max_data=_UNLIMITED,
            max_datagram_frame_size=DATAGRAM_BYTES,
            max_datagram_size=DATAGRAM_BYTES,
            max_stream_data=_UNLIMITED,
            private_key=certificate and certificate.key,
            supported_versions=[QuicProtocolVersion.VERSION_1],
            # Skips the chain and the dates. The certificate's signature in TLS is still verified.
            verify_mode=ssl.CERT_NONE,
        )
        super().__init__(configuration=configuration, original_destination_connection_id=first_id)
        if not certificate:  # RFC 9000, 7.2: the first id has at least 8 bytes
            self._original_destination_connection_id = self._peer_cid.cid = os.urandom(8)
        self._loss.__class__ = _Recovery
        self._loss._pacer = _NoPacer(max_datagram_size=DATAGRAM_BYTES)
        self._ack_delay = _ACK_SECONDS
        self._local_max_streams_uni.value = self._local_max_streams_uni.sent = MAX_CHANNELS
        self._window, self._rekey_at = _Window(), _PACKETS_PER_KEY
        # Stands in for the 1-RTT space until aioquic has made it.
        self._space = QuicPacketSpace()
        self.outbox = Outbox()
        self.pieces: list[Piece] = []

    def set_reset_token(self, token_for: Callable[[bytes], bytes]) -> None:
        self._host_cids[0].stateless_reset_token = token_for(self.host_cid)

    @property
    def is_secure(self) -> bool:
        return self._handshake_complete

    @property
    def is_answered(self) -> bool:
        return self._remote_initial_source_connection_id is not None

    @property
    def ending(self) -> ConnectionTerminated | None:
        """Known at once, where aioquic's event comes only after three probe timeouts."""
        return self._close_event

    @property
    def next_number(self) -> int:
        return self._packet_number

    @property
    def unacknowledged_packets(self) -> int:
        return len(self._space.sent_packets)

    @property
    def held_control_bytes(self) -> int:
        return len(self._streams[0].sender._buffer) if 0 in self._streams else 0

    def peer_binding(self) -> bytes:
        assert self.tls._peer_certificate
        return binding_of(self.tls._peer_certificate.public_bytes(Encoding.DER))

    def is_urgent(self) -> bool:
        """Whether what was received calls for sending, where aioquic would set no timer."""
        self.outbox.release_lost(not self._space.ack_eliciting_in_flight)
        return self._loss.has_lost or bool(self.outbox.ready)

    def take(self, datagram: bytes, sender: Address, now: float) -> int | None:
        """Adds to `pieces`. Returns the packet's number if it is 1-RTT, authentic and new."""
        self._window.newest = None
        expected = self._space.largest_received_packet + 1
        if not self._take_usual(datagram, sender, now):
            self.receive_datagram(datagram, sender, now)
            self._handshake_deadline = None  # the owner's is longer
            self._events.clear()
        number: int | None = self._window.newest
        if number not in (None, expected) and self._space.ack_at is not None:
            self._space.ack_at = now  # RFC 9000, 13.2.1: report a gap at once
        return number

    def give(self, now: float) -> list[bytes]:
        """Datagrams for the peer's address. After the handshake, each is one packet."""
        if not self._spaces:
            return []
        space, self._loss.has_lost = self._space, False
        if self._is_client and self._packet_number >= self._rekey_at:
            self._rekey_at += _PACKETS_PER_KEY
            self.request_key_update()
        self.outbox.release_lost(not space.ack_eliciting_in_flight)
        # An ACK that is owed rides on whatever leaves first.
        if space.ack_at is not None and (self._datagrams_pending or self._streams_queue):
            space.ack_at = now
        elif space.ack_at is not None and self.outbox.ready:
            space.ack_at = now + self._ack_delay
        if self.outbox.ready:  # the data will do as a probe
            self._probe_pending = False
        datagrams = [data for data, _ in self.datagrams_to_send(now)]
        self.outbox.release_lost(False)
        while self.outbox.ready and not self.is_closing():
            datagrams.append(self._class_packet(now))
        return datagrams

    def _take_usual(self, datagram: bytes, sender: Address, now: float) -> bool:
        """`receive_datagram` at half the cost, for the next 1-RTT packet on the settled path.

        False if it is anything else, and then nothing has been taken from it.
        """
        if not self._handshake_confirmed or self._close_event or datagram[0] & 0xC0 != 0x40:
            return False
        path, space = self._network_paths[0], self._space
        if sender != path.addr or not path.is_validated:
            return False
        try:
            header, payload, number = self._cryptos[Epoch.ONE_RTT].decrypt_packet(
                datagram, 1 + ID_BYTES, space.expected_packet_number
            )
        except CryptoError:
            return False
        if number != space.largest_received_packet + 1 or header[0] & _RESERVED_BITS:
            return False
        context = QuicReceiveContext(Epoch.ONE_RTT, self.host_cid, path, None, now, None)
        try:
            wants_ack, _ = self._payload_received(context, payload)
        except QuicConnectionError as error:
            self.close(error.error_code, error.frame_type, error.reason_phrase)
            return True
        if not self._close_event:
            self._close_at = now + _IDLE_SECONDS
            space.expected_packet_number = number + 1
            space.largest_received_packet, space.largest_received_time = number, now
            space.ack_queue.add(number)
            self._window.add(number)
            if wants_ack and space.ack_at is None:
                space.ack_at = now + self._ack_delay
        return True

    def _class_packet(self, now: float) -> bytes:
        """A 1-RTT packet (RFC 9000, 17.3.1) of class data, with an ACK if one is owed."""
        space, crypto, number = self._space, self._cryptos[Epoch.ONE_RTT], self._packet_number
        first = 0x41 | crypto.key_phase << 2
        header = b"%c%b%b" % (first, self._peer_cid.cid, (number & 0xFFFF).to_bytes(2))
        handlers: list[Any] = []
        ack = b""
        if space.ack_at is not None:
            ack, space.ack_at = self._ack_frame(now), None
            handlers.append((self._on_ack_delivery, (space, space.largest_received_packet)))
        frames, pieces = self.outbox.fill(DATAGRAM_BYTES - _TAG_BYTES - len(header) - len(ack))
        handlers.append((self._on_pieces_delivery, (pieces,)))
        datagram = crypto.encrypt_packet(header, ack + frames, number)
        packet = QuicSentPacket(
            delivery_handlers=handlers,
            epoch=Epoch.ONE_RTT,
            in_flight=True,
            is_ack_eliciting=True,
            is_crypto_packet=False,
            packet_number=number,
            packet_type=QuicPacketType.ONE_RTT,
            sent_bytes=len(datagram),
            sent_time=now,
        )
        self._loss.on_packet_sent(packet=packet, space=space)
        self._packet_number += 1
        return datagram

    def _ack_frame(self, now: float) -> bytes:
        buffer = BufferWriter([QuicFrameType.ACK])
        waited_us = int((now - (self._space.largest_received_time or now)) * 1e6)
        delay = waited_us >> self._local_ack_delay_exponent
        push_ack_frame(buffer, self._space.ack_queue, delay, DATAGRAM_BYTES // 2)
        return bytes(buffer)

    def _on_pieces_delivery(self, delivery: QuicDeliveryState, pieces: list[Piece]) -> None:
        self.outbox.settle(pieces, delivery is QuicDeliveryState.ACKED)

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        self._space = self._spaces[Epoch.ONE_RTT]
        self._space.received_packets = self._window

    def _confirm_handshake(self) -> None:
        super()._confirm_handshake()
        if self._is_client:
            self._ack_delay = _GATEWAY_ACK_SECONDS
        else:
            self._loss.max_ack_delay = _GATEWAY_MAX_ACK_SECONDS

    def _replenish_connection_ids(self) -> None:
        """One id serves for good: spares only hide a move from onlookers, and cost bytes."""

    def _handle_stream_frame(
        self, context: QuicReceiveContext, frame_type: int, buf: Buffer
    ) -> None:
        stream = buf.pull_uint_var()
        offset = buf.pull_uint_var() if frame_type & 4 else 0
        data = buf.pull_bytes(buf.pull_uint_var() if frame_type & 2 else buf.capacity - buf.tell())
        if stream == 0:
            self._get_or_create_stream(frame_type, stream)
            self.pieces.append((CONTROL, offset, data))
        elif stream & 3 == 2 and not self._is_client:
            self.pieces.append(((stream + 2) // 4, offset, data))
        else:
            raise QuicConnectionError(
                QuicErrorCode.STREAM_STATE_ERROR, frame_type, "no such stream"
            )

    def _handle_datagram_frame(
        self, context: QuicReceiveContext, frame_type: int, buf: Buffer
    ) -> None:
        length = buf.pull_uint_var() if frame_type & 1 else buf.capacity - buf.tell()
        self.pieces.append((NOTE, 0, buf.pull_bytes(length)))

    def _handle_reset_stream_frame(
        self, context: QuicReceiveContext, frame_type: int, buf: Buffer
    ) -> None:
        raise QuicConnectionError(
            QuicErrorCode.PROTOCOL_VIOLATION, frame_type, "a stream was ended"
        )

    _handle_stop_sending_frame = _handle_reset_stream_frame
