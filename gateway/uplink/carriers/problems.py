"""The wording of failures that both carriers share, and their form on the wire."""

from typing import get_args

from gateway.uplink.carriers.interface import Kind, Problem

_KINDS: tuple[Kind, ...] = get_args(Kind)
_MAX_TEXT_CHARACTERS = 400
# Dialling again does not cure these.
REFUSALS = frozenset({"key", "revoked", "name", "protocol", "refused"})

OLD_UPLINK = Problem(
    "protocol", "the peer speaks ZeroMQ, as the old uplink did; both ends need this release"
)
WRONG_KEY = Problem(
    "key",
    "the gateway's curve.server_key_file is not this receiver's public key, or something "
    "between them intercepts TLS; copy the receiver's .key file to the gateway",
)
STALLED = Problem("silence", "the handshake was not finished in time; check the link for loss")
UNREAD = Problem("reset", "the peer has stopped taking what is sent; check that it is running")


class Failure(Exception):
    """Ends a connection, with the same problem at both ends."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


def foreign(detail: str) -> Problem:
    return Problem(
        "protocol",
        f"the peer does not speak this uplink's protocol ({printable(detail)}); "
        "check the address, and both ends need this release",
    )


def revoked(site: str) -> Problem:
    return Problem(
        "revoked",
        f"the key of site {site} is not in the receiver's curve.clients_dir; "
        f"to admit it, put its public key there as {site}.key and reload",
    )


def unanswered(place: object, cause: str = "") -> Problem:
    return Problem(
        "silence",
        f"no answer from {place}{cause and f' ({cause})'}; check the link, the firewall, and that "
        "a receiver of this release listens there with the same scheme",
    )


def printable(text: str) -> str:
    """A peer's words go into logs and terminals."""
    return "".join(each if each.isprintable() else "?" for each in text[:_MAX_TEXT_CHARACTERS])


def code_of(kind: str) -> int:
    return _KINDS.index(kind if kind in _KINDS else "closed")


def from_code(code: int, text: str) -> Problem:
    return Problem(_KINDS[code] if code < len(_KINDS) else "closed", printable(text))
