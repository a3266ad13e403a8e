"""What `data`, `idle` and `outage` measure, for one setup."""

import time
from typing import NamedTuple

import numpy as np

from benchmarks.mqtt import station
from benchmarks.mqtt.station import ALARM, PICTURE, PICTURE_EVERY_S
from benchmarks.mqtt.trial import trial
from benchmarks.uplink.traffic import percentile

_WARM_S, _SETTLE_S, _DRAIN_S = 5, 10, 90
_BURSTS_AFTER_S = range(0, 31, 5)  # from the link's return


class Data(NamedTuple):
    """Bytes a second, counted and claimed."""

    steady: np.ndarray
    with_pictures: np.ndarray
    published: int
    arrived: int


class Outage(NamedTuple):
    """Seconds. The first two are delays, and the others run from the link's return."""

    alarms_p99: float
    first_burst_p99: float
    resumed: float
    held_alarms: float
    cleared_but_pictures: float
    cleared: float
    is_extrapolated: bool
    published: int
    arrived: int


def data_messages(seconds):
    """Two stretches that are alike, but for a picture at the start of the second."""
    bursts = _WARM_S + np.arange(seconds / 4, seconds, station.BURST_EVERY_S)
    end = _WARM_S + 2 * seconds
    return station.messages(end, [*bursts, *bursts + seconds], [end - seconds + 1])


def data(setup, messages, seconds):
    """A picture costs the difference between the stretches, which is spread over its period."""
    with trial(setup) as run:
        traffic, counts = run.play(messages), []
        for moment in _WARM_S, _WARM_S + seconds:
            traffic.sleep_until(moment)
            counts.append(run.ip_bytes())
        traffic.await_arrival(np.inf, until := _WARM_S + 2 * seconds + _DRAIN_S)
        without, with_one = np.diff([*counts, run.ip_bytes()], axis=0)
        steady = without / seconds
        return Data(steady, steady + (with_one - without) / PICTURE_EVERY_S, *traffic.finish(until))


def idle(setup, messages, seconds):
    """Bytes a second, counted and claimed, once a little traffic has come and gone."""
    with trial(setup) as run:
        traffic = run.play(messages)
        traffic.await_arrival(np.inf, _DRAIN_S)
        time.sleep(_SETTLE_S)
        before = run.ip_bytes()
        time.sleep(seconds)
        return (run.ip_bytes() - before) / seconds, *traffic.finish(0)


def outage_messages(seconds, patience):
    """The first picture is taken half way through the outage."""
    back = _WARM_S + seconds
    held = np.arange(_WARM_S + min(seconds, station.BURST_EVERY_S) / 2, back, station.BURST_EVERY_S)
    pictures = np.arange(_WARM_S + seconds / 2, back + patience, PICTURE_EVERY_S)
    bursts = [*held, *(back + each for each in _BURSTS_AFTER_S)]
    return station.messages(back + patience, bursts, pictures)


def outage(setup, messages, seconds, patience, route):
    """The path drops everything, silently. The station goes on publishing until the backlog and
    the alarms that are timed have arrived. All that is left then has to arrive too.
    """
    back = _WARM_S + seconds
    with trial(setup, route) as run:
        traffic = run.play(messages)
        for moment, is_cut in (_WARM_S, True), (back, False):
            traffic.sleep_until(moment)
            run.net.is_cut.value = is_cut
        traffic.await_arrival(back + _BURSTS_AFTER_S[-1] + 0.001, back + patience)
        counts, waited = traffic.finish(back + patience), traffic.now() - back
        due, arrived = traffic.due - back, traffic.arrived - back
    is_alarm, is_held = traffic.kinds == ALARM, (due >= -seconds) & (due < 0)
    delays, resumed = arrived - due, arrived[is_held].min()

    def cleared(chosen):
        """If some have yet to come, then at the pace in bytes of those that did."""
        sizes, times = traffic.sizes[chosen], arrived[chosen]
        share = sizes[np.isfinite(times)].sum() / sizes.sum()
        return resumed + (waited - resumed) / share if 0 < share < 1 else times.max()

    return Outage(
        percentile(delays[is_alarm & (due >= 0)], 99),
        percentile(delays[is_alarm & (due == 0)], 99),
        resumed,
        arrived[is_alarm & is_held].max(),
        small := cleared(is_held & (traffic.kinds != PICTURE)),
        max(small, cleared(is_held)),
        np.isinf(arrived[is_held]).any(),
        *counts,
    )
