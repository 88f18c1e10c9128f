"""Records to their rows, and back."""

import socket
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, select

from runner.credentials import hide, user_name
from runner.ledger import tables
from runner.ledger.records import (
    Entry,
    Event,
    Launch,
    Leg,
    Line,
    Offer,
    Place,
    Rental,
    Share,
    Volume,
)

T = TypeVar("T", Launch, Leg, Rental, Share, Volume)
ENTRIES = select(*(tables.events.c[field.name] for field in fields(Entry)))


def month_of(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m}"


def insert(db: Connection, launch: Launch, home: str) -> None:
    values = {key: value for key, value in asdict(launch).items() if key in tables.launches.c}
    values |= {"month": month_of(launch.created), "cancelled": False, "home": home}
    db.execute(tables.launches.insert(), values)
    _replace(db, tables.shares, launch, [asdict(share) for share in launch.runs])
    update(db, launch)


def update(db: Connection, launch: Launch) -> None:
    """Write what supervision changes. A bill and a wish to cancel come from other processes."""
    ours = tables.launches.c.name == launch.name
    db.execute(tables.launches.update().where(ours).values(outcome=launch.outcome))
    legs = [asdict(leg) | {"error": leg.error and storable(leg.error)} for leg in launch.legs]
    _replace(db, tables.legs, launch, legs)
    _replace(db, tables.volumes, launch, [asdict(volume) for volume in launch.volumes])
    rentals = []
    for rental in launch.rentals:
        offer = launch.offer_of(launch.legs[rental.leg - 1])
        terms = {key: getattr(offer, key) for key in ("provider", "gpu", "spot", "usd_per_hour")}
        rentals.append(asdict(rental) | terms)
    _replace(db, tables.rentals, launch, rentals)


def note(db: Connection, event: Event, launch: str | None) -> None:
    who = storable(f"{user_name()}@{socket.gethostname()}")
    entry = Entry(event.at, who, launch, event.kind, storable(event.text))
    db.execute(tables.events.insert(), asdict(entry))


def mark(db: Connection, key: str) -> bool:
    """False if it was marked before."""
    if is_marked(db, key):
        return False
    db.execute(tables.marks.insert(), {"key": key})
    return True


def is_marked(db: Connection, key: str) -> bool:
    return db.scalar(select(tables.marks.c.key).where(tables.marks.c.key == key)) is not None


def storable(text: str) -> str:
    """Without secrets, and without the bytes of a log or a path that a database would refuse."""
    return hide(text).replace("\0", "").encode(errors="replace").decode()


def load(db: Connection, *conditions: ColumnElement[bool]) -> list[Launch]:
    """Oldest first."""
    query = select(tables.launches).where(*conditions).order_by("created", "name")
    found = [dict(row) for row in db.execute(query).mappings()]
    if not found:
        return []
    names = select(tables.launches.c.name).where(*conditions)

    def parts(kind: type[T], table: Table, *order: str) -> dict[str, list[T]]:
        of_launch = defaultdict(list)
        query = select(table).where(table.c.launch.in_(names)).order_by(*order)
        for part in db.execute(query).mappings():
            of_launch[part["launch"]].append(_record(kind, dict(part)))
        return of_launch

    shares = parts(Share, tables.shares, "run_id")
    legs = parts(Leg, tables.legs, "number")
    rentals = parts(Rental, tables.rentals, "start", "leg", "machine")
    volumes = parts(Volume, tables.volumes, "leg")
    for row in found:
        name = row["name"]
        row["offers"], row["runs"] = tuple(map(_offer, row["offers"])), tuple(shares[name])
        row |= {"legs": legs[name], "rentals": rentals[name], "volumes": volumes[name]}
    return [_record(Launch, row) for row in found]


def lines(db: Connection) -> list[Line]:
    """Oldest first."""
    rows = db.execute(select(tables.costs).order_by("trained_at", "id"))
    return [
        Line(key.partition("/")[0], f"{at:%Y-%m}", model, gpu, provider, float(seconds), float(usd))
        for key, model, gpu, provider, seconds, usd, at in rows
    ]


def _offer(values: dict[str, Any]) -> Offer:
    return replace(Offer(**values), places=tuple(Place(**place) for place in values["places"]))


def _record(kind: type[T], row: Mapping[str, Any]) -> T:
    return kind(**{field.name: row[field.name] for field in fields(kind)})


def _replace(db: Connection, table: Table, launch: Launch, rows: list[dict[str, Any]]) -> None:
    db.execute(table.delete().where(table.c.launch == launch.name))
    if rows:
        db.execute(table.insert(), [row | {"launch": launch.name} for row in rows])
