"""A class's filters in its broker's session, and which of the messages that come are its own."""

import contextlib
import functools
import json
import zlib
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Self

from gateway.config.topics import covers
from gateway.errors import GatewayError
from gateway.system.files import write_atomically

_MAX_IDENTIFIER = (1 << 28) - 1
_TOPICS_REMEMBERED = 4_096
_ERAS_REMEMBERED = 16


class Claim(Enum):
    OURS = auto()
    COPY = auto()  # an earlier filter, of this class or another, brings it too
    STALE = auto()  # it came by a filter that the class no longer has


class _Era(NamedTuple):
    """A configuration, under which the broker may have queued messages."""

    identifiers: list[int]
    earlier: dict[str, list[str]]

    @classmethod
    def read(cls, noted: Any) -> Self:
        earlier = {name: list(map(str, each)) for name, each in dict(noted["earlier"]).items()}
        return cls(list(map(int, noted["identifiers"])), earlier)

    def takers(self, topic: str) -> set[str]:
        """The classes above that were sent it too."""
        return {
            name
            for name, filters in self.earlier.items()
            if any(covers(each, topic) for each in filters)
        }


class Subscriptions:
    """A broker may send a copy for each filter that matches. The first filter's is taken.

    A filter's identifier depends on all those before it. So a message that was queued under another
    configuration is recognised, and is not left to a filter that did not exist then.
    """

    def __init__(self, filters: list[str], earlier: dict[str, list[str]], record: Path) -> None:
        self._record, above = record, [each for wanted in earlier.values() for each in wanted]
        own = list(dict.fromkeys(filters))
        own = [each for each in own if not any(covers(one, each) for one in own if one != each)]
        self.identifiers = {
            each: zlib.crc32(repr((above, own[: place + 1])).encode()) % _MAX_IDENTIFIER + 1
            for place, each in enumerate(own)
        }
        self.held: list[str] = []  # by the session, since MQTT has no way to ask
        self._eras: list[_Era] = []  # ending with the present one
        with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
            noted = json.loads(record.read_bytes())
            self.held = [each for each in noted["filters"] if isinstance(each, str)]
            self._eras = [_Era.read(each) for each in noted["eras"]]
        if self._eras[-1:] != [present := _Era(list(self.identifiers.values()), earlier)]:
            self._eras = [*self._eras, present][-_ERAS_REMEMBERED:]
            self._save()
        self.claim = functools.lru_cache(_TOPICS_REMEMBERED)(self._claim)

    @property
    def removed(self) -> list[str]:
        return [each for each in self.held if each not in self.identifiers]

    def note_held(self, filters: list[str]) -> None:
        """Without the file, a filter that is removed stays at the broker, and is only ignored."""
        if filters != self.held:
            self.held = filters
            self._save()

    def _save(self) -> None:
        noted = {"format": 1, "filters": self.held, "eras": [era._asdict() for era in self._eras]}
        with contextlib.suppress(OSError, GatewayError):
            self._record.parent.mkdir(exist_ok=True)
            write_atomically(self._record, json.dumps(noted).encode())

    def _claim(self, topic: bytes, identifiers: tuple[int, ...]) -> Claim:
        name = topic.decode(errors="replace")
        first = next((each for each in self.identifiers if covers(each, name)), None)
        if first is None:
            return Claim.STALE
        if identifiers and set(identifiers).isdisjoint(self.identifiers.values()):
            return Claim.COPY if self._was_always_taken(name, identifiers) else Claim.OURS
        is_first = not identifiers or self.identifiers[first] in identifiers
        is_taken = self._eras[-1].takers(name)
        return Claim.OURS if is_first and not is_taken else Claim.COPY

    def _was_always_taken(self, topic: str, identifiers: tuple[int, ...]) -> bool:
        """Whether one class above has wanted it ever since it was queued.

        It must be the same class throughout: one that has lost the filter drops its copy, and one
        that has gained it was never sent one.
        """
        for place, era in enumerate(self._eras):
            if not set(identifiers).isdisjoint(era.identifiers):
                return bool(set.intersection(*(each.takers(topic) for each in self._eras[place:])))
        return False
