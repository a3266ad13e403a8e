"""A class's filters in its broker's session, and which of the messages that come are its own."""

import contextlib
import functools
import json
import zlib
from enum import Enum, auto
from pathlib import Path

from gateway.config.topics import covers
from gateway.errors import GatewayError
from gateway.system.files import write_atomically

_MAX_IDENTIFIER = (1 << 28) - 1
_TOPICS_REMEMBERED = 4_096


class Claim(Enum):
    OURS = auto()
    COPY = auto()  # an earlier filter, of this class or another, brings it too
    STALE = auto()  # it came by a filter that the class no longer has


class Subscriptions:
    """A broker may send a copy for each filter that matches. The first filter's is taken.

    A filter's identifier depends on all those before it. So a message that was queued under another
    configuration is recognised, and is not left to a filter that did not exist then.
    """

    def __init__(self, filters: list[str], earlier: list[str], record: Path) -> None:
        self._earlier, self._record = earlier, record
        own = list(dict.fromkeys(filters))
        own = [each for each in own if not any(covers(one, each) for one in own if one != each)]
        self.identifiers = {
            each: zlib.crc32(repr((earlier, own[: place + 1])).encode()) % _MAX_IDENTIFIER + 1
            for place, each in enumerate(own)
        }
        self.held: list[str] = []  # by the session, since MQTT has no way to ask
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            noted = json.loads(record.read_bytes())["filters"]
            self.held = [each for each in noted if isinstance(each, str)]
        self.claim = functools.lru_cache(_TOPICS_REMEMBERED)(self._claim)

    @property
    def removed(self) -> list[str]:
        return [each for each in self.held if each not in self.identifiers]

    def note_held(self, filters: list[str]) -> None:
        """Without the file, a filter that is removed stays at the broker, and is only ignored."""
        if filters != self.held:
            self.held = filters
            with contextlib.suppress(OSError, GatewayError):
                self._record.parent.mkdir(exist_ok=True)
                noted = {"format": 1, "filters": filters}
                write_atomically(self._record, json.dumps(noted).encode())

    def _claim(self, topic: bytes, identifiers: tuple[int, ...]) -> Claim:
        name = topic.decode(errors="replace")
        first = next((each for each in self.identifiers if covers(each, name)), None)
        if first is None:
            return Claim.STALE
        if identifiers and set(identifiers).isdisjoint(self.identifiers.values()):
            return Claim.OURS
        is_first = not identifiers or self.identifiers[first] in identifiers
        is_taken = any(covers(each, name) for each in self._earlier)
        return Claim.OURS if is_first and not is_taken else Claim.COPY
