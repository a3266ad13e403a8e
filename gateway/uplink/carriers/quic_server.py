"""A UDP port of the receiver, which hands each datagram to its connection."""

import hmac
import socket

from aioquic.buffer import Buffer
from aioquic.quic.packet import QuicPacketType, QuicProtocolVersion, pull_quic_header

from gateway.config.addresses import HostPort
from gateway.uplink.carriers.handshake import Doorkeeper
from gateway.uplink.carriers.interface import Problem
from gateway.uplink.carriers.knocks import RESET_BYTES, echo
from gateway.uplink.carriers.lobby import Lobby
from gateway.uplink.carriers.meter import Meter
from gateway.uplink.carriers.quic_engine import DATAGRAM_BYTES, ID_BYTES, Engine
from gateway.uplink.carriers.quic_link import QuicLink
from gateway.uplink.carriers.sockets import bound, describe
from gateway.uplink.carriers.udp import Batch, Udp

# The work of one call, in datagrams, and what one of a TLS handshake counts for.
_BUDGET, _HANDSHAKE_COST = 256, 32
_MAX_REMEMBERED = 1024
_TOKEN_BYTES = 16
_LONG_HEADER = 0x80


class _Accepted(QuicLink):
    server: QuicServer

    def _binding(self) -> bytes:
        return self.server.lobby.certificate.binding

    def _release(self, farewell: Problem | None, now_ns: int) -> None:
        super()._release(farewell, now_ns)
        self.server.forget(self)


class QuicServer:
    def __init__(self, lobby: Lobby, place: HostPort) -> None:
        """Raises `OSError`."""
        self.lobby = lobby
        self._udp = Udp(bound(place, socket.SOCK_DGRAM), serves=True, meter=Meter())
        self._links: dict[bytes, _Accepted] = {}
        # Said again to a peer that missed them, and so goes on sending. Only to its own address:
        # they are longer than what they answer, and could be turned on a third party.
        self._last_words: dict[tuple[bytes, str], bytes] = {}
        # The same after a restart, but not at another receiver with this key (RFC 9000, 21.11).
        secret = lobby.keys().secret if lobby.keys else b""
        label = f"csac-gateway reset {socket.gethostname()} {place}".encode()
        self._reset_key = hmac.digest(secret, label, "sha256")
        lobby.reactor.watch(self._udp.descriptor, self._read)

    def forget(self, link: _Accepted) -> None:
        self._links.pop(link.engine.original_destination_connection_id, None)
        self._links.pop(link.engine.host_cid, None)
        if link.last_words and link.is_secure:
            self._last_words[link.engine.host_cid, link.peer] = link.last_words[-1]
            if len(self._last_words) > _MAX_REMEMBERED:
                del self._last_words[next(iter(self._last_words))]

    def close(self) -> None:
        self.lobby.reactor.ignore(self._udp.descriptor)
        self._udp.close()

    def _read(self, now_ns: int) -> None:
        budget = _BUDGET
        while budget > 0 and (batch := self._udp.receive(now_ns)):
            budget -= len(batch.datagrams) or 1
            # The kernel joins only datagrams from one socket, which a gateway never shares.
            if not batch.datagrams:
                continue
            first = batch.datagrams[0]
            if first[0] & _LONG_HEADER:
                budget -= _HANDSHAKE_COST
                link = self._find_or_accept(batch, now_ns)
            elif not (link := self._links.get(first[1 : 1 + ID_BYTES])):
                self._disown(batch)
            if link:
                link.receive(batch, now_ns)

    def _find_or_accept(self, batch: Batch, now_ns: int) -> _Accepted | None:
        datagram = batch.datagrams[0]
        try:
            header = pull_quic_header(Buffer(data=datagram), host_cid_length=ID_BYTES)
        except ValueError:
            return None
        if link := self._links.get(first_id := header.destination_cid):
            return link
        if (
            header.packet_type != QuicPacketType.INITIAL
            or header.version != QuicProtocolVersion.VERSION_1
            or len(datagram) < DATAGRAM_BYTES
            or len(first_id) <= ID_BYTES
            or not self.lobby.make_room(now_ns)
        ):
            return None
        engine = Engine(self.lobby.certificate, first_id)
        if engine.host_cid in self._links:  # the client's next try draws another
            return None
        engine.set_reset_token(self._token_for)
        handshake = Doorkeeper(self.lobby.keys)
        link = _Accepted(self.lobby, handshake, engine, self._udp, batch.sender, now_ns)
        link.server = self
        self._links[first_id] = self._links[engine.host_cid] = link
        self.lobby.enter(link, now_ns)
        link.receive(batch, now_ns)
        if not link.is_answered:  # it only looked like QUIC
            link.close("closed", "")
        return None

    def _disown(self, batch: Batch) -> None:
        datagram = batch.datagrams[0]
        if len(datagram) <= RESET_BYTES:
            return
        connection_id = datagram[1 : 1 + ID_BYTES]
        reset = echo(datagram) + self._token_for(connection_id)
        words = self._last_words.get((connection_id, describe(batch.sender)))
        self._udp.send([words or reset], batch.sender, batch.source)

    def _token_for(self, connection_id: bytes) -> bytes:
        return hmac.digest(self._reset_key, connection_id, "sha256")[:_TOKEN_BYTES]
