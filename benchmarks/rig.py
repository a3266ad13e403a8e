"""What the speed benchmarks share: a daemon under an ONNX policy, processes, and the report."""

import multiprocessing
import statistics
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support import policies
from tests.support.live import Site

# Forked, so that each process starts with the kernels loaded.
FORK = multiprocessing.get_context("fork")


@contextmanager
def site(*classes, **keys):
    """A site that has not been started, under an ONNX policy made for it unless it names one."""
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Site(Path(folder), *classes, **keys)) as made,
    ):
        if "policy" not in keys:
            (made.folder / "made.onnx").write_bytes(policies.build(made.config))
            made.keys["policy"] = "made.onnx"
            made.save()
        yield made


@contextmanager
def process(work, *arguments):
    child = FORK.Process(target=work, args=arguments)
    child.start()
    try:
        yield child
    finally:
        child.kill()
        child.join()


def alternate(sides, rounds):
    """Call each side in turn, `rounds` times over. Returns each one's results."""
    results = {name: [] for name in sides}
    for _ in range(rounds):
        for name, side in sides.items():
            results[name].append(side())
    return results


def show(label, values, unit="", scale=1):
    low, middle, high = (scale * pick(values) for pick in (min, statistics.median, max))
    print(f"  {label:44} {middle:9.3g} {unit} ({low:.3g} to {high:.3g})", flush=True)


def show_ratio(label, ours, theirs):
    """Round by round, so that the machine's slow spells cancel."""
    show(label, [one / other for one, other in zip(ours, theirs, strict=True)], "x")
