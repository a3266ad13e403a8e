"""The bridge. Plans and orders come on its standard input, and its reports go to its output."""

import contextlib
import json
import logging
import os
import pickle
import queue
import shutil
import signal
import sys
import threading
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import zmq

from gateway.ports.mqtt.end import End
from gateway.ports.mqtt.plan import IngressPlan, Order
from gateway.ports.mqtt.publisher import Publisher
from gateway.ports.mqtt.subscriber import Subscriber

_REPORT_SECONDS, _DIALLING_MS = 0.1, 5
_TURN_SECONDS = 0.004  # at least, so that a steady flow makes batches, and not a call for each
_PARTING_SECONDS, _NICENESS = 2, 5


def main() -> None:
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_IGN)  # systemd signals us too, but the parent must drain
    with contextlib.suppress(OSError):  # where cores are few, the slot loop comes first
        os.nice(_NICENESS)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    logging.basicConfig(level=logging.INFO, handlers=[_ToParent()])
    folder, plans = pickle.load(sys.stdin.buffer)
    orders: queue.SimpleQueue[Order] = queue.SimpleQueue()
    threading.Thread(target=_follow_parent, args=[orders, folder], daemon=True).start()
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    ends: list[End] = [
        Subscriber(plan, context) if isinstance(plan, IngressPlan) else Publisher(plan, context)
        for plan in plans
    ]
    _serve(ends, orders)
    os._exit(0)  # a thread still holds the standard input


def _serve(ends: list[End], orders: queue.SimpleQueue[Order]) -> None:
    # An egress cannot afford to wait, as its broker may take only 20 messages a turn.
    turn_seconds = _TURN_SECONDS * all(isinstance(end, Subscriber) for end in ends)
    report_at, next_at, leave_by = 0.0, 0.0, None
    while not leave_by or (monotonic() < leave_by and any(end.client for end in ends)):
        sleep(max(0, next_at - monotonic()))
        next_at = _step(ends) + turn_seconds
        while not orders.empty():
            order = orders.get()
            leave_by = monotonic() + _PARTING_SECONDS if order == Order.EXIT else None
            for end in ends:
                end.obey(order)
        if monotonic() >= report_at:
            report_at = monotonic() + _REPORT_SECONDS
            _tell(ends=[end.report() for end in ends])
            for end in ends:
                if end.client:
                    end.client.keep_alive(end.is_reading)
    _tell(ends=[end.report() for end in ends])


def _step(ends: list[End]) -> float:
    """Wait for something to do, and give each end a turn. Returns when the wait ended."""
    poller = zmq.Poller()
    for end in ends:
        if end.socket:
            poller.register(end.socket, zmq.POLLIN)
        if client := end.client:
            events = zmq.POLLIN * end.is_reading | zmq.POLLOUT * client.is_backed_up
            poller.register(client.descriptor, events)
    patience_ms = _DIALLING_MS if any(end.is_dialling for end in ends) else 1000 * _REPORT_SECONDS
    ready, woken = dict(poller.poll(round(patience_ms))), monotonic()
    for end in ends:
        end.step(bool(end.client and ready.get(end.client.descriptor, 0) & ~zmq.POLLOUT))
    return woken


def _follow_parent(orders: queue.SimpleQueue[Order], folder: Path) -> None:
    """The pipe closes however the parent ends. Then so do we, whatever the loop is doing."""
    while order := sys.stdin.buffer.read(1):
        orders.put(Order(order))
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(1)


def _tell(**news: Any) -> None:
    try:
        print(json.dumps(news), flush=True)
    except BrokenPipeError:
        threading.Event().wait()  # for `_follow_parent`


class _ToParent(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _tell(log=[record.levelno, record.getMessage()])


if __name__ == "__main__":
    main()
