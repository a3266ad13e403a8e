"""An orderly stop: take in what producers have sent, send what can be, and save the rest."""

import logging
from collections.abc import Callable
from time import monotonic

from gateway.daemon.loop import SlotLoop
from gateway.daemon.route import Route
from gateway.daemon.storage import Storage
from gateway.ports import sizing

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.1  # an ingress that has been idle this long has nothing on its way
_GRACE_SECONDS = 1.0  # a producer that goes on sending is cut off after this, at most
_MARGIN = 1.5


def drain(
    loop: SlotLoop, storage: Storage, run_slot: Callable[[], None], give_up: Callable[[], bool]
) -> None:
    """Run slots until nothing is left to send, or `drain_ms` is up."""
    began, seconds = monotonic(), loop.scheduler.config.drain_ms / 1000
    grace_ends, deadline = began + min(_GRACE_SECONDS, seconds / 2), began + seconds
    busy = dict.fromkeys(loop.routes, began)  # the routes that are still open, and when last in use
    interrupted: set[Route] = set()  # their producers were sent away with more to write
    first = before = loop.scheduler.report()
    parted, lost_before = began, _discarded_bytes(loop)

    def part(route: Route) -> None:
        if route.is_behind and route.source.has_producers:
            interrupted.add(route)
        route.source.send_away()
        del busy[route]

    while monotonic() < deadline and not give_up():
        run_slot()
        now, reports = monotonic(), loop.scheduler.report()
        for route in list(busy):
            arriving = reports[route.index].received > before[route.index].received
            # A blocked route stays open for as long as there is time to send what it would take in.
            rate = (reports[route.index].sent - first[route.index].sent) / (now - began)
            has_time = rate * (deadline - now) > _MARGIN * _intake(loop, route)
            if (route.paused and has_time) or ((route.paused or arriving) and now < grace_ends):
                busy[route] = now
            elif now - busy[route] > _QUIET_SECONDS:
                part(route)
                parted = now
        before = reports
        lingering = any(route.source.has_producers for route in loop.routes)
        quiet_seconds = _GRACE_SECONDS if lingering else _QUIET_SECONDS / 2
        if not busy and now - parted > quiet_seconds and loop.is_empty:
            break
    for route in list(busy):
        part(route)
    loop.link.close()
    _save(loop, storage, interrupted, lost_before)


def _save(loop: SlotLoop, storage: Storage, interrupted: set[Route], lost_before: int) -> None:
    loop.scheduler.end_slot()
    left = saved = 0
    for route, kept in zip(loop.routes, storage.logs, strict=True):
        kept.open_wide()
        unread, is_saved = route.take_rest(), kept.close()
        route.source.confirm(kept.safe)
        each = loop.scheduler.report()[route.index]
        waiting = each.queued + each.unconfirmed
        unsaved = unread + (0 if is_saved else min(waiting, kept.tail - kept.safe))
        left, saved = left + unsaved, saved + waiting + unread - unsaved
        if each.lapsed:
            log.warning("class %r: %d sent packets were lost in outages", each.name, each.lapsed)
        log.log(
            logging.WARNING if unsaved else logging.INFO,
            "class %r: received %d, sent %d, dropped %d; saved %d queued and %d unacknowledged%s",
            *(each.name, each.received, each.sent, each.dropped, each.queued, each.unconfirmed),
            f", but {unsaved} packets could not be saved, and are lost" if unsaved else "",
        )
        if route in interrupted or route.source.has_producers:
            log.warning(
                "class %r: what its producers were in the middle of sending is lost, and cannot "
                "be counted",
                each.name,
            )
    storage.note_stop()
    lost = _discarded_bytes(loop) - lost_before
    rest = f", and {lost:,} bytes of others unread" if lost else ""
    rest += ", and an unknown loss at producers" if interrupted else ""
    log.log(
        logging.WARNING if left or rest else logging.INFO,
        "stopped with %d packets left%s%s",
        *(left, rest, f"; {saved} more are saved for the next start" if saved else ""),
    )


def _intake(loop: SlotLoop, route: Route) -> int:
    """What a full queue and one producer's ZeroMQ buffer hold, if each message is a packet."""
    each = loop.scheduler.config.classes[route.index]
    return each.buffer_packets + sizing.receive_mark(each.framing)


def _discarded_bytes(loop: SlotLoop) -> int:
    return sum(route.source.discarded_bytes for route in loop.routes)
