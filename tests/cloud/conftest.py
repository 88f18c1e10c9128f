import pytest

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
