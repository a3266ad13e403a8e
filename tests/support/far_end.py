"""A real receiver in its own process, and a relay that stands for the link to it."""

import contextlib
import select
import socket
import struct
import subprocess
import threading
import urllib.error

from tests.support.live import GATEWAY, Scrape, fetch, free_port, wait_for


class FarEnd:
    """`csac-gateway receive`, on the gateway's own file unless given another."""

    def __init__(self, gateway, file=None):
        self._gateway, self._file = gateway, file or gateway.file
        self.start()

    def start(self):
        with (self._gateway.folder / "far.log").open("a") as log:
            self.process = subprocess.Popen([GATEWAY, "receive", self._file], stderr=log)
        self._gateway.others.append(self.process)
        wait_for(self._answers, "the receiver")

    @property
    def log(self):
        return (self._gateway.folder / "far.log").read_text()

    def scrape(self):
        return Scrape(fetch(self._gateway.keys["uplink"]["metrics"], "/metrics"))

    def _answers(self):
        assert self.process.poll() is None, self.log
        with contextlib.suppress(urllib.error.URLError):
            return self.scrape()


def uplink(scheme="tcp", **keys):
    endpoint = f"{scheme}://127.0.0.1:{free_port()}"
    return {"endpoint": endpoint, "metrics": f"127.0.0.1:{free_port()}", "site": "edge", **keys}


class Relay:
    """Carries TCP to `port`. It can reset its connections, or swallow what they carry."""

    def __init__(self, port):
        self._server, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.endpoint = f"tcp://127.0.0.1:{self._server.getsockname()[1]}"
        self.swallows = ""  # "data", "acks", or "data and acks"
        self.resets, self._closed = False, False
        self._thread = threading.Thread(target=self._run)
        self._thread.start()

    def close(self):
        self._closed = True
        self._thread.join()

    def _run(self):
        pairs = {}

        def cut(ends):
            for end in ends:
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                end.close()
                del pairs[end]

        while not self._closed:
            if self.resets:
                cut(list(pairs))
                self.swallows, self.resets = "", False
            for end in select.select([self._server, *pairs], (), (), 0.01)[0]:
                if end is self._server:
                    near = end.accept()[0]
                    try:
                        far = socket.create_connection(("127.0.0.1", self._port))
                    except OSError:
                        near.close()
                        continue
                    pairs |= {near: (far, "data"), far: (near, "acks")}
                elif end in pairs:
                    other, direction = pairs[end]
                    try:
                        if not (content := end.recv(1 << 16)):
                            raise ConnectionResetError
                        if direction not in self.swallows:
                            other.sendall(content)
                    except OSError:
                        cut([end, other])
        cut(list(pairs))
        self._server.close()
