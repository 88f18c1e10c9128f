"""Takes a home's ledger from SQLite to PostgreSQL, so that a change of database forgets nothing."""

from pathlib import Path

from filelock import FileLock
from sqlalchemy import Connection, select

from runner.credentials import LEDGER_URL
from runner.errors import LedgerError
from runner.ledger import rows, tables
from runner.ledger.database import Database
from runner.ledger.home import moved_marker


def move_in(server: Database, file: Path, home: str) -> None:
    """Copy `file` the first time. From then on, this home refuses any other ledger."""
    sign, key = moved_marker(file.parent), f"home {home}"
    with FileLock(sign.with_suffix(".lock")):
        if not sign.exists():
            old = Database(file)
            old.migrate()
            # The sign goes up while the file is locked, so that no later write can miss it.
            with old.writing() as source:
                with server.writing() as target:
                    _copy(source, target, home)
                    rows.mark(target, key)
                draft = sign.with_suffix(".new")
                draft.write_text(server.where)
                draft.replace(sign)
    with server.reading() as db:
        if not rows.is_marked(db, key):
            raise LedgerError(
                f"{server.where} does not hold what this computer has recorded at "
                f"{sign.read_text()}, so nothing new is rented. Restore it there with pg_dump, or "
                f"correct {LEDGER_URL}.\nTo carry on without those costs, delete {sign}."
            )


def _copy(source: Connection, target: Connection, home: str) -> None:
    """Copy the rows that the target lacks, so that an interrupted move can be repeated."""
    there = set(target.scalars(select(tables.launches.c.name)))
    for row in rows.by_key(source, select(tables.launches)):
        if row["name"] not in there:
            target.execute(tables.launches.insert(), row | {"home": row["home"] or home})
    for table in (tables.shares, tables.submissions, tables.rentals, tables.volumes):
        for row in rows.by_key(source, select(table)):
            if row["launch"] not in there:
                target.execute(table.insert(), row)
    for key in source.scalars(select(tables.marks.c.key)):
        rows.mark(target, key)

    noted = set(map(tuple, target.execute(rows.ENTRIES)))
    for event in source.execute(rows.ENTRIES.order_by(tables.events.c.id)):
        if tuple(event) not in noted:
            target.execute(tables.events.insert(), event._asdict())
