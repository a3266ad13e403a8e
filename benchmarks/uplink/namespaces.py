"""Network namespaces of our own, and processes in them that end with an `ExitStack`."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from benchmarks import rig


class Namespace:
    def __init__(self, stack, side):
        if os.geteuid():
            raise SystemExit("this benchmark makes network namespaces; run it as root")
        self._stack, self._name = stack, f"csac-{side}-{os.getpid()}"
        subprocess.run(["ip", "netns", "add", self._name], check=True)
        stack.callback(subprocess.run, ["ip", "netns", "del", self._name])
        self.ip("link set lo up")

    def ip(self, command):
        subprocess.run(["ip", "-n", self._name, *command.split()], check=True)

    def fork(self, work, *arguments):
        with self.entered():
            return self._stack.enter_context(rig.process(work, *arguments))

    def start(self, command, **options):
        with self.entered():
            process = self._stack.enter_context(subprocess.Popen(command, **options))
        self._stack.callback(process.kill)
        return process

    @contextmanager
    def entered(self):
        """Sockets and processes that are made in the block belong to the namespace."""
        with Path("/proc/self/ns/net").open() as home, Path("/run/netns", self._name).open() as own:
            os.setns(own, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home, os.CLONE_NEWNET)
