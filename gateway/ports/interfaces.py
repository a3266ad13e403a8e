"""The two ends of a class's way through the gateway. Nothing here ever waits."""

from typing import Protocol

from gateway.core.records import Drop, Ints
from gateway.store.packets import Packets


class Source(Protocol):
    descriptor: int  # becomes readable when something arrives, unless there is `more` already
    more: bool
    acknowledges: bool  # so it needs `account` after each `take`, and `confirm` in each slot
    sizes: Ints  # of the arrivals that `read` last gave
    refusal: tuple[Drop, int] | None  # why the last read dropped a message, and its size

    def read(self, packets: int, size: int) -> Packets:
        """The arrivals not yet taken. With none, it reads up to about `packets` or `size` bytes."""

    def take(self, count: int, is_behind: bool) -> None:
        """Forget the first arrivals. `is_behind` says that producers are being made to wait."""

    def account(self, dropped: int, tail: int) -> None:
        """Of those just taken, so many were dropped, and the log numbered the rest below `tail`."""

    def confirm(self, safe: int) -> None:
        """Every packet that the log numbered below `safe` is delivered, dropped or on disk."""

    def send_away(self) -> None:
        """Part from the producers for good. What they have written can still be read."""

    @property
    def has_producers(self) -> bool: ...

    @property
    def discarded_bytes(self) -> int:
        """What producers wrote, and that can never be read."""


class Sink(Protocol):
    """One that confirms packets does so later, to the class's log. It is asked whether it is ready
    in every slot, and just before it is offered anything. On an uplink it also takes pieces.
    """

    descriptor: int | None  # becomes readable when `is_ready` may have changed

    @property
    def is_hung(self) -> bool:
        """Whether its consumer has packets, and has stopped acknowledging them."""

    def is_ready(self) -> bool:
        """Whether it has room. If so, and it takes pieces, it takes all that it is next offered."""

    def send(self, packets: Packets) -> int:
        """Returns how many whole packets it took, from the first."""
