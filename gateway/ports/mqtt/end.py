"""What an ingress and an egress share: reaching a broker, in the best version that it speaks."""

import logging
import math
import threading
from collections import Counter
from concurrent.futures import Future
from time import monotonic
from typing import Any

import zmq

from gateway.errors import ConfigError
from gateway.ports.mqtt.client import Client, Ending, explain
from gateway.ports.mqtt.message import Message, Unfit
from gateway.ports.mqtt.plan import Order, Plan

log = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.1, 2.0
_LASTING_SECONDS = 5
_SETTLING_SECONDS, _LOG_SECONDS = 1.5, 60
_UNSUPPORTED_VERSION = 0x84


class Versions:
    """Each attempt starts with MQTT 5.

    Some older brokers only hang up on it, but so does a new one that is starting. So silence
    counts as a refusal only just after 3.1.1 has been seen to work.
    """

    def __init__(self) -> None:
        self.is_5, self.is_trial, self._has_answered = True, False, False

    def follow(self, ending: Ending, was_accepted: bool) -> bool:
        """Choose the next attempt's. Returns whether it is too soon to say that this one failed."""
        is_refusal = ending.code == _UNSUPPORTED_VERSION
        falls_back = self.is_5 and not was_accepted and (is_refusal or ending.is_hang_up)
        is_sure = is_refusal or self._has_answered
        self._has_answered = self.is_trial and was_accepted
        self.is_5, self.is_trial = not falls_back, falls_back and not is_sure
        return falls_back or self._has_answered


class Pauses:
    """They grow until a connection has worked or lasted: an overloaded broker takes logins."""

    def __init__(self) -> None:
        self._seconds, self._opened_at = _FIRST_PAUSE_SECONDS, math.inf

    def note_open(self, now: float) -> None:
        self._opened_at = now

    def reset(self) -> None:
        self._seconds = _FIRST_PAUSE_SECONDS

    def take(self, now: float) -> float:
        """The seconds to wait, after an attempt that has just ended."""
        if now - self._opened_at >= _LASTING_SECONDS:
            self.reset()
        seconds, self._opened_at = self._seconds, math.inf
        self._seconds = min(2 * seconds, LONGEST_PAUSE_SECONDS)
        return seconds


