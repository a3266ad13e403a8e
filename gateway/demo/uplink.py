"""A real gateway and receiver, and a plain proxy, each across its own copy of one bad link."""

import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gateway.config import load_config
from gateway.daemon import control_client
from gateway.demo.processes import child, free_ports, policy_line, scratch, service
from gateway.demo.relay import relay
from gateway.demo.stations import play
from gateway.demo.timing import DEADLINE_MS, Plan, Run
from gateway.errors import GatewayError
from gateway.policy.loading import prepare
from gateway.policy.names import fetch
from gateway.ports.keys import write_pair

# Neither end is told the link's rate, delay or loss.
_STATION = """
state_dir = "station"
metrics = "127.0.0.1:{metrics}"
link = {{ source = "measured", max_mbps = 100 }}
uplink = {{ endpoint = "quic://127.0.0.1:{port}", site = "station" }}
curve = {{ secret_key_file = "sites/station.key_secret", server_key_file = "centre.key" }}

[[classes]]
name = "alarm"
ingress = "ipc://gateway-alarm-in"
buffer_packets = 1_000
when_full = "block"
deadline_ms = {deadline_ms}
max_missed = 0.01

[[classes]]
name = "bulk"
ingress = "ipc://gateway-bulk-in"
buffer_packets = 1_000
when_full = "block"
"""
_CENTRE = """
state_dir = "centre"
uplink = {{ listen = "quic://127.0.0.1:{port}", metrics = "127.0.0.1:{metrics}" }}
curve = {{ secret_key_file = "centre.key_secret", clients_dir = "sites" }}
classes = [
    {{ name = "alarm", egress = "ipc://gateway-alarm-out" }},
    {{ name = "bulk", egress = "ipc://gateway-bulk-out" }},
]
"""


def run_demo(
    plan: Plan, policy: str, show: Callable[[Run], None], say: Callable[[str], None]
) -> tuple[Run, dict[str, Any]]:
    """Play the plan, calling `show` a few times a second. Also returns the gateway's status."""
    candidate = fetch(policy)
    with scratch() as (stack, folder):
        near, far = free_ports(socket.SOCK_DGRAM, socket.SOCK_DGRAM)
        station, centre = _write_configs(folder, policy, near, far)
        prepare(load_config(station), candidate)  # so that an error names the user's own file
        link = stack.enter_context(child(relay, plan.link, near, far, folder))
        stack.enter_context(service("receive", centre, say))
        stack.enter_context(service("run", station, say))
        stations = stack.enter_context(child(play, plan, folder))
        if (origin := stations.recv()) is None:
            logs = "".join(each.with_suffix(".log").read_text() for each in (station, centre))
            raise GatewayError(f"no packet crossed the link:\n{logs}")
        link.send(origin)
        run = Run(plan)
        while news := stations.recv():
            if link.poll():  # the relay never speaks, so it has ended
                raise EOFError
            run.note(*news)
            show(run)
        return run, control_client.request(station, "status")


def _write_configs(folder: Path, policy: str, near_port: int, far_port: int) -> tuple[Path, Path]:
    (folder / "sites").mkdir()
    write_pair(folder / "centre")
    write_pair(folder / "sites" / "station")
    metrics = free_ports(socket.SOCK_STREAM, socket.SOCK_STREAM)
    station, centre = folder / "station.toml", folder / "centre.toml"
    site = _STATION.format(metrics=metrics[0], port=near_port, deadline_ms=DEADLINE_MS)
    station.write_text(policy_line(policy, folder) + site)
    centre.write_text(_CENTRE.format(metrics=metrics[1], port=far_port))
    return station, centre
