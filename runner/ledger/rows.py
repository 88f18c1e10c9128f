"""Records to their rows, and back."""

import socket
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, select

from runner.credentials import redact, user_name
from runner.ledger import records, tables
from runner.ledger.records import Entry, Event, Launch, Offer, month_of

ENTRIES = select(*(tables.events.c[field.name] for field in fields(Entry)))


def insert(db: Connection, launch: Launch, home: str) -> None:
    values = asdict(launch) | {"month": month_of(launch.created), "cancelled": False, "home": home}
    db.execute(tables.launches.insert(), _only(tables.launches, values))
    _replace(db, tables.shares, launch, [asdict(share) for share in launch.runs])
    update(db, launch)


def update(db: Connection, launch: Launch) -> None:
    """Write what supervision changes. A bill and a wish to cancel come from other processes."""
    set_columns(db, launch.name, outcome=launch.outcome)
    rows = [asdict(s) | {"error": s.error and storable(s.error)} for s in launch.submissions]
    _replace(db, tables.submissions, launch, rows)
    _replace(db, tables.volumes, launch, [asdict(volume) for volume in launch.volumes])
    rows = [asdict(launch.offer_of(rental)) | asdict(rental) for rental in launch.rentals]
    _replace(db, tables.rentals, launch, rows)


def set_columns(db: Connection, launch: str, **values: Any) -> None:
    db.execute(tables.launches.update().where(tables.launches.c.name == launch).values(values))


def note(db: Connection, event: Event, launch: str | None) -> None:
    """Add an event to the audit trail."""
    who = storable(f"{user_name()}@{socket.gethostname()}")
    entry = Entry(event.at, who, launch, event.kind, storable(event.text))
    db.execute(tables.events.insert(), asdict(entry))


def mark(db: Connection, key: str) -> bool:
    """Set a mark. Returns False if it was set before."""
    if is_marked(db, key):
        return False
    db.execute(tables.marks.insert(), {"key": key})
    return True


def is_marked(db: Connection, key: str) -> bool:
    return db.scalar(select(tables.marks.c.key).where(tables.marks.c.key == key)) is not None


def storable(text: str) -> str:
    """The text without secrets, and without characters that a database would refuse."""
    return redact(text).replace("\0", "").encode(errors="replace").decode()


def load(db: Connection, *conditions: ColumnElement[bool]) -> list[Launch]:
    """The launches that meet the conditions, oldest first."""
    query = select(tables.launches).where(*conditions).order_by("created", "name")
    found = by_key(db, query)
    if not found:
        return []
    names = select(tables.launches.c.name).where(*conditions)

    def parts(kind: Any, table: Table, *order: str) -> dict[str, list[Any]]:
        of_launch = defaultdict(list)
        query = select(table).where(table.c.launch.in_(names)).order_by(*table.c[order])
        for part in by_key(db, query):
            of_launch[part["launch"]].append(_record(kind, part))
        return of_launch

    lists = {
        "runs": parts(records.RunShare, tables.shares, "run_id"),
        "submissions": parts(records.Submission, tables.submissions, "number"),
        "rentals": parts(records.Rental, tables.rentals, "start", "submission", "machine"),
        "volumes": parts(records.Volume, tables.volumes, "submission"),
    }
    for row in found:
        row |= {key: by_launch[row["name"]] for key, by_launch in lists.items()}
        row["offers"], row["runs"] = tuple(map(Offer.from_dict, row["offers"])), tuple(row["runs"])
    return [_record(Launch, row) for row in found]


def by_key(db: Connection, query: Select[Any]) -> list[dict[str, Any]]:
    """The rows under their columns' keys, which are the names of the records' fields."""
    return [dict(zip(query.selected_columns.keys(), row, strict=True)) for row in db.execute(query)]


def _record(kind: Any, row: Mapping[str, Any]) -> Any:
    return kind(**{field.name: row[field.name] for field in fields(kind)})


def _replace(db: Connection, table: Table, launch: Launch, rows: list[dict[str, Any]]) -> None:
    db.execute(table.delete().where(table.c.launch == launch.name))
    if rows:
        db.execute(table.insert(), [_only(table, row | {"launch": launch.name}) for row in rows])


def _only(table: Table, values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in table.c}
