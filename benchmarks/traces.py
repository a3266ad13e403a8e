"""How long recordings, captures and tables take to load, and the memory that they need.

python -m benchmarks.traces
"""

import resource
import struct
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from gateway import load_config
from gateway.policy.names import SHIPPED
from gateway.traces.traffic import read_traffic
from tests.support.recordings import record
from tests.support.sites import site

FRAME = (
    bytes(12) + b"\x08\0" + struct.pack(">BBHHHBBH8xHH16x", 0x45, 184, 40, 0, 0, 64, 6, 0, 9, 80)
)
CLAIMS = {"c0": {"dscp": [46]}, "c1": {"ports": [80]}}


def write_pcap(file, count):
    rows = np.zeros(count, [("header", "<u4", 4), ("frame", f"V{len(FRAME)}")])
    rows["header"][:, 0], rows["header"][:, 1] = np.divmod(np.arange(count) * 250, 10**6)
    rows["header"][:, 2:], rows["frame"] = (len(FRAME), 700), np.void(FRAME)
    file.write_bytes(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, 96, 1) + rows.tobytes())


def write_table(file, count):
    with file.open("w") as stream:
        stream.write('"No.","Time","Source","Length"\n')
        stream.writelines(f'"{k}","{k / 4000:.6f}","10.0.0.1","700"\n' for k in range(count))


def write_recording(file, count):
    record(load_config(SHIPPED / "paper.toml"), file, count)


def load(file, claims):
    traffic = {"model": "trace", "file": str(file)}
    config = site(*({"name": name, "traffic": traffic | keys} for name, keys in claims.items()))
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic()
    read_traffic(config)
    grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return f"{time.monotonic() - started:.1f} s, {grown >> 10} MiB"


def alone(work, *arguments):
    """In a process of its own, so that its memory can be told apart."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(work, *arguments).result()


def main():
    for label, write, count, claims in [
        ("recording, slots", write_recording, 360_000, {"alarm": {}, "control": {}, "bulk": {}}),
        ("pcap split by DSCP and port, packets", write_pcap, 1_000_000, CLAIMS),
        ("pcap split by DSCP and port, packets", write_pcap, 10_000_000, CLAIMS),
        ("CSV, packets", write_table, 1_000_000, {"c0": {}}),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            alone(write, file := Path(folder, "trace"), count)
            print(f"{label}: {count:,} in {alone(load, file, claims)}", flush=True)


if __name__ == "__main__":
    main()
