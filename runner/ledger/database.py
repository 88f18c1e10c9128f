"""A connection to the ledger, at the newest revision."""

from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, event, inspect, text

from runner.errors import InputError
from runner.ledger.tables import REVISION

_PATIENCE_SECONDS = 60  # for another process's transaction


def connect(file: Path) -> Engine:
    file.parent.mkdir(parents=True, exist_ok=True)
    engine = create_engine(
        URL.create("sqlite", database=str(file)),
        poolclass=NullPool,
        connect_args={"timeout": _PATIENCE_SECONDS, "isolation_level": None},
    )
    # Left to itself, sqlite3 keeps reads and table creation out of the transaction.
    event.listen(engine, "begin", lambda db: db.exec_driver_sql("BEGIN IMMEDIATE"))
    with engine.begin() as db:
        found = _revision(db)
        if found is not None and found > REVISION:
            raise InputError(f"A newer release wrote the ledger {file}. Upgrade spotswarm.")
        if found != REVISION:
            _upgrade(db)
    return engine


def _revision(db: Connection) -> str | None:
    if not inspect(db).has_table("alembic_version"):
        return None
    revision: str | None = db.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _upgrade(db: Connection) -> None:
    # Importing Alembic takes longer than a whole plan may.
    from alembic.config import Config
    from alembic.runtime.environment import EnvironmentContext
    from alembic.runtime.migration import MigrationStep
    from alembic.script import ScriptDirectory

    folder = Path(__file__).with_name("migrations")
    scripts = ScriptDirectory(folder, version_locations=[folder])

    def steps(current: Any, context: object) -> list[Any]:
        pending = scripts.iterate_revisions("head", current, implicit_base=True)
        upgrade = MigrationStep.upgrade_from_script
        return [upgrade(scripts.revision_map, script) for script in reversed(list(pending))]

    with EnvironmentContext(Config(), scripts, fn=steps) as environment:
        environment.configure(connection=db)
        environment.run_migrations()
