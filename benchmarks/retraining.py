"""A live daemon whose traffic has changed, before and after `retrain --swap`.

python -m benchmarks.retraining [--seconds N]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import typer

from tests.support.live import Site, scenario


def train(*arguments):
    command = [Path(sys.executable).with_name("csac-train"), *map(str, arguments)]
    return subprocess.run(["nice", *command], capture_output=True, text=True, check=True).stdout


def watch(site, seconds, label):
    """Report the daemon's own figures over the next `seconds`."""
    first = site.scrape()
    time.sleep(seconds)
    last = site.scrape()

    def grew(*name):
        return last(*name) - first(*name)

    loss = grew("packets_dropped_total") / grew("slots_total")
    rates = [
        f"{name} {grew('violation_slots_total', name) / grew('active_slots_total', name):.2%}"
        for name in site.config.names
    ]
    print(f"{label}, policy {site.policy}: loss {loss:.3f}; violations {', '.join(rates)}")
    return loss


def compare_replay(site):
    file, live = site.folder / "history.npz", site.status()["classes"]
    site.command("record", "-o", file)
    replay = json.loads(train("evaluate", site.file, "--recording", file, "--json"))["policies"][0]
    for ours, theirs in zip(live, replay["classes"], strict=True):
        print(
            f"  {ours['name']}, live and replayed: {ours['dropped']:,} and {theirs['dropped']:,} "
            f"dropped; violations {ours['violation_rate']:.2%} and {theirs['violation_rate']:.2%}"
        )


def retrain(site, seconds):
    started = time.monotonic()
    said = train("retrain", site.file, "--swap", "--minutes", seconds / 60).splitlines()
    verdict = next(line for line in said if line.startswith(("Accepted", "Nothing better")))
    print(f"retrain, {time.monotonic() - started:.0f} s: {verdict}", flush=True)


def main(seconds: float = 90):
    keys = scenario("paper")
    keys["classes"][1]["traffic"]["rate_pps"] = 3_000  # the shipped policy learned on 15,000
    keys["classes"][2]["traffic"]["rate_pps"] = 31_000  # and on 20,000
    with tempfile.TemporaryDirectory() as folder, closing(Site(Path(folder), **keys)) as site:
        site.start().spawn("loadgen", "--consume")
        site.await_metric("packets_sent_total", 1)
        before = watch(site, seconds, "before")
        compare_replay(site)
        retrain(site, seconds)
        print(f"loss fell by {1 - watch(site, seconds, 'after') / before:.0%}")
        retrain(site, seconds)


if __name__ == "__main__":
    typer.run(main)
