"""The receiver's way in: every endpoint that it serves, behind one descriptor."""

from collections.abc import Callable
from pathlib import Path

from gateway.errors import GatewayError
from gateway.ports.keys import Keys
from gateway.uplink.carriers.handshake import Doorkeeper
from gateway.uplink.carriers.interface import OnOpen, Place, Problem, Scheme
from gateway.uplink.carriers.lobby import Lobby
from gateway.uplink.carriers.problems import revoked
from gateway.uplink.carriers.quic_server import QuicServer
from gateway.uplink.carriers.tcp_server import TcpServer


class Listener:
    def __init__(
        self,
        endpoints: list[tuple[Scheme, Place]],
        keys: Callable[[], Keys] | None,
        on_open: OnOpen,
        on_refusal: Callable[[Problem, str], None],
        ipc_mode: int = 0o660,
    ) -> None:
        """Raises `GatewayError`. `on_refusal` is also given the peer's address."""
        self._lobby = Lobby(keys, on_open, on_refusal)
        self.descriptor = self._lobby.reactor.descriptor
        self._servers: list[QuicServer | TcpServer] = []
        try:
            for scheme, place in endpoints:
                self._servers.append(self._serve(scheme, place, ipc_mode))
        except GatewayError:
            self.close()
            raise

    @property
    def due_ns(self) -> int:
        return self._lobby.reactor.due_ns

    def attend(self, now_ns: int) -> None:
        """A bounded amount of work. If more is waiting, the descriptor stays readable."""
        self._lobby.reactor.run(now_ns)

    def expel(self, now_ns: int) -> None:
        """Close the connections of sites whose keys no longer admit them."""
        for link in list(self._lobby.admitted.values()):
            if isinstance(link.handshake, Doorkeeper) and link.handshake.objection():
                link.fail(revoked(link.site), now_ns)

    def close(self) -> None:
        for link in [*self._lobby.admitted.values(), *self._lobby.waiting]:
            link.close("closed", "the receiver has stopped; the gateway dials until it is back")
        while self._servers:
            self._servers.pop().close()
        self._lobby.reactor.close()

    def _serve(self, scheme: Scheme, place: Place, ipc_mode: int) -> QuicServer | TcpServer:
        name = f"{'ipc' if isinstance(place, Path) else scheme}://{place}"
        try:
            if scheme == "tcp":
                return TcpServer(self._lobby, place, ipc_mode)
            if isinstance(place, Path):
                raise GatewayError(f"cannot open {name}: QUIC needs a host and a port")
            return QuicServer(self._lobby, place)
        except OSError as error:
            raise GatewayError(f"cannot open {name}: {error.strerror or error}") from None
