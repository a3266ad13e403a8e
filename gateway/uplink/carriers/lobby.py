"""The receiver's connections, with a bound on the number and age of those not yet admitted."""

from collections.abc import Callable

from gateway.ports.keys import Keys
from gateway.uplink.carriers.certificate import Certificate
from gateway.uplink.carriers.interface import OnOpen, Problem
from gateway.uplink.carriers.link import HANDSHAKE_NS, Link
from gateway.uplink.carriers.problems import REFUSALS, STALLED
from gateway.uplink.carriers.reactor import Reactor

MAX_WAITING = 1024
# In a crowd, those that came first get this long before they make way, or none would finish.
_FAIR_TURN_NS = 5_000_000_000


class Lobby:
    def __init__(
        self,
        keys: Callable[[], Keys] | None,
        on_open: OnOpen,
        on_refusal: Callable[[Problem, str], None],
    ) -> None:
        self.keys, self.on_open, self._on_refusal = keys, on_open, on_refusal
        self.certificate, self.reactor = Certificate(), Reactor()
        # Oldest first.
        self.waiting: dict[Link, None] = {}
        # By their tokens.
        self.admitted: dict[bytes, Link] = {}

    def make_room(self, now_ns: int) -> bool:
        return len(self.waiting) < MAX_WAITING or self.evict(now_ns)

    def evict(self, now_ns: int, age_ns: int = _FAIR_TURN_NS) -> bool:
        """End the oldest handshake, if it is that old."""
        oldest = next(iter(self.waiting), None)
        if not oldest or now_ns - oldest.began_ns < age_ns:
            return False
        oldest.fail(STALLED, now_ns, tell_peer=False)
        return True

    def enter(self, link: Link, now_ns: int) -> None:
        self.waiting[link] = None
        self.reactor.call_by(now_ns + HANDSHAKE_NS, self._expire)

    def opened(self, link: Link, now_ns: int) -> None:
        del self.waiting[link]
        self.admitted[link.handshake.token] = link

    def ended(self, link: Link, problem: Problem, now_ns: int) -> None:
        self.waiting.pop(link, None)
        if link.is_open:
            del self.admitted[link.handshake.token]
        # Port scans, and tries that a gateway itself gave up, are not worth a word.
        elif problem.kind in REFUSALS or (problem is STALLED and link.is_secure):
            self._on_refusal(problem, link.peer)

    def _expire(self, now_ns: int) -> None:
        self.evict(now_ns, HANDSHAKE_NS)
        if oldest := next(iter(self.waiting), None):
            self.reactor.call_by(oldest.began_ns + HANDSHAKE_NS, self._expire)
