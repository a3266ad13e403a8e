"""Two network namespaces of our own, joined by a link whose rate and round trip can be set.

The kernel here need not have netem. A round trip is added by routing the way back through a pair
of tun devices and a process that holds each packet, so the way out has no delay of its own.
"""

import ctypes
import fcntl
import multiprocessing
import os
import select
import struct
import subprocess
import time
from collections import deque
from contextlib import ExitStack, contextmanager
from pathlib import Path

EDGE_ADDRESS, FAR_ADDRESS = "10.77.0.1", "10.77.0.2"

_TUNSETIFF, _TUN_WITHOUT_HEADER, _CLONE_NEWNET = 0x400454CA, 0x1001, 0x40000000


def enter(namespace):
    with Path("/run/netns", namespace).open() as handle:
        if ctypes.CDLL(None).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(f"cannot enter {namespace}")


class Network:
    def __init__(self):
        self.edge, self.far = (f"csac-{side}-{os.getpid()}" for side in ("edge", "far"))

    def run(self, namespace, command):
        subprocess.run(
            ["ip", "netns", "exec", namespace, *command.split()],
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def set_rate(self, mbps):
        """With a 1 MB buffer, as a modem has."""
        bits = max(8_000, round(mbps * 1e6))
        shape = f"tbf rate {bits}bit burst {max(3_200, bits // 8_000)} limit 1000000"
        self.run(self.far, f"tc qdisc replace dev modem root handle 1: {shape}")

    def set_cut(self, cut):
        self.run(self.far, f"ip link set bridge {'down' if cut else 'up'}")

    def reset_connections(self, port):
        self.run(self.far, f"ss --kill --tcp --no-header state established sport = :{port}")

    def prioritise(self, mbps, port):
        """HTB ahead of the link, shaped to `mbps`, serving `port` first."""
        for command in [
            "qdisc add dev wan root handle 1: htb default 20",
            f"class add dev wan parent 1: classid 1:1 htb rate {mbps}mbit quantum 1514",
            f"class add dev wan parent 1:1 classid 1:10 htb rate {mbps / 2}mbit ceil {mbps}mbit "
            "prio 0 quantum 1514",
            f"class add dev wan parent 1:1 classid 1:20 htb rate 8kbit ceil {mbps}mbit "
            "prio 1 quantum 1514",
            f"filter add dev wan parent 1: protocol ip u32 match ip dport {port} 0xffff "
            "flowid 1:10",
        ]:
            self.run(self.edge, f"tc {command}")


@contextmanager
def network(trip_ms):
    """edge:wan - far:in, bridged to far:modem - far:lan. The bottleneck is on `modem`, out of
    the sender's sight, so that its kernel cannot feel the queue and hold back."""
    made = Network()
    edge, far = made.edge, made.far
    with ExitStack() as stack:
        for name in edge, far:
            subprocess.run(["ip", "netns", "add", name], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "del", name])
            made.run(name, "ip link set lo up")
        made.run(edge, f"ip link add wan type veth peer name in netns {far}")
        made.run(far, "ip link add modem type veth peer name lan")
        made.run(far, "ip link add bridge type bridge")
        made.run(edge, "ip link set wan up gso_max_segs 1")
        for device in "in", "modem":
            made.run(far, f"ip link set {device} up master bridge")
        for device in "lan", "bridge":
            made.run(far, f"ip link set {device} up arp {'on' if device == 'lan' else 'off'}")
        made.run(edge, f"ip address add {EDGE_ADDRESS}/24 dev wan")
        made.run(far, f"ip address add {FAR_ADDRESS}/24 dev lan")
        if trip_ms:
            ready = multiprocessing.Event()
            holder = multiprocessing.Process(target=_hold, args=(made, trip_ms / 1000, ready))
            holder.start()
            stack.callback(holder.kill)
            ready.wait()
        yield made


def _hold(made, seconds, ready):
    ends = []
    for namespace in made.far, made.edge:
        enter(namespace)
        ends.append(os.open("/dev/net/tun", os.O_RDWR))
        fcntl.ioctl(ends[-1], _TUNSETIFF, struct.pack("16sH", b"back", _TUN_WITHOUT_HEADER))
        for device in Path("/proc/sys/net/ipv4/conf").iterdir():
            (device / "rp_filter").write_text("0")
        made.run(namespace, "ip link set back up")
    made.run(made.far, f"ip route add {EDGE_ADDRESS}/32 dev back")
    ready.set()
    held = deque()
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        if select.select(ends[:1], (), (), wait)[0]:
            held.append((time.monotonic() + seconds, os.read(ends[0], 1 << 16)))
        while held and held[0][0] <= time.monotonic():
            os.write(ends[1], held.popleft()[1])
