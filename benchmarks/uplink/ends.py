"""What carries the traffic: a real gateway and receiver, with keys, or their peer.

Each takes a class from `in0` or `in1` in a folder, and delivers it to `out0` or `out1`.
"""

import os
import time
import urllib.error
from pathlib import Path

import tomli_w
import zmq

from gateway.daemon import control_client
from gateway.ports.keys import write_pair
from tests.support.live import GATEWAY, Scrape, fetch, wait_for

PORT = 5590
_TICKS_A_SECOND = os.sysconf("SC_CLK_TCK")


def processor_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / _TICKS_A_SECOND


def site_classes(deadline_ms, budget):
    promise = {"deadline_ms": deadline_ms, "budget": budget}
    alarm = {"name": "alarm", "buffer_packets": 5_000, "when_full": "drop_oldest", **promise}
    bulk = {"name": "bulk", "buffer_packets": 1_000, "when_full": "block"}
    return [each | {"ingress": f"ipc://in{index}"} for index, each in enumerate([alarm, bulk])]


def make_keys(folder, sites=("edge",)):
    (folder / "sites").mkdir()
    write_pair(folder / "hub")
    for name in sites:
        write_pair(folder / "sites" / name)


class End:
    def __init__(
        self, namespace, file, verb, keys, metrics, core=None, program=(GATEWAY,), **options
    ):
        self._namespace, self._metrics, self._file = namespace, metrics, file
        file.write_text(tomli_w.dumps({"state_dir": file.stem, **keys}))
        pinned = [] if core is None else ["taskset", "--cpu-list", str(core)]
        with file.with_suffix(".log").open("w") as log:
            self.process = namespace.start([*pinned, *program, verb, file], stderr=log, **options)

    def page(self, path="/metrics"):
        with self._namespace.entered():
            return fetch(self._metrics, path)

    def scrape(self):
        return Scrape(self.page())

    def check(self):
        if self.process.poll() is not None:
            log = self._file.with_suffix(".log").read_text()
            raise RuntimeError(f"{self._file.stem} ended with {self.process.returncode}:\n{log}")


class Receiver(End):
    def __init__(self, namespace, folder, endpoint, egresses=(0, 1), framing="plain", core=None):
        classes = [
            {"name": name, "egress": f"ipc://out{index}", "framing": framing}
            for name, index in zip(("alarm", "bulk"), egresses, strict=True)
        ]
        keys = {
            "uplink": {"listen": endpoint, "metrics": "127.0.0.1:9465"},
            "curve": {"secret_key_file": "hub.key_secret", "clients_dir": "sites"},
            "classes": classes,
        }
        super().__init__(namespace, folder / "far.toml", "receive", keys, "127.0.0.1:9465", core)

    def sites(self):
        """How many are connected."""
        self.check()
        try:
            lines = self.page().splitlines()
        except urllib.error.URLError:
            return 0
        return sum(e.startswith("csac_receiver_connected{") and e.endswith(" 1.0") for e in lines)


class Gateway(End):
    def __init__(
        self,
        namespace,
        folder,
        endpoint,
        deadline_ms=100,
        budget=0.005,
        max_mbps=200,
        framing="plain",
        core=None,
        policy="strict",
    ):
        classes = [each | {"framing": framing} for each in site_classes(deadline_ms, budget)]
        keys = {
            "policy": policy,
            "metrics": "127.0.0.1:9464",
            "link": {"source": "measured", "max_mbps": max_mbps},
            "uplink": {"endpoint": endpoint, "site": "edge"},
            "curve": {"secret_key_file": "sites/edge.key_secret", "server_key_file": "hub.key"},
            "classes": classes,
        }
        self.keys = keys
        super().__init__(namespace, folder / "edge.toml", "run", keys, keys["metrics"], core)

    def await_receiver(self, receiver):
        def is_connected():
            self.check()
            receiver.check()
            time.sleep(0.1)
            try:
                return not self._status()["uplink"]["problem"]
            except control_client.NotRunning:
                return False

        wait_for(is_connected, "the uplink")

    def alarms(self):
        """How many `status` says were missed, and of how many."""
        alarm = self._status()["classes"][0]
        return alarm["missed_fraction"] * alarm["received"], alarm["received"]

    def record(self, seconds):
        """Its last `seconds`, as a recording's bytes."""
        return control_client.request(self._file, "record", minutes=seconds / 60)["content"]

    def _status(self):
        return control_client.request(self._file, "status")


def start_peer(edge, far, folder, address):
    """A TCP connection for each class. Its congestion control is that of the edge's route."""
    for index in range(2):
        remote = f"tcp://{address}:{PORT + index}"
        far.fork(_proxy, remote, f"ipc://{folder}/out{index}")
        edge.fork(_proxy, f"ipc://{folder}/in{index}", remote)


def _proxy(source, sink):
    context = zmq.Context()
    front, back = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    front.bind(source)
    (back.connect if sink.startswith("tcp") else back.bind)(sink)
    zmq.proxy(front, back)
