"""An orderly stop: take in what producers have sent, send what can be, and save the rest."""

import logging
from collections.abc import Callable
from time import monotonic, monotonic_ns, sleep

from gateway.core.records import NEVER
from gateway.daemon.assembly import Daemon
from gateway.daemon.loop import SlotLoop
from gateway.daemon.route import Route
from gateway.scheduler.report import ClassReport

log = logging.getLogger(__name__)

_QUIET_SECONDS = 0.1  # an ingress that has been idle this long has nothing on its way
_GRACE_SECONDS = 1.0  # a producer that goes on sending is cut off after this, at most


def drain(daemon: Daemon, run_slot: Callable[[], None], give_up: Callable[[], bool]) -> None:
    """Run slots until nothing is left to send, or `drain_ms` is up. Then save what is left."""
    loop, storage = daemon.loop, daemon.storage
    daemon.bridge.stop_taking()
    lost_before = _discarded_bytes(loop)
    still_open = _send_rest(loop, run_slot, give_up)
    daemon.bridge.stop_publishing(daemon.monitor, run_slot)
    loop.link.close()
    loop.scheduler.end_slot()
    for kept in storage.logs:
        kept.open_wide()
    _take_in(still_open)  # a producer that has caught up loses nothing by being sent away
    interrupted = [each for each in still_open if each.is_behind and each.source.has_producers]
    for route in still_open:
        route.source.send_away()
    _take_in([each for each in loop.routes if each.source.more or each.source.has_producers])
    left = saved = 0
    for route, kept in zip(loop.routes, storage.logs, strict=True):
        unread, is_saved = _count_unread(route), kept.close()
        route.source.confirm(kept.safe)
        report = loop.scheduler.report()[route.index]
        waiting = report.queued + report.unconfirmed
        unsaved = 0 if is_saved else min(waiting, kept.tail - kept.safe)
        left, saved = left + unread + unsaved, saved + waiting - unsaved
        _tell(report, unread + unsaved, route in interrupted or route.source.has_producers)
    if not left:
        storage.note_stop()
    lost = _discarded_bytes(loop) - lost_before
    rest = f", and {lost:,} bytes of others unread" if lost else ""
    rest += ", and an unknown loss at producers" if interrupted else ""
    log.log(
        logging.WARNING if left or rest else logging.INFO,
        "stopped with %d packets left%s%s",
        *(left, rest, f"; {saved} more are saved for the next start" if saved else ""),
    )


def _send_rest(
    loop: SlotLoop, run_slot: Callable[[], None], give_up: Callable[[], bool]
) -> list[Route]:
    """Part from each class's producers once they pause. Returns the routes where they did not."""
    began, seconds = monotonic(), loop.scheduler.config.drain_ms / 1000
    grace_ends, deadline = began + min(_GRACE_SECONDS, seconds / 2), began + seconds
    busy = dict.fromkeys(loop.routes, began)  # when each was last in use
    before, parted = loop.scheduler.report(), began
    while monotonic() < deadline and not give_up():
        run_slot()
        now, reports = monotonic(), loop.scheduler.report()
        for route in list(busy):
            arriving = reports[route.index].received > before[route.index].received
            if route.is_behind or (arriving and now < grace_ends):
                busy[route] = now
            elif now - busy[route] > _QUIET_SECONDS:
                route.source.send_away()
                del busy[route]
                parted = now
        before = reports
        lingering = any(route.source.has_producers for route in loop.routes)
        quiet_seconds = _GRACE_SECONDS if lingering else _QUIET_SECONDS / 2
        if not busy and now - parted > quiet_seconds and loop.is_empty:
            break
    return list(busy)


def _take_in(routes: list[Route]) -> None:
    """Until they fall quiet, or for as long as the grace lasts."""
    began = busy = monotonic()
    while routes and (now := monotonic()) < min(began + _GRACE_SECONDS, busy + _QUIET_SECONDS):
        busy = now if sum(route.take_in(monotonic_ns()) for route in routes) else busy
        if all(route.paused or not route.source.more for route in routes):
            sleep(0.001)  # for the disk, or for a producer's kernel to send the rest


def _count_unread(route: Route) -> int:
    count, until = 0, monotonic() + _GRACE_SECONDS / 2
    while route.source.more and not route.source.acknowledges and monotonic() < until:
        route.source.take(unread := len(route.source.read(NEVER, NEVER).records), False)
        count += unread
    return count


def _tell(each: ClassReport, lost: int, was_interrupted: bool) -> None:
    if each.lapsed:
        log.warning("class %r: %d sent packets were lost in outages", each.name, each.lapsed)
    log.log(
        logging.WARNING if lost else logging.INFO,
        "class %r: received %d, sent %d, dropped %d; saved %d queued and %d unacknowledged%s",
        *(each.name, each.received, each.sent, each.dropped, each.queued, each.unconfirmed),
        f", but {lost} packets could not be saved, and are lost" if lost else "",
    )
    if was_interrupted:
        log.warning(
            "class %r: what its producers were in the middle of sending is lost, and cannot be "
            "counted",
            each.name,
        )


def _discarded_bytes(loop: SlotLoop) -> int:
    return sum(route.source.discarded_bytes for route in loop.routes)
