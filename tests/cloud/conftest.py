import pytest

from tests.cloud.samples import write_catalogs


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A home with SkyPilot's catalogs, and no keys."""
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write_catalogs(tmp_path / "home")
    return tmp_path / "home"
