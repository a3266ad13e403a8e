"""The parent's side of the bridge: starts it, hears its reports, and starts it again."""

import contextlib
import json
import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from time import monotonic
from typing import Any

from prometheus_client.core import Metric

from gateway.config import Config
from gateway.config.receiver import ReceiverConfig
from gateway.ports.monitor import Monitor
from gateway.ports.mqtt import standing
from gateway.ports.mqtt.plan import Order
from gateway.ports.mqtt.planning import make_plans
from gateway.ports.sockets import Sockets
from gateway.system.waiting import wait

log = logging.getLogger(__name__)

_SILENCE_NS = 30 * 10**9  # it reports ten times a second
_RESTART_SECONDS = 1  # from one start to the next, at least
_PUBLISHING_SECONDS, _EXIT_SECONDS = 2, 3


class Bridge:
    """With no MQTT in the configuration, it starts nothing."""

    def __init__(self, config: Config | ReceiverConfig, sockets: Sockets) -> None:
        self._standings = [standing.Standing(plan) for plan in make_plans(config, sockets)]
        self._sockets, self._restarts = sockets, 0
        self._process: subprocess.Popen[bytes] | None = None
        self._orders = b""  # so far, which a new process is given too
        self._lock, self._closing = threading.Lock(), threading.Event()

    @property
    def problems(self) -> list[str]:
        return [f"{each.plan.end}: {each.problem}" for each in self._standings if each.problem]

    @property
    def unqueued(self) -> dict[str, int]:
        """By class, the messages that were taken from a broker and could not be carried."""
        ingresses = (each for each in self._standings if each.plan.end.is_ingress)
        return {each.plan.end.class_name: each.unfit for each in ingresses}

    def readiness(self) -> tuple[HTTPStatus, bytes]:
        if problems := self.problems:
            return HTTPStatus.SERVICE_UNAVAILABLE, "\n".join([*problems, ""]).encode()
        return HTTPStatus.OK, b"ok\n"

    def describe(self) -> dict[str, Any] | None:
        if not self._standings:
            return None
        ends, process = [each.describe() for each in self._standings], self._process
        return {"pid": process.pid if process else None, "restarts": self._restarts, "ends": ends}

    def metrics(self) -> Iterator[Metric]:
        if self._standings:
            yield from standing.metrics(self._standings, self._restarts)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """As the block ends, the bridge passes on the last receipts, and leaves its brokers."""
        if not self._standings:
            yield
            return
        thread = threading.Thread(target=self._keep_running, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closing.set()
            self._order(Order.EXIT)
            thread.join(_EXIT_SECONDS)
            if process := self._process:
                process.kill()
            thread.join()

    def stop_taking(self) -> None:
        """Leave further messages with the brokers, for the next start."""
        self._order(Order.STOP_TAKING)

    def stop_publishing(self, monitor: Monitor, step: Callable[[], None]) -> None:
        """`step` until all that was published is acknowledged, so that none of it is repeated."""
        self._order(Order.STOP_PUBLISHING)
        ours = [each for each in monitor.endpoints if each.endpoint.is_private]
        if egresses := [each for each in ours if each.are_consumers]:
            deadline = monotonic() + _PUBLISHING_SECONDS
            while any(each.connections for each in egresses) and monotonic() < deadline:
                step()
            step()

    def _order(self, order: Order) -> None:
        with self._lock:
            self._orders += order
            self._write(order.value)

    def _write(self, data: bytes) -> None:
        if self._process and self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(data)

    def _keep_running(self) -> None:
        while True:
            started = monotonic()
            try:
                problem = f"the MQTT process {self._run()}"
            except OSError as error:
                problem = f"the MQTT process cannot be started: {error.strerror}"
            if self._closing.is_set():
                return
            log.error("%s; starting it again", problem)
            for each in self._standings:
                each.update(None, problem, {})
            self._restarts += 1
            if self._closing.wait(started + _RESTART_SECONDS - monotonic()):
                return

    def _run(self) -> str:
        """Returns how it ended."""
        with subprocess.Popen(
            [sys.executable, "-P", "-m", "gateway.ports.mqtt"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # out of reach of Ctrl-C. A session would get a larger share of time
        ) as process:
            plans = [each.plan for each in self._standings]
            with self._lock:
                self._process = process
                self._write(pickle.dumps((self._sockets.private_folder, plans)) + self._orders)
            try:
                assert process.stdout is not None
                has_ended = self._listen(process.stdout.fileno())
            finally:
                process.kill()
                with self._lock:
                    self._process = None
            status = process.wait()
        if not has_ended:
            return "stopped answering"
        return f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"

    def _listen(self, descriptor: int) -> bool:
        """Until it ends, or else falls silent."""
        rest = b""
        while wait([descriptor], _SILENCE_NS) or wait([descriptor], _SILENCE_NS // 30):
            if not (data := os.read(descriptor, 1 << 16)):
                return True
            *lines, rest = (rest + data).split(b"\n")
            for news in map(json.loads, lines):
                if "log" in news:
                    log.log(news["log"][0], "%s", news["log"][1])
                for each, report in zip(self._standings, news.get("ends", ()), strict=False):
                    each.update(**report)
        return False
