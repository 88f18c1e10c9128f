import pytest

from tests.services import is_sealed, postgres
from tests.services import vault as vault_server

collect_ignore_glob = [] if is_sealed() else ["test_*.py"]


@pytest.fixture(scope="session", autouse=True)
def _sealed():
    if not is_sealed():  # a file named on the command line is collected regardless
        pytest.skip("needs its servers: ./just test-services")


@pytest.fixture(scope="session")
def postgres_server(tmp_path_factory):
    with postgres.serve(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    """An empty database. Its URL has a password."""
    return postgres.fresh_database(postgres_server)


@pytest.fixture
def vault(tmp_path_factory, monkeypatch):
    """VAULT_ADDR and VAULT_TOKEN of an empty Vault. They are in the environment too."""
    with vault_server.serve(tmp_path_factory.mktemp("vault")) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield env
