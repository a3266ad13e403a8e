"""A gateway and a receiver, as `init --mqtt` writes them. Only their addresses are changed."""

import subprocess
import sys
import time
import tomllib
import urllib.error

import numpy as np

from benchmarks.mqtt import station, wire
from benchmarks.timing import NOTING
from benchmarks.uplink.ends import PORT, End
from tests.support.live import command, wait_for

PREFIX = b"sites/station/"  # of the topics at the centre


class Ours:
    """Connected. It may note each slot's lateness, and take readings over ZeroMQ instead."""

    def __init__(self, edge, far, folder, address, notes_lateness=False, over_zeromq=False):
        files = folder / "station.toml", folder / "centre.toml"
        if (result := command("init", "--mqtt", files[0])).returncode:
            raise RuntimeError(result.stderr)
        near, centre = (tomllib.loads(each.read_text()) for each in files)
        near["state_dir"] = "state"
        near["uplink"]["endpoint"] = centre["uplink"]["listen"] = f"quic://{address}:{PORT}"
        for each in centre["classes"]:
            each["egress"] = f"mqtt://127.0.0.1:{wire.CENTRE_PORT}"
        self.zeromq_endpoints = f"ipc://{folder}/in", f"ipc://{folder}/out"
        if over_zeromq:
            taken, given = (each["classes"][station.READING] for each in (near, centre))
            taken["ingress"], given["egress"] = self.zeromq_endpoints
            taken["store"] = "disk"  # as it is with MQTT
            del taken["topics"], given["topic_prefix"]
        noting = {"program": [sys.executable, "-c", NOTING], "stdout": subprocess.PIPE}
        self._receiver = End(far, files[1], "receive", centre, "127.0.0.1:9465")
        self._gateway = End(
            edge, files[0], "run", near, "127.0.0.1:9464", **(noting if notes_lateness else {})
        )
        wait_for(self._is_ready, "the gateway and the receiver")

    def check(self):
        self._gateway.check()
        self._receiver.check()

    def ip_bytes(self):
        return self._gateway.scrape()("uplink_ip_bytes_total")

    def slots(self):
        return int(self._gateway.scrape()("slot_lateness_seconds_count"))

    def stop_for_lateness_ms(self):
        """Of every slot since the start."""
        self.check()
        self._gateway.process.terminate()
        return np.array(self._gateway.process.stdout.read().split(), float) / 1e6

    def _is_ready(self):
        self.check()
        time.sleep(0.2)
        try:
            is_ready = self._gateway.page("/readyz") and self._receiver.page("/readyz")
            return is_ready and self._gateway.scrape()("uplink_connections_total")
        except urllib.error.URLError:
            return False
