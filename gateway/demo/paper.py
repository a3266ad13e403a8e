"""The real daemon under the paper's load, with a producer and a consumer in other processes."""

import re
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gateway.config import load_config
from gateway.daemon import control_client
from gateway.demo.loadgen import Consumers, Producers
from gateway.demo.processes import child, free_ports, policy_line, scratch, service
from gateway.policy.loading import prepare
from gateway.policy.names import SHIPPED, fetch
from gateway.ports.sockets import Sockets

Status = dict[str, Any]

_SETTLE_SECONDS = 10
_REFRESH_SECONDS = 0.25


@dataclass(frozen=True)
class Result:
    status: Status
    seconds: float
    produced: int
    consumed: int

    def total(self, key: str) -> int:
        return sum(each[key] for each in self.status["classes"])

    @property
    def accounted_for(self) -> bool:
        """Whether the producer, the gateway and the consumer agree on every packet."""
        left = self.total("sent") + self.total("dropped") + self.total("queued")
        return self.produced == self.total("received") == left and self.consumed == self.total(
            "sent"
        )


def run_demo(
    seconds: float, policy: str, show: Callable[[Status], None], say: Callable[[str], None]
) -> Result:
    """Carry the load for `seconds`, calling `show` a few times a second."""
    with scratch() as (stack, folder):
        file = _write_config(folder, policy)
        slots = max(1, round(seconds * 1000 / load_config(file).slot_ms))
        stack.enter_context(service("run", file, say))
        consumer = stack.enter_context(child(_consume, file))
        consumer.recv()
        producer = stack.enter_context(child(_produce, file, slots))
        producer.recv()
        started = time.monotonic()
        while not producer.poll(_REFRESH_SECONDS):
            show(control_client.request(file, "status"))
        produced, elapsed = producer.recv(), time.monotonic() - started
        status = _settled(file, produced)
        consumer.send(sum(each["sent"] for each in status["classes"]))
        for each in status["classes"]:  # over the slots that had load, not the daemon's whole life
            each["sent_per_slot"] = each["sent"] / slots
            each["dropped_per_slot"] = each["loss"] = each["dropped"] / slots
        return Result(status, elapsed, produced, consumer.recv())


def _write_config(folder: Path, policy: str) -> Path:
    """The paper's site, moved to endpoints that nothing else can be using."""
    paper = SHIPPED / "paper.toml"
    prepare(load_config(paper), fetch(policy))  # so that an error names the user's own file
    (port,) = free_ports(socket.SOCK_STREAM)
    site = re.sub(r"tcp://127.0.0.1:", "ipc://", paper.read_text())
    site = re.sub(r"(?m)^policy = .*", lambda _: policy_line(policy, folder), site)
    file = folder / "demo.toml"
    file.write_text(f'state_dir = "state"\nmetrics = "127.0.0.1:{port}"\n{site}')
    return file


def _settled(file: Path, produced: int) -> Status:
    """The status once the last packet has been through."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        time.sleep(0.03)
        status = control_client.request(file, "status")
        done = sum(each["sent"] + each["dropped"] for each in status["classes"])
        if done >= produced or time.monotonic() > deadline:
            return status


def _produce(parent: Connection, file: Path, slots: int) -> None:
    config = load_config(file)
    with Sockets(config) as sockets:
        producers = Producers(config, sockets)
        producers.await_gateway(_SETTLE_SECONDS)
        parent.send("ready")
        producers.run(slots, should_stop=parent.poll)
        parent.send(sum(each.sent for each in producers.offered))
        parent.poll(None)  # closing now would lose what ZeroMQ has yet to write


def _consume(parent: Connection, file: Path) -> None:
    config = load_config(file)
    with Sockets(config) as sockets:
        consumers = Consumers(config, sockets)
        parent.send("ready")
        consumers.run(should_stop=parent.poll)
        expected, deadline = parent.recv(), time.monotonic() + _SETTLE_SECONDS
        consumers.run(lambda: consumers.received >= expected or time.monotonic() > deadline)
        parent.send(consumers.received)
