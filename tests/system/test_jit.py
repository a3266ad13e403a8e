"""The kernel cache, seen from fresh processes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CALLEE = """
from gateway.system.jit import kernel

@kernel
def inner():
    return {}
"""
CALLER = """
from callee import inner
from gateway.system.jit import kernel

@kernel
def outer():
    return inner()

inner()  # so that it has a cache file too

print(outer(), "cached" if outer.stats.cache_hits else "compiled")
"""
DEAD_BRANCH = """
from gateway.system.jit import kernel

@kernel
def leaf(number):
    return number + 1

@kernel
def never_calls_it(number):
    if number > 0:
        return 0
    return leaf(number) if number > 0 else 0

@kernel
def calls_it(number):
    return leaf(number)

@kernel
def further_down(number):
    return calls_it(number)

@kernel
def root(number):
    return never_calls_it(number) + further_down(number)

print(root(1))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel whose callee, in another file, returns `value`."""
    (tmp_path / "caller.py").write_text(CALLER)

    def run(value, cache):
        (tmp_path / "callee.py").write_text(CALLEE.format(value))
        paths = {"NUMBA_CACHE_DIR": str(cache), "PYTHONPATH": str(Path(__file__).parents[2])}
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        return subprocess.check_output(command, env=os.environ | paths, text=True).strip()

    return run


def test_the_cache_is_used_until_a_callee_in_another_file_changes(run, tmp_path):
    outputs = [run(value, tmp_path / "cache") for value in (1, 1, 2)]
    assert outputs == ["1 compiled", "1 cached", "2 compiled"]


def test_a_cache_that_cannot_be_written_costs_only_time(run, tmp_path):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops root too
    assert run(1, tmp_path / "file" / "cache") == "1 compiled"


def test_a_damaged_cache_is_mended(run, tmp_path):
    run(1, tmp_path / "cache")
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(b"")
    assert [run(1, tmp_path / "cache") for _ in range(2)] == ["1 compiled", "1 cached"]


def zero_the_machine_code(content):
    """As a power cut does: the length is right, and the pickle around the zeros still loads."""
    start = content.index(b"\x7fELF") + 64
    return content[:start] + bytes(512) + content[start + 512 :]


@pytest.mark.parametrize(
    ("files", "damage"),
    [
        ("*.nbc", zero_the_machine_code),
        ("*.nbc", lambda content: content[:-100]),
        ("*.nbi", lambda content: content[:-8] + b"\xe1" + content[-7:]),
    ],
    ids=["zeros", "cut short", "index"],
)
def test_any_damage_costs_one_compilation(run, tmp_path, files, damage):
    run(1, tmp_path / "cache")
    for file in tmp_path.rglob(files):
        file.write_bytes(damage(file.read_bytes()))
    assert [run(1, tmp_path / "cache") for _ in range(2)] == ["1 compiled", "1 cached"]


def test_one_kernels_code_does_not_pass_for_anothers(run, tmp_path):
    run(1, tmp_path / "cache")
    inner, outer = sorted(tmp_path.rglob("*.nbc"))
    outer.write_bytes(inner.read_bytes())
    assert run(1, tmp_path / "cache") == "1 compiled"


def test_a_callee_is_linked_though_its_first_call_is_in_a_dead_branch(run, tmp_path):
    (tmp_path / "caller.py").write_text(DEAD_BRANCH)
    assert run(0, tmp_path / "cache") == "2"
