"""The real daemon under the paper's load, with a producer and a consumer in other processes."""

import multiprocessing
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gateway.config import load_config
from gateway.daemon import control_client
from gateway.demo.loadgen import Consumers, Producers
from gateway.errors import GatewayError
from gateway.policy.loading import prepare
from gateway.policy.names import SHIPPED, fetch, locate
from gateway.ports.sockets import Sockets

Status = dict[str, Any]

_START_SECONDS = 300  # enough to compile the kernels on a slow machine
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


def run_demo(seconds: float, policy: str, show: Callable[[Status], None]) -> Result:
    """Carry the load for `seconds`, calling `show` a few times a second."""
    with ExitStack() as stack:
        file = _write_config(Path(stack.enter_context(tempfile.TemporaryDirectory())), policy)
        slots = max(1, round(seconds * 1000 / load_config(file).slot_ms))
        stack.enter_context(_daemon(file))
        consumer = stack.enter_context(_child(_consume, file))
        consumer.recv()
        producer = stack.enter_context(_child(_produce, file, slots))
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
    if found := locate(policy):
        policy = f"./{found.name}"
        (folder / policy).symlink_to(found)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    site = re.sub(r"tcp://127.0.0.1:", "ipc://", paper.read_text())
    site = re.sub(r"(?m)^policy = .*", lambda _: f"policy = {_quoted(policy)}", site)
    file = folder / "demo.toml"
    file.write_text(f'state_dir = "state"\nmetrics = "127.0.0.1:{port}"\n{site}')
    return file


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


@contextmanager
def _daemon(file: Path) -> Iterator[None]:
    log = file.with_suffix(".log")
    with log.open("w") as stream:
        command = [sys.executable, "-P", "-m", "gateway", "run", str(file)]
        process = subprocess.Popen(command, stdout=stream, stderr=stream)
    try:
        deadline = time.monotonic() + _START_SECONDS
        while not _answers(file):
            if process.poll() is not None or time.monotonic() > deadline:
                raise GatewayError(f"the gateway did not start:\n{log.read_text()}")
            time.sleep(0.05)
        yield
    finally:
        process.terminate()
        process.wait()


def _answers(file: Path) -> bool:
    try:
        return bool(control_client.request(file, "status"))
    except control_client.NotRunning:
        return False


def _settled(file: Path, produced: int) -> Status:
    """The status once the last packet has been through."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while True:
        time.sleep(0.03)
        status = control_client.request(file, "status")
        done = sum(each["sent"] + each["dropped"] for each in status["classes"])
        if done >= produced or time.monotonic() > deadline:
            return status


@contextmanager
def _child(work: Callable[..., None], *arguments: Any) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(theirs, *arguments))
    process.start()
    theirs.close()
    try:
        yield ours
    except EOFError:
        raise GatewayError("the demo's producer or consumer stopped early") from None
    finally:
        process.terminate()
        process.join()


def _produce(parent: Connection, file: Path, slots: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    config = load_config(file)
    with Sockets(config) as sockets:
        producers = Producers(config, sockets)
        producers.await_gateway(_SETTLE_SECONDS)
        parent.send("ready")
        producers.run(slots, should_stop=parent.poll)
        parent.send(sum(each.sent for each in producers.offered))
        parent.poll(None)  # closing now would lose what ZeroMQ has yet to write


def _consume(parent: Connection, file: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    config = load_config(file)
    with Sockets(config) as sockets:
        consumers = Consumers(config, sockets)
        parent.send("ready")
        consumers.run(should_stop=parent.poll)
        expected, deadline = parent.recv(), time.monotonic() + _SETTLE_SECONDS
        consumers.run(lambda: consumers.received >= expected or time.monotonic() > deadline)
        parent.send(consumers.received)
