"""A station's broker and the centre's, and Mosquitto's own bridge between them.

The settings are those of an operator who wants to lose nothing and to fill the link. A bridge
keeps Mosquitto's defaults where they save it bytes: MQTT 3.1.1, and Nagle's algorithm. With no
bridge, the brokers are set as docs/mqtt.md advises.
"""

import subprocess
import time

from benchmarks.mqtt import wire
from tests.support.brokers import environment, find
from tests.support.live import wait_for

_TLS_PORT = 8883

# 2 Mbit/s for 60 ms is about 80 readings. A window of 200 also covers delayed acknowledgements and
# a whole burst of alarms; a larger one would only queue in the modem, ahead of other classes.
_BRIDGE_WINDOW, _WINDOW = "max_inflight_messages 200\n", "max_inflight_messages 1000\n"
_COMMON = """
user root
allow_anonymous true
persistence true
max_queued_messages 0
"""
_LISTENER = """
listener {port} {address}
certfile broker.crt
keyfile broker.key
"""
_BRIDGE = """
connection {name}
address {address}:{port}
remote_clientid edge-{name}
bridge_cafile broker.crt
cleansession false
keepalive_interval 60
restart_timeout 2
notifications false
topic {topics} out 1
"""


def start_pair(edge, far, folder, address, bridged):
    """With a connection for each of the `bridged` filters, by name. `address` is the centre's."""
    place = {"address": address, "port": _TLS_PORT}
    _certify(folder, address)
    usual = _WINDOW if bridged else f"{_WINDOW}set_tcp_nodelay true\n"
    _start(far, folder, "centre", wire.CENTRE_PORT, usual + _LISTENER.format(**place))
    bridges = [_BRIDGE.format(name=name, topics=each, **place) for name, each in bridged.items()]
    settings = _BRIDGE_WINDOW + "".join(bridges) if bridged else usual
    _start(edge, folder, "station", wire.STATION_PORT, settings)
    log = folder / "centre-broker.log"
    wait_for(lambda: all(f"as edge-{name} " in log.read_text() for name in bridged), "the bridge")


def _certify(folder, address):
    command = (
        "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2"
        f" -subj /CN=centre -addext subjectAltName=IP:{address} -keyout broker.key -out broker.crt"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def _start(namespace, folder, name, port, settings):
    file, log = folder / f"{name}-broker.conf", folder / f"{name}-broker.log"
    file.write_text(f"persistence_file {name}.db{_COMMON}listener {port} 127.0.0.1\n{settings}")
    if not (program := find("mosquitto")):
        raise SystemExit("this benchmark needs Mosquitto; install it, or let .ci/run fetch it")
    with log.open("w") as stream:
        process = namespace.start(
            [program, "-c", file], cwd=folder, env=environment(), stderr=stream
        )
    while " running" not in log.read_text():
        if process.poll() is not None:
            raise RuntimeError(f"the {name}'s broker ended:\n{log.read_text()}")
        time.sleep(0.05)
