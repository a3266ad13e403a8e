import os

import pytest

from tests.support.carriers import World


@pytest.fixture
def world():
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    made = World()
    yield made
    for part in made.parts:
        part.close()
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
