"""A launch to its rows, and back."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from datetime import UTC, datetime
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Table, select

from runner.ledger import tables
from runner.ledger.records import Launch, Leg, Offer, Place, Rental, Share, Volume

T = TypeVar("T", Launch, Leg, Rental, Share, Volume)


def month_of(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m}"


def insert(db: Connection, launch: Launch) -> None:
    values = {key: value for key, value in asdict(launch).items() if key in tables.launches.c}
    db.execute(
        tables.launches.insert(), values | {"month": month_of(launch.created), "cancelled": False}
    )
    _replace(db, tables.shares, launch, [asdict(share) for share in launch.runs])
    update(db, launch)


def update(db: Connection, launch: Launch) -> None:
    """Write what supervision changes. A bill and a wish to cancel come from other processes."""
    ours = tables.launches.c.name == launch.name
    db.execute(tables.launches.update().where(ours).values(outcome=launch.outcome))
    _replace(db, tables.legs, launch, [asdict(leg) for leg in launch.legs])
    _replace(db, tables.volumes, launch, [asdict(volume) for volume in launch.volumes])
    rentals = []
    for rental in launch.rentals:
        offer = launch.offer_of(launch.legs[rental.leg - 1])
        terms = {key: getattr(offer, key) for key in ("provider", "gpu", "spot", "usd_per_hour")}
        rentals.append(asdict(rental) | terms)
    _replace(db, tables.rentals, launch, rentals)


def load(db: Connection, *conditions: ColumnElement[bool]) -> list[Launch]:
    """Oldest first."""
    query = select(tables.launches).where(*conditions).order_by(tables.launches.c.created)
    return [_launch(db, dict(row)) for row in db.execute(query).mappings().all()]


def _launch(db: Connection, row: dict[str, Any]) -> Launch:
    def parts(kind: type[T], table: Table, order: str) -> list[T]:
        query = select(table).where(table.c.launch == row["name"]).order_by(table.c[order])
        return [_record(kind, dict(part)) for part in db.execute(query).mappings()]

    offers = (
        Offer(**offer | {"places": tuple(Place(**place) for place in offer["places"])})
        for offer in row["offers"]
    )
    whole = row | {
        "offers": tuple(offers),
        "runs": tuple(parts(Share, tables.shares, "run_id")),
        "legs": parts(Leg, tables.legs, "number"),
        "rentals": parts(Rental, tables.rentals, "start"),
        "volumes": parts(Volume, tables.volumes, "leg"),
    }
    return _record(Launch, whole)


def _record(kind: type[T], row: Mapping[str, Any]) -> T:
    return kind(**{field.name: row[field.name] for field in fields(kind)})


def _replace(db: Connection, table: Table, launch: Launch, rows: list[dict[str, Any]]) -> None:
    db.execute(table.delete().where(table.c.launch == launch.name))
    if rows:
        db.execute(table.insert(), [row | {"launch": launch.name} for row in rows])
