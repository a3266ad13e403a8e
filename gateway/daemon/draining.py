"""An orderly stop: take in what producers have sent, send it all, and say what was left."""

import logging
from collections.abc import Callable
from time import monotonic

from gateway.daemon.lane import Lane
from gateway.daemon.loop import SlotLoop
from gateway.uplink.channel import Channel
from gateway.wire.monitor import Monitor

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.1  # an ingress that has been idle this long has nothing on its way
_GRACE_SECONDS = 1.0  # a producer that goes on sending is cut off after this, at most
_MARGIN = 1.5


def drain(
    loop: SlotLoop, monitor: Monitor, run_slot: Callable[[], None], give_up: Callable[[], bool]
) -> None:
    """Run slots until nothing is left to send, or `drain_ms` is up."""
    began, seconds = monotonic(), loop.scheduler.config.drain_ms / 1000
    grace_ends, deadline = began + min(_GRACE_SECONDS, seconds / 2), began + seconds
    busy = dict.fromkeys(loop.lanes, began)  # the lanes that are still open, and when last in use
    interrupted: set[Lane] = set()  # their producers were sent away with more to write
    first = before = loop.scheduler.report()
    parted, lost_before = began, _discarded_bytes(loop)

    def part(lane: Lane) -> None:
        if lane.is_holding and lane.peers.connections:
            interrupted.add(lane)
        monitor.send_away(lane.peers)
        del busy[lane]

    while monotonic() < deadline and not give_up():
        run_slot()
        now, reports = monotonic(), loop.scheduler.report()
        for lane in list(busy):
            arriving = reports[lane.index].received > before[lane.index].received
            # A blocked lane stays open for as long as there is time to send what it would take in.
            rate = (reports[lane.index].sent - first[lane.index].sent) / (now - began)
            has_time = rate * (deadline - now) > _MARGIN * lane.intake_packets
            if (lane.paused and has_time) or ((lane.paused or arriving) and now < grace_ends):
                busy[lane] = now
            elif now - busy[lane] > _QUIET_SECONDS:
                part(lane)
                parted = now
        before = reports
        lingering = any(lane.peers.listener and lane.peers.connections for lane in loop.lanes)
        quiet_seconds = _GRACE_SECONDS if lingering else _QUIET_SECONDS / 2
        if not busy and now - parted > quiet_seconds and loop.is_empty:
            break
    for lane in list(busy):
        part(lane)
    if loop.uplink:
        loop.uplink.say_goodbye()
    _report(loop, interrupted, lost_before)


def _report(loop: SlotLoop, interrupted: set[Lane], lost_before: int) -> None:
    loop.scheduler.end_slot()
    left = 0
    for lane, each in zip(loop.lanes, loop.scheduler.report(), strict=True):
        unread = lane.abandon()
        left += each.queued + unread
        if isinstance(channel := lane.egress, Channel):
            unsure = each.sent - channel.acknowledged - channel.expired
            left += unsure
            if unsure:
                log.warning("class %r: %d sent packets were never acknowledged", each.name, unsure)
        log.log(
            logging.WARNING if each.queued or unread else logging.INFO,
            "class %r: received %d, sent %d, dropped %d; left %d queued and %d unread",
            *(each.name, each.received, each.sent, each.dropped, each.queued, unread),
        )
        if lane in interrupted or lane.peers.connections:
            log.warning(
                "class %r: what its producers were in the middle of sending is lost, and cannot "
                "be counted",
                each.name,
            )
    lost = _discarded_bytes(loop) - lost_before
    rest = f", and {lost:,} bytes of others unread" if lost else ""
    rest += ", and an unknown loss at producers" if interrupted else ""
    log.log(
        logging.WARNING if left or rest else logging.INFO,
        "stopped with %d packets left%s",
        left,
        rest,
    )


def _discarded_bytes(loop: SlotLoop) -> int:
    return sum(lane.peers.unread_bytes for lane in loop.lanes)
