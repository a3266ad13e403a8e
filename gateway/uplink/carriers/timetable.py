"""When a gateway with no connection may spend bytes on getting one. It owns no socket or clock.

Silence is met with knocks: often while something waits to be sent, and seldom otherwise. Whole
tries are then only a fallback, for a path that passes them and not knocks. An answer that leads to
no connection, be it a refusal or a forgery, is met with a pause, in which nothing is sent.
"""

import random

_SECOND_NS = 1_000_000_000
_HOUR_NS = 3600 * _SECOND_NS
# Between knocks while something waits: at first, which is added again each hour, and at most.
_KNOCK_NS, _SLOW_KNOCK_NS = _SECOND_NS // 5, 3 * _SECOND_NS // 5
# Between unanswered tries: at first, and at most while something waits.
_FIRST_TRY_NS, _WANTED_TRY_NS = _SECOND_NS, 60 * _SECOND_NS
# The first pause, and the first after a refusal.
_SOON_NS, _REFUSED_NS = _SECOND_NS // 10, _SECOND_NS
# Pauses double up to this. Beyond it they grow only until they hold spending to 0.5 MB a day.
_BRISK_NS, _NS_PER_BYTE = 30 * _SECOND_NS, _SECOND_NS // 5
# A wait that grows is this many times shorter than the trouble has lasted.
_LASTED_PER_WAIT = 4
# Short of a refusal, pauses stay brief while something waits: a tunnel answers for a receiver that
# is away, and may be back at any moment.
_WANTED_PAUSE_NS, _LASTED_PER_WANTED_PAUSE = 3 * _SECOND_NS, 100


class Timetable:
    def __init__(self, keepalive_s: float) -> None:
        self.is_wanted = True
        # The last connection's round trip, which is long on a slow link too.
        self.trip_ns = 0
        self._keepalive_ns = int(keepalive_s * _SECOND_NS)
        self.reset()

    def reset(self) -> None:
        """As if nothing had been tried."""
        self._first_try_ns = self._tried_ns = self._knocked_ns = 0
        self._pause_ns = self._all_pauses_ns = self._paused_ns = 0
        self._is_try_owed, self._is_refused, self._spread = True, False, 1.0

    @property
    def resume_ns(self) -> int:
        """The end of the pause, before which neither a try nor a knock is due."""
        pause_ns = self._pause_ns
        if self.is_wanted and not self._is_refused:
            lasted_ns = self._paused_ns - self._first_try_ns
            pause_ns = min(pause_ns, max(_WANTED_PAUSE_NS, lasted_ns // _LASTED_PER_WANTED_PAUSE))
        return self._paused_ns + int(pause_ns * self._spread)

    @property
    def try_ns(self) -> int:
        if self._is_try_owed:
            return self.resume_ns
        gap_ns = max(_FIRST_TRY_NS, self._tried_ns - self._first_try_ns)
        gap_ns = min(gap_ns, _WANTED_TRY_NS if self.is_wanted else _HOUR_NS)
        return max(self._tried_ns + gap_ns, self.resume_ns)

    @property
    def knock_ns(self) -> int:
        lasted_ns = self._knocked_ns - self._first_try_ns
        gap_ns = min(_KNOCK_NS + _KNOCK_NS * lasted_ns // _HOUR_NS, _SLOW_KNOCK_NS)
        if not self.is_wanted:
            gap_ns = max(gap_ns, min(lasted_ns // _LASTED_PER_WAIT, self._keepalive_ns))
        return max(self._knocked_ns + max(gap_ns, self.trip_ns), self.resume_ns)

    def note_try(self, now_ns: int) -> None:
        self._first_try_ns = self._first_try_ns or now_ns
        self._tried_ns, self._is_try_owed = now_ns, False

    def note_knock(self, now_ns: int) -> None:
        self._knocked_ns = now_ns

    def pause(self, is_refused: bool, spent_bytes: int, now_ns: int) -> None:
        """A try follows it. The bytes are those since the last pause began."""
        thrifty_ns = min(spent_bytes * _NS_PER_BYTE, self._all_pauses_ns // _LASTED_PER_WAIT)
        longest_ns = min(max(_BRISK_NS, thrifty_ns), _HOUR_NS)
        least_ns = _REFUSED_NS if is_refused else _SOON_NS
        self._pause_ns = min(max(2 * self._pause_ns, least_ns), longest_ns)
        self._all_pauses_ns += self._pause_ns
        self._paused_ns, self._is_refused, self._is_try_owed = now_ns, is_refused, True
        # A receiver's restart cuts off a whole fleet at one moment.
        self._spread = random.uniform(0.7, 1)
