"""One contract for both databases. `./just test-services` runs each test on PostgreSQL too."""

import pytest
from sqlalchemy import NullPool, create_engine, text

from runner.credentials import LEDGER_URL
from runner.ledger.home import ledger_file
from tests.services import is_sealed
from tests.services.conftest import postgres_server, postgres_url  # noqa: F401


@pytest.fixture(autouse=True, params=["sqlite", "postgresql"] if is_sealed() else ["sqlite"])
def place(request, monkeypatch, _own_ledger):
    """Where `Ledger()` is. Nothing is there yet."""
    if request.param == "sqlite":
        return ledger_file()
    url = request.getfixturevalue("postgres_url")
    monkeypatch.setenv(LEDGER_URL, url)
    return url


@pytest.fixture
def engine(place):
    """The user's own way into the database."""
    url = f"sqlite:///{place}" if place == ledger_file() else place.replace(":", "+psycopg2:", 1)
    return create_engine(url, poolclass=NullPool)


@pytest.fixture
def sql(engine):
    def run(statement):
        with engine.begin() as db:
            result = db.execute(text(statement))
            return result.all() if result.returns_rows else None

    return run