class End:
    """Only dialling blocks, and that has a thread of its own."""

    def __init__(self, plan: Plan, context: zmq.Context[zmq.Socket[bytes]]) -> None:
        self.client: Client | None = None
        self.socket: zmq.Socket[bytes] | None = None  # to the parent
        self.is_reading = True
        self._plan, self._context = plan, context
        self._is_open = self._has_said_goodbye = False
        self._leave_by = math.inf
        self._problem: str | None = "connecting"
        self._is_in_doubt = True  # to a reader of the log
        self._counts: Counter[str] = Counter()  # since the last report
        self._versions, self._dialled = Versions(), Future[Client]()
        self._due, self._pauses = 0.0, Pauses()
        self._quiet_until: dict[str, float] = {}

    @property
    def is_dialling(self) -> bool:
        return self._due == math.inf and not self.client

    def step(self, is_readable: bool) -> None:
        if not self.client and not self._is_leaving:
            self._dial()
        if client := self.client:
            if is_readable:
                client.read()
            self._open_if_accepted(client)
        self._exchange(client if self._is_open else None)
        if client:
            is_done = self._is_leaving and (self._is_settled or monotonic() > self._leave_by)
            if is_done and not self._has_said_goodbye:
                self._has_said_goodbye = self.is_reading = True
                client.say_goodbye()
            client.write()
            if client.ending:
                self._close(client, client.ending)

    def report(self) -> dict[str, Any]:
        counts, self._counts = self._counts, Counter()
        version = self.client.version if self.client and self._is_open else None
        return {"version": version, "problem": self._problem, "counts": counts}

    def obey(self, order: Order) -> None:
        if order == Order.EXIT or (
            order == Order.STOP_PUBLISHING and not self._plan.end.is_ingress
        ):
            self._leave_by = min(self._leave_by, monotonic() + _SETTLING_SECONDS)

    def on_message(self, message: Message, number: int, is_repeat: bool) -> None:
        """Only an ingress is sent any."""

    def on_subscribed(self, number: int, code: int) -> None:
        """Likewise."""

    def on_unsubscribed(self) -> None:
        """Likewise."""

    def on_published(self, number: int, code: int) -> None:
        """Only an egress is told."""

    @property
    def _is_leaving(self) -> bool:
        return self._leave_by < math.inf

    @property
    def _is_settled(self) -> bool:
        """Whether leaving now would have nothing repeated."""
        raise NotImplementedError

    def _begin(self, client: Client) -> None:
        """The broker has accepted a connection."""
        raise NotImplementedError

    def _exchange(self, client: Client | None) -> None:
        """Do whatever can be done now."""
        raise NotImplementedError

    def _forget(self, ending: Ending) -> None:
        """That connection has ended."""
        raise NotImplementedError

    def _connect_to_parent(self) -> zmq.Socket[bytes]:
        socket = self.socket = self._context.socket(zmq.DEALER)
        socket.hwm, socket.probe_router = 0, not self._plan.end.is_ingress  # the framing bounds it
        socket.connect(self._plan.address)
        return socket

    def _note_well(self, client: Client) -> None:
        if self._is_in_doubt:
            log.info("%s: connected, with MQTT %s", self._plan.end, client.version)
        self._problem, self._is_in_doubt = None, False

    def _note_problem(self, kind: str, problem: str) -> None:
        self._counts[kind] += 1
        self._problem = problem
        self._is_in_doubt |= self._warn(problem, problem)

    def _pass_over(self, unfit: Unfit) -> None:
        self._counts[unfit.reason] += 1
        self._warn(unfit.reason, f"dropped a message, as {unfit}; more like it are counted")

    def _warn(self, kind: str, text: str) -> bool:
        """Unless that kind was logged a moment ago. Returns whether it did."""
        if is_due := monotonic() > self._quiet_until.get(kind, 0):
            self._quiet_until[kind] = monotonic() + _LOG_SECONDS
            log.warning("%s: %s", self._plan.end, text)
        return is_due

    def _dial(self) -> None:
        def dial(client: Client, result: Future[Client]) -> None:
            try:
                client.dial()
                result.set_result(client)
            except Exception as error:
                result.set_exception(error)

        if monotonic() >= self._due:
            self._due, self._dialled = math.inf, Future()
            attempt = Client(self._plan, self._versions.is_5, self), self._dialled
            threading.Thread(target=dial, args=attempt, daemon=True).start()
        elif self.is_dialling and self._dialled.done():
            try:
                self.client = self._dialled.result()
            except (OSError, ConfigError, UnicodeError) as error:
                cause = explain(error) if isinstance(error, OSError) else str(error)
                self._retry(Ending(f"cannot connect: {cause}"), was_accepted=False)

    def _open_if_accepted(self, client: Client) -> None:
        if client.is_accepted and self._versions.is_trial:
            client.end(Ending("it answers to 3.1.1"))
        elif client.is_accepted and not self._is_open:
            self._is_open = True
            self._pauses.note_open(monotonic())
            self._begin(client)

    def _close(self, client: Client, ending: Ending) -> None:
        client.close()
        if self._is_open:
            self._forget(ending)
        self.client, self._is_open, self.is_reading = None, False, True
        if self._is_leaving:
            self._due, self._problem = 0.0, "stopped"
        else:
            self._retry(ending, client.is_accepted)

    def _retry(self, ending: Ending, was_accepted: bool) -> None:
        self._due = monotonic()
        if not self._versions.follow(ending, was_accepted):
            kind = "disconnected" if was_accepted else "login" if ending.code else "unreachable"
            self._note_problem(kind, ending.cause)
            self._due += self._pauses.take(monotonic())
