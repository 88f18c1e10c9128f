"""The ledger's tables as they are now. Their columns are the fields of the records.

So a change to a stored record, like any change here, needs a new file in migrations/.
"""

from dataclasses import fields
from types import NoneType
from typing import Any, get_args

import sqlalchemy as sa
from sqlalchemy import Column, Table

from runner.ledger.records import Entry, Launch, Offer, Rental, RunShare, Submission, Volume

REVISION = "0002"
VIEW = "ml_training_costs"
metadata = sa.MetaData()
_TYPES: dict[Any, Any] = {int: sa.Integer, float: sa.Double, bool: sa.Boolean}  # all else is text
OF_THE_OFFER = ("provider", "gpu", "spot", "usd_per_hour")
_STORED_NAMES = {"submission": "leg"}


def _columns(record: Any, *primary: str, without: tuple[str, ...] = ()) -> list[Column[Any]]:
    columns = []
    for key, kind in ((f.name, f.type) for f in fields(record) if f.name not in without):
        optional = NoneType in get_args(kind)
        plain = get_args(kind)[0] if optional else kind
        stored = _STORED_NAMES.get(key, key), _TYPES.get(plain, sa.Text)
        columns.append(Column(*stored, key=key, nullable=optional, primary_key=key in primary))
    return columns


def _part_of_launch(name: str, *columns: Column[Any]) -> Table:
    launch = Column("launch", sa.Text, sa.ForeignKey("launches.name"), primary_key=True)
    return Table(name, metadata, launch, *columns)


# One row, which every transaction that writes updates first. That makes writers take turns.
gate = Table("gate", metadata, Column("turn", sa.Integer, nullable=False))
launches = Table(
    "launches",
    metadata,
    *_columns(Launch, "name", without=("runs", "offers", "submissions", "rentals", "volumes")),
    Column("month", sa.Text, nullable=False, index=True),
    Column("offers", sa.JSON, nullable=False),
    Column("cancelled", sa.Boolean, nullable=False),
    Column("home", sa.Text),  # the identity of the home that made it; NULL for the file's own
)
shares = _part_of_launch("shares", *_columns(RunShare, "run_id"))
submissions = _part_of_launch("legs", *_columns(Submission, "number"))
volumes = _part_of_launch("volumes", *_columns(Volume, "submission"))
rentals = _part_of_launch(
    "rentals",
    *_columns(Rental, "machine"),
    # These repeat the submission's offer, for those who query the ledger.
    *(column for column in _columns(Offer) if column.name in OF_THE_OFFER),
)
# Things that are to happen once only, and have.
marks = Table("marks", metadata, Column("key", sa.Text, primary_key=True))
# The audit trail. Triggers refuse to change or remove a row.
events = Table("events", metadata, Column("id", sa.Integer, primary_key=True), *_columns(Entry))
# The columns of the view that we read ourselves.
_READ = ("id", "model_name", "gpu_type", "provider", "duration_seconds", "cost_usd")
costs = sa.table(VIEW, *map(sa.column, _READ), sa.column("trained_at", sa.DateTime))
