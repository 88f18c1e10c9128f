import fcntl
import os
import time
from pathlib import Path

import pytest

from runner.credentials import NOTIFY
from tests.rehearsal.cloud import CONTROLS_VARIABLE, Cloud
from tests.rehearsal.laptop import Laptop
from tests.rehearsal.user import User
from tests.serve.inbox import receiving

IN_SANDBOX = CONTROLS_VARIABLE in os.environ

# Outside the sandbox these tests would meet the user's own SkyPilot, keys and network.
collect_ignore_glob = [] if IN_SANDBOX else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def cloud() -> Cloud:
    if not IN_SANDBOX:  # a file named on the command line is collected regardless
        pytest.skip("needs the rehearsal cloud: python -m tests.rehearsal")
    return Cloud.of_this_sandbox()


@pytest.fixture
def cores(cloud):
    """A lock for a scenario that must start before its deadline, so that the others wait for it."""
    with Path(cloud.env["TMPDIR"], "cores.lock").open("w") as lock:
        yield lock


@pytest.fixture
def user(cloud, cores, tmp_path):
    time.sleep(2)  # of scenarios that begin together, the one with a deadline goes first
    fcntl.flock(cores, fcntl.LOCK_SH)
    fcntl.flock(cores, fcntl.LOCK_UN)
    someone = User(cloud, tmp_path)
    yield someone
    someone.go_home()


@pytest.fixture
def inbox(user):
    with receiving() as inbox:
        user.env[NOTIFY] = inbox.addresses
        yield inbox


@pytest.fixture
def laptop(request, cloud, cores, tmp_path):
    """A `Laptop`, or the kind of one that a scenario gives as its parameter."""
    fcntl.flock(cores, fcntl.LOCK_EX)
    someone = getattr(request, "param", Laptop)(
        cloud, tmp_path, started=lambda: fcntl.flock(cores, fcntl.LOCK_UN)
    )
    yield someone
    someone.go_home()
