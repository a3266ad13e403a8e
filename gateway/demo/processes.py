"""The processes and the folder that a demo makes, none of which outlives it."""

import multiprocessing
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gateway.errors import GatewayError
from gateway.policy.names import locate

_START_SECONDS = 900  # enough to compile the kernels on a slow machine


@contextmanager
def scratch() -> Iterator[tuple[ExitStack, Path]]:
    """A folder, and a stack that is unwound before the folder goes."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        yield stack, Path(folder)


def free_ports(*kinds: socket.SocketKind) -> list[int]:
    """A different one on loopback for each kind."""
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket(type=kind)) for kind in kinds]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def policy_line(policy: str, folder: Path) -> str:
    """The line that names a policy in a configuration in `folder`."""
    if found := locate(policy):
        policy = f"./{found.name}"
        (folder / policy).symlink_to(found)
    return 'policy = "' + policy.replace("\\", "\\\\").replace('"', '\\"') + '"'


@contextmanager
def service(verb: str, file: Path, say: Callable[[str], None]) -> Iterator[None]:
    """`csac-gateway run` or `receive`, from when it is ready."""
    log, name = file.with_suffix(".log"), "gateway" if verb == "run" else "receiver"
    with log.open("w") as stream:
        command = [sys.executable, "-P", "-m", "gateway", verb, str(file)]
        process = subprocess.Popen(command, stdout=stream, stderr=stream)
    try:
        deadline, has_said = time.monotonic() + _START_SECONDS, False
        while " ready: " not in (written := log.read_text(errors="replace")):
            if process.poll() is not None or time.monotonic() > deadline:
                raise GatewayError(f"the {name} did not start:\n{log.read_text(errors='replace')}")
            if " compiling kernels" in written and not has_said:
                say(f"The {name} is compiling its kernels, which only a first start does.")
                has_said = True
            time.sleep(0.05)
        yield
    finally:
        process.kill()  # its queues go with the folder, so a drain would only be a wait
        process.wait()


@contextmanager
def child(work: Callable[..., None], *arguments: Any) -> Iterator[Connection]:
    """Run `work` in another process. Its first argument is the other end of the connection."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=work, args=(theirs, *arguments))
    # Ctrl-C is for us to act on, so the child inherits it blocked. A tracker's start unblocks it.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        process.start()
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        theirs.close()
        yield ours
    except EOFError, ConnectionError:
        raise GatewayError("one of the demo's processes stopped early") from None
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        if process.pid:
            process.kill()
            process.join()
