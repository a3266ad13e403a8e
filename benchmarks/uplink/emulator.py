"""What a path adds to `gateway.demo.path.Way`: a varying rate, a policer, runs of loss and a NAT.

Times are in seconds.
"""

import bisect
import itertools
import struct

import numpy as np

_CHECKSUM_AT = {6: 16, 17: 6}  # in the headers of TCP and UDP
_WORD = struct.Struct("!H")


class Capacity:
    """The bytes that a link can carry in each millisecond, repeated for ever."""

    def __init__(self, each_ms):
        self._totals = [0.0, *np.cumsum(each_ms, dtype=float).tolist()]

    @classmethod
    def steps(cls, *mbps):
        """Each rate for 3 s."""
        return cls(np.repeat(mbps, 3_000) * 125)

    @classmethod
    def mahimahi(cls, file):
        return cls(np.bincount(np.loadtxt(file, int)) * 1_500)

    def bytes_by(self, time):
        totals = self._totals
        whole_ms, part = divmod(time * 1_000, 1)
        laps, ms = divmod(int(whole_ms), len(totals) - 1)
        return laps * totals[-1] + totals[ms] + part * (totals[ms + 1] - totals[ms])

    def time_for(self, size):
        """The inverse of `bytes_by`."""
        totals = self._totals
        laps, rest = divmod(size, totals[-1])
        ms = min(bisect.bisect_right(totals, rest), len(totals) - 1) - 1
        part = (rest - totals[ms]) / (totals[ms + 1] - totals[ms] or 1)
        return (laps * (len(totals) - 1) + ms + part) / 1_000


class Policer:
    def __init__(self, mbps, burst_bytes=50_000):
        self._rate, self._burst, self._tokens, self._time = mbps * 125_000, burst_bytes, 0, 0

    def admits(self, size, now):
        self._tokens = min(self._burst, self._tokens + (now - self._time) * self._rate)
        self._time, fits = now, self._tokens >= size
        self._tokens -= size * fits
        return fits


def losses(share, run, rng):
    """Whether each packet is lost: independently, or in runs of mean length `run`."""
    stays = 1 - 1 / run if run > 1 else share
    starts, lost = share * (1 - stays) / (1 - share), False
    while True:
        yield (lost := rng.random() < (stays if lost else starts))


class Nat:
    """Gives each of the edge's ports another. Once it has forgotten one, answers are dropped."""

    def __init__(self):
        self._outer, self._inner, self._free = {}, {}, itertools.cycle(range(20_000, 60_000))

    def forget(self):
        self._outer.clear()
        self._inner.clear()

    def translate(self, packet, outward):
        """None for what cannot pass, which includes all but TCP and UDP over IPv4."""
        if packet[0] >> 4 != 4 or packet[9] not in _CHECKSUM_AT:
            return None
        header = 4 * (packet[0] & 15)
        port_at, sum_at = header + (0 if outward else 2), header + _CHECKSUM_AT[packet[9]]
        (old,), (checksum,) = (_WORD.unpack_from(packet, at) for at in (port_at, sum_at))
        if outward and old not in self._outer:
            self._outer[old] = next(self._free)
            self._inner[self._outer[old]] = old
        if not (new := (self._outer if outward else self._inner).get(old)):
            return None
        packet = bytearray(packet)
        _WORD.pack_into(packet, port_at, new)
        _WORD.pack_into(packet, sum_at, (checksum + old - new) % 0xFFFF or 0xFFFF)  # RFC 1624
        return packet
