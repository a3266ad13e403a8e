import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

# Set before numba or onnxruntime is imported, here or in any process that a test starts.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

pytest.register_assert_rewrite("tests.support")


@pytest.fixture
def data_dir():
    """The public captures and traces, which are not part of the project."""
    if "CSAC_DATA" not in os.environ:
        pytest.skip("set CSAC_DATA to the folder that holds captures/ and capacity/")
    return Path(os.environ["CSAC_DATA"]).absolute()


@pytest.fixture(scope="session")
def tool():
    """Finds a program. Without it the test is skipped, or under `.ci/run`, fails."""

    def find(name):
        if found := shutil.which(name):
            return found
        give_up = pytest.fail if os.environ.get("CSAC_REQUIRE_TOOLS") else pytest.skip
        return give_up(f"{name} is not installed")

    return find


@pytest.fixture
def site():
    """Makes sites on private endpoints, and stops whatever they started."""
    from tests.support.live import Site

    with ExitStack() as stack:

        def make(*classes, **keys):
            # Not `tmp_path`, which can be too long for a socket's address.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="csac-")))
            made = Site(folder, *classes, **keys)
            stack.callback(made.close)
            return made

        yield make


@pytest.fixture
def broker(tool, tmp_path):
    """Starts real MQTT brokers, and stops them."""
    from tests.support.brokers import Mosquitto, find

    find("mosquitto") or tool("mosquitto")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Mosquitto(tempfile.mkdtemp(dir=tmp_path), **options)
        )
