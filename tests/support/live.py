"""A real daemon in its own process, and clients that use nothing but stock pyzmq."""

import contextlib
import itertools
import os
import socket
import struct
import subprocess
import sys
import time
import tomllib
import urllib.request
from pathlib import Path

import tomli_w
import zmq
from prometheus_client.parser import text_string_to_metric_families

from gateway import load_config
from gateway.daemon import control_client

ROOT = Path(__file__).parents[2]
GATEWAY = str(Path(sys.executable).with_name("csac-gateway"))
PATIENCE_SECONDS = 120  # only ever used up by a failure, or by compiling the kernels

_FIRST_PORT = 10_000 + 2_000 * int(os.environ.get("PYTEST_XDIST_WORKER", "gw9")[2:]) % 20_000
_PORTS = itertools.cycle(range(_FIRST_PORT + os.getpid() % 1_000, _FIRST_PORT + 2_000))


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def free_port():
    """From below the range that the kernel hands out, and apart from other test processes'."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := next(_PORTS)))
            return port


def command(*arguments, **options):
    return subprocess.run(
        [GATEWAY, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=PATIENCE_SECONDS,
        **options,
    )


def fetch(address, path):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://{address}{path}", timeout=PATIENCE_SECONDS) as page:
        return page.read().decode()


def scenario(name):
    """A scenario's keys, less its endpoints, ready for the `site` fixture."""
    keys = tomllib.loads((ROOT / "scenarios" / f"{name}.toml").read_text())
    for each in keys["classes"]:
        del each["ingress"], each["egress"]
    return keys


def pack(payloads):
    lengths = struct.pack(f"<{len(payloads) + 1}I", len(payloads), *map(len, payloads))
    return lengths + b"".join(payloads)


def unpack(frame):
    (count,) = struct.unpack_from("<I", frame)
    start, payloads = 4 + 4 * count, []
    for length in struct.unpack_from(f"<{count}I", frame, 4):
        payloads.append(frame[start : start + length])
        start += length
    assert start == len(frame)
    return payloads


class Scrape:
    """`scrape("packets_sent_total", "alarm")` sums the samples that have all the given labels."""

    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, class_name=None, **labels):
        labels |= {"class": class_name} if class_name else {}
        values = [
            sample.value
            for sample in self.samples
            if sample.name in (name, f"csac_{name}") and labels.items() <= sample.labels.items()
        ]
        assert values, f"no sample {name} {labels}"
        return sum(values)


class Site:
    """A configuration in `folder`. A class is a dict of whichever keys differ from the usual."""

    def __init__(self, folder, *first, classes=(), **keys):
        self.folder, self.file = folder, folder / "site.toml"
        self.process, self.others = None, []
        self.context = zmq.Context()
        self._sockets = []
        self.keys = {
            "state_dir": "state",
            "metrics": f"127.0.0.1:{free_port()}",
            "link": {"source": "fixed", "rate_pps": 100_000},
            "classes": [
                {
                    "name": f"class{index}",
                    "ingress": f"ipc://{folder}/in{index}",
                    "egress": f"ipc://{folder}/out{index}",
                    "buffer_packets": 1_000,
                    "when_full": "drop_newest",
                    **each,
                }
                for index, each in enumerate([*first, *classes] or [{}])
            ],
            **keys,
        }
        self.save()

    def save(self):
        draft = self.file.with_suffix(".new")
        draft.write_text(tomli_w.dumps(self.keys))
        draft.replace(self.file)

    def start(self, program=(GATEWAY,), **options):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen([*program, "run", self.file], stderr=log, **options)
        wait_for(self._answers, "the daemon")
        return self

    def spawn(self, name, *arguments):
        """Run a command against this site in the background."""
        process = subprocess.Popen([GATEWAY, name, self.file, *arguments], stdout=subprocess.PIPE)
        self.others.append(process)
        return process

    def stop(self):
        self.process.terminate()
        return self.process.wait(PATIENCE_SECONDS)

    def close(self):
        for process in filter(None, [*self.others, self.process]):
            process.kill()
            process.communicate()
        self.context.destroy(linger=0)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def command(self, name, *arguments):
        return command(name, self.file, *arguments)

    def status(self):
        return control_client.request(self.file, "status")

    def swap(self, content, name="made"):
        return control_client.request(self.file, "swap", content, name=name)

    def reload(self):
        self.save()
        return control_client.request(self.file, "reload")

    def restart(self):
        assert self.stop() == 0
        return self.start()

    @property
    def config(self):
        return load_config(self.file)

    @property
    def policy(self):
        return self.status()["policy"]["name"]

    def get(self, path):
        return fetch(self.keys["metrics"], path)

    def scrape(self):
        """The metrics, in which every packet must be accounted for, every time."""
        scrape = Scrape(self.get("/metrics"))
        for each in self.keys["classes"]:
            parts = "packets_sent_total", "packets_dropped_total", "queue_packets"
            accounted = sum(scrape(part, each["name"]) for part in parts)
            assert scrape("packets_received_total", each["name"]) == accounted
        return scrape

    def await_metric(self, name, least, class_name=None, **labels):
        """The first scrape in which a metric has reached `least`."""

        def reached():
            scrape = self.scrape()
            return scrape if scrape(name, class_name, **labels) >= least else None

        return wait_for(reached, f"{name} to reach {least}")

    def producer(self, index=0, **options):
        return self.client(zmq.PUSH, self.keys["classes"][index]["ingress"], options)

    def consumer(self, index=0, **options):
        return self.client(zmq.PULL, self.keys["classes"][index]["egress"], options)

    def client(self, kind, endpoint, options):
        client = self.context.socket(kind)
        self._sockets.append(client)
        client.rcvtimeo = client.sndtimeo = PATIENCE_SECONDS * 1000
        for option, value in options.items():
            setattr(client, option, value)
        if endpoint.startswith(">"):
            client.bind(endpoint[1:])
        else:
            client.connect(endpoint.replace("0.0.0.0", "127.0.0.1"))
        return client

    def _answers(self):
        assert self.process.poll() is None, self.log
        try:
            return self.status()
        except control_client.NotRunning:
            return None
