import os

import pytest

from tests.rehearsal.cloud import CONTROLS_VARIABLE, Cloud

IN_SANDBOX = CONTROLS_VARIABLE in os.environ

# Outside the sandbox these tests would meet the user's own SkyPilot, keys and network.
collect_ignore_glob = [] if IN_SANDBOX else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def cloud() -> Cloud:
    if not IN_SANDBOX:  # a file named on the command line is collected regardless
        pytest.skip("needs the rehearsal cloud: python -m tests.rehearsal")
    return Cloud.of_this_sandbox()
