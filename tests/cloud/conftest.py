from subprocess import CompletedProcess

import pytest

from runner.cloud.agent.card import BAD_CARD_EXIT_CODE
from runner.cloud.backends.skypilot import rent
from runner.cloud.backends.skypilot.login import SSH_FAILED, Login
from runner.cloud.providers import rest
from tests.cloud.samples import VAST_KEY, give_key, write_catalogs


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home with SkyPilot's catalogs, and no keys."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_catalogs(tmp_path / "home")
    return tmp_path / "home"


@pytest.fixture
def keyed(home, account):
    """RunPod and Vast are set up, and this is the account at both."""
    give_key(home)
    give_key(home, VAST_KEY)
    return account


@pytest.fixture
def logins(account, monkeypatch):
    """These machines run no sshd, so a login finds what the host's fault says, and nobody waits."""
    answers = {
        "dead card": (BAD_CARD_EXIT_CODE, "cuInit failed with CUDA error 999\n", ""),
        "ignores keys": (SSH_FAILED, "", "Permission denied (publickey).\n"),
    }

    def run(login, command, stdin):
        (fault,) = (pod.fault for pod in account.pods() if pod.address == login.address[0])
        return CompletedProcess(command, *answers.get(fault, (0, "", "")))

    monkeypatch.setattr(Login, "run", run)
    monkeypatch.setattr(rest, "_PAUSES", (0,) * 4)
    for name in ("POLL_SECONDS", "_ADDRESS_SECONDS", "_DENIED_SECONDS"):
        monkeypatch.setattr(rent, name, 0.05)
