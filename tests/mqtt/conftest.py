import itertools
from contextlib import ExitStack

import pytest

from tests.support import brokers


@pytest.fixture
def broker(tool, tmp_path):
    """Starts real brokers, and stops them."""
    brokers.find("mosquitto") or tool("mosquitto")
    numbers = itertools.count()
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            brokers.Mosquitto(tmp_path / f"broker{next(numbers)}", **options)
        )
