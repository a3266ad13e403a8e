"""How near `csac-train evaluate` comes to the live uplink, with the same site and the same path."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import tomli_w

from benchmarks.uplink.traffic import SIZES, sleep_until
from benchmarks.uplink.trial import trial
from gateway.demo.processes import scratch
from tests.support.live import GATEWAY

_SLOT_SECONDS = 0.01
_TRAIN = Path(GATEWAY).with_name("csac-train")


def covers(case):
    """Whether the simulator has all that is in the case."""
    route = case.route
    return case.has_bulk and not (case.has_download or route.is_policed or route.run > 1)


def compare(setup, case, seed):
    """The link used and the alarms missed: live, over the stated path, and over the recorded one.

    The replay has the recording's alarms, capacity and path. Its bulk saturates, as the live bulk
    did, since a recording holds only what `block` let in. All three leave out the same warm-up.
    """
    with scratch() as (_, folder):
        with trial(setup, case, seed) as run:

            def record():
                sleep_until(time.monotonic() + case.seconds)
                (folder / "live.npz").write_bytes(run.gateway.record(case.warm + case.seconds))

            run.warm_up()
            live, keys = run.measure(record), run.gateway.keys

        route, warm = case.route, round(case.warm / _SLOT_SECONDS)
        times = np.arange(-warm, round(case.seconds / _SLOT_SECONDS) + 1) * _SLOT_SECONDS
        carried = np.diff([route.capacity.bytes_by(each) for each in times])
        rows = np.column_stack([times[:-1] - times[0], carried.clip(0) / _SLOT_SECONDS])
        np.savetxt(folder / "link.csv", rows, "%.2f", ",", header="time,rate", comments="")
        stated = {
            "link": {"source": "trace", "file": "link.csv", "column": "rate", "unit": "B/s"},
            "path": {
                "round_trip_ms": route.trip_ms,
                "buffer_bytes": route.buffer,
                "loss": route.loss,
            },
        }
        alarms = {"model": "poisson", "rate_pps": case.alarms, "packet_bytes": SIZES[0]}
        found = [live.used, live.late]
        for traffic, training in (alarms, stated), ({"model": "trace", "file": "live.npz"}, {}):
            file = _write_site(folder, keys | {"training": training}, traffic, carried)
            counts = _evaluate(file, len(carried), seed) - _evaluate(file, warm, seed)
            sent_bytes, missed, received = counts
            found += [sent_bytes / carried[warm:].sum(), missed / received]
        return found


def _write_site(folder, keys, alarms, carried):
    flood = 4 * carried.mean() / _SLOT_SECONDS / SIZES[1]
    bulk = {"model": "periodic", "rate_pps": float(flood), "packet_bytes": SIZES[1]}
    pairs = zip(keys["classes"], (alarms, bulk), strict=True)
    keys = keys | {"classes": [each | {"traffic": traffic} for each, traffic in pairs]}
    (file := folder / "site.toml").write_text(tomli_w.dumps(keys))
    return file


def _evaluate(file, slots, seed):
    """The payload sent, and the alarms missed and received."""
    options = f"--json --policy strict --episodes 1 --slots {slots} --seed {seed}".split()
    result = subprocess.run([_TRAIN, "evaluate", file, *options], capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(result.stderr)
    alarm, bulk = json.loads(result.stdout)["policies"][0]["classes"]
    sent_bytes = np.dot(SIZES, (alarm["sent"], bulk["sent"]))
    return np.array([sent_bytes, alarm["missed"], alarm["received"]])
