"""Transactions on SQLite or PostgreSQL, at the newest revision."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, NullPool, create_engine, inspect, make_url, text
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from runner.credentials import LEDGER_URL, redact
from runner.errors import InputError, LedgerError
from runner.ledger.home import moved_marker
from runner.ledger.tables import REVISION, VIEW, gate, metadata

_PATIENCE_SECONDS = 60  # for another process's transaction
TRANSACTION_SECONDS = _PATIENCE_SECONDS + 30
_SCHEMES = ("postgresql", "postgres", "postgresql+psycopg2")
# A server that falls silent must become an error. The URL's own parameters win over these.
_LIBPQ = {
    "connect_timeout": "10",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "4",
    "tcp_user_timeout": "30000",
    "application_name": "spotswarm",
    "client_encoding": "utf8",
}
_MIGRATING = 0x73706F74  # our key among PostgreSQL's advisory locks


class Database:
    def __init__(self, place: Path | str) -> None:
        """A path is SQLite's file, and a text is PostgreSQL's URL."""
        self.file = place if isinstance(place, Path) else None
        if self.file:
            url, self.where = URL.create("sqlite", database=str(place)), str(place)
            options = {"timeout": _PATIENCE_SECONDS, "isolation_level": None}
        else:
            given = _parsed(str(place))
            shown = (given.username, None, given.host, given.port, given.database)
            self.where = str(URL.create("postgresql", *shown))
            url, options = given.set(query=_LIBPQ | dict(given.query)), {}
        self._engine = create_engine(url, poolclass=NullPool, connect_args=options)

    def migrate(self) -> None:
        with self.transaction() as db:
            if self._revision(db) == REVISION:
                return
            if not self.file:
                db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATING})")
            if self._revision(db) != REVISION:
                upgrade(db)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction whose queries all see the same snapshot."""
        with self.transaction("REPEATABLE READ") as db:
            yield db

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that waits for other writers, and sees all that they wrote."""
        with self.transaction() as db:
            db.execute(gate.update().values(turn=(gate.c.turn + 1) % 2))
            yield db

    @contextmanager
    def transaction(self, isolation: str = "READ COMMITTED") -> Iterator[Connection]:
        with self.explained():
            if self.file:
                self.file.parent.mkdir(parents=True, exist_ok=True)
            with self._engine.connect() as db, self._deadline(db), db.begin():
                if self.file:
                    # Left to itself, sqlite3 keeps reads and new tables out of the transaction.
                    db.exec_driver_sql("BEGIN IMMEDIATE")
                    _refuse_if_moved(moved_marker(self.file.parent))
                else:
                    # A laptop that falls asleep in its turn must not keep the others waiting.
                    db.exec_driver_sql(
                        f"SET TRANSACTION ISOLATION LEVEL {isolation};"
                        f"SET LOCAL lock_timeout = '{_PATIENCE_SECONDS}s';"
                        "SET LOCAL idle_in_transaction_session_timeout = '30s'"
                    )
                yield db

    @contextmanager
    def _deadline(self, db: Connection) -> Iterator[None]:
        """Cut the connection to a server that hangs. Its system may still answer keepalives."""
        if self.file:
            yield
            return
        with socket.socket(fileno=os.dup(db.connection.fileno())) as line:
            timer = threading.Timer(TRANSACTION_SECONDS, line.shutdown, [socket.SHUT_RDWR])
            timer.daemon = True
            timer.start()
            try:
                yield
            finally:
                timer.cancel()

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            cause = " ".join(redact(str(getattr(error, "orig", error))).split())
            of_server = f"Check that its server is up, and that {LEDGER_URL} is right."
            fix = "Check the disk, or restore the file." if self.file else of_server
            raise LedgerError(
                f"The ledger {self.where} cannot be used: {cause}\n"
                f"Nothing new is rented without it. {fix}"
            ) from error

    def _revision(self, db: Connection) -> str | None:
        taken = {*inspect(db).get_table_names()} & {"alembic_version", VIEW, *metadata.tables}
        if not taken:
            return None
        if VIEW in taken or not taken >= {"alembic_version", gate.name}:
            raise InputError(
                f"{self.where} already has a table {min(taken)} that is not ours. "
                "Give the ledger an empty database of its own."
            )
        revision: str | None = db.scalar(text("SELECT version_num FROM alembic_version"))
        if revision is not None and revision > REVISION:
            raise InputError(f"A newer release wrote the ledger {self.where}. Upgrade spotswarm.")
        return revision


def upgrade(db: Connection, to: str = "head") -> None:
    """Run the migrations that the database lacks."""
    # Importing Alembic takes longer than a whole plan may.
    from alembic.config import Config
    from alembic.runtime.environment import EnvironmentContext
    from alembic.runtime.migration import MigrationStep
    from alembic.script import ScriptDirectory

    folder = Path(__file__).with_name("migrations")
    scripts = ScriptDirectory(folder, version_locations=[folder])

    def steps(current: Any, context: object) -> list[Any]:
        pending = scripts.iterate_revisions(to, current, implicit_base=True)
        step = MigrationStep.upgrade_from_script
        return [step(scripts.revision_map, script) for script in reversed(list(pending))]

    with EnvironmentContext(Config(), scripts, fn=steps) as environment:
        environment.configure(connection=db)
        environment.run_migrations()


def _parsed(url: str) -> URL:
    with suppress(ArgumentError, ValueError):
        parts = make_url(url)
        # After a bare @ in the password, the rest of it would be taken for the host, and shown.
        is_split = url.count("@") > 1 or "@" in url.partition("password=")[2]
        if parts.drivername in _SCHEMES and not is_split:
            return parts.set(drivername="postgresql+psycopg2")
    raise InputError(
        f"{LEDGER_URL} must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, with %40 for "
        "any other @. Without it, the ledger is a SQLite file in SPOTSWARM_HOME."
    )


def _refuse_if_moved(sign: Path) -> None:
    if sign.exists():
        raise LedgerError(
            f"The ledger has moved to {sign.read_text()}, and nothing new is rented without it. "
            f"Set {LEDGER_URL}.\nTo go back to SQLite, whose cap would not count what was spent "
            f"since, delete {sign}."
        )
