"""The paths on which the uplink is judged. Unless said, 10 Mbit/s and 40 ms, with a deep buffer."""

from benchmarks.uplink.emulator import Capacity
from benchmarks.uplink.network import Route
from benchmarks.uplink.trial import Case

CASES = {
    "clean": Case(),
    "loss": Case(Route(loss=0.01)),
    "long-loss": Case(Route(trip_ms=100, loss=0.02), deadline_ms=150),
    "loss-runs": Case(Route(trip_ms=100, loss=0.02, run=2), deadline_ms=150),
    "satellite": Case(Route(trip_ms=600, loss=0.005), deadline_ms=500, budget=0.01, warm=15),
    "download": Case(
        Route(Capacity.steps(5), back=Capacity.steps(10)), budget=0.01, has_download=True
    ),
    "shallow": Case(Route(buffer=15_000)),
    "steps": Case(
        Route(Capacity.steps(20, 5, 12, 2, 20, 8), 100), deadline_ms=200, budget=0.025, seconds=36
    ),
    "policer": Case(Route(Capacity.steps(5), is_policed=True)),
    # A full datagram takes 1.25 s, and alarms are a sixth of the link.
    "9.6k": Case(Route(Capacity.steps(0.0096)), 5_000, budget=0.025, alarms=1, warm=20, seconds=60),
    "4s-trip": Case(Route(Capacity.steps(2), 4_000), 3_000, budget=0.01, alarms=20, warm=40),
}


def from_traces(folder):
    """Each Mahimahi uplink trace, with bulk and without: how late alarms are at best."""
    found = {}
    for file in sorted(folder.glob("*.up")):
        name = file.stem.removeprefix("mahimahi-").split("-LTE")[0]
        name = file.stem if name in found else name
        found[name] = Case(Route(Capacity.mahimahi(file), 60), deadline_ms=200, seconds=60)
        found[f"{name}-alone"] = found[name]._replace(has_bulk=False)
    return found
