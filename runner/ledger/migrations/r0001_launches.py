"""Launches with their legs, rentals and volumes, and the audit trail."""

from alembic import op
from sqlalchemy import JSON, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    gate = op.create_table("gate", Column("turn", Integer, nullable=False))
    op.bulk_insert(gate, [{"turn": 0}])
    op.create_table(
        "launches",
        Column("name", Text, primary_key=True),
        Column("month", Text, nullable=False, index=True),
        Column("created", Double, nullable=False),
        Column("store", Text, nullable=False),
        Column("offers", JSON, nullable=False),
        Column("reserved_usd", Double, nullable=False),
        Column("hours", Double, nullable=False),
        Column("volume_gb", Integer, nullable=False),
        Column("keep_alive", Boolean, nullable=False),
        Column("image", Text),
        Column("outcome", Text),
        Column("billed_usd", Double),
        Column("cancelled", Boolean, nullable=False),
    )
    op.create_table(
        "shares",
        Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
        Column("run_id", Text, primary_key=True),
        Column("model", Text, nullable=False),
        Column("trials", Integer, nullable=False),
        Column("part", Double, nullable=False),
    )
    op.create_table(
        "legs",
        Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
        Column("number", Integer, primary_key=True),
        Column("offer", Integer, nullable=False),
        Column("started", Double, nullable=False),
        Column("deadline", Double, nullable=False),
        Column("fetching", Boolean, nullable=False),
        Column("ending", Text),
        Column("ended", Double),
        Column("pulled", Double),
        Column("error", Text),
    )
    op.create_table(
        "rentals",
        Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
        Column("machine", Text, primary_key=True),
        Column("leg", Integer, nullable=False),
        Column("start", Double, nullable=False),
        Column("end", Double, nullable=False),
        Column("running", Boolean, nullable=False),
        Column("seen", Double),
        Column("confirmed", Boolean, nullable=False),
        Column("outcome", Text),
        Column("cost_usd", Double, nullable=False),
        Column("provider", Text, nullable=False),
        Column("gpu", Text, nullable=False),
        Column("spot", Boolean, nullable=False),
        Column("usd_per_hour", Double, nullable=False),
    )
    op.create_table(
        "volumes",
        Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
        Column("leg", Integer, primary_key=True),
        Column("zone", Text, nullable=False),
        Column("created", Double, nullable=False),
        Column("removed", Double),
        Column("cost_usd", Double, nullable=False),
    )
    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        Column("at", Double, nullable=False),
        Column("who", Text, nullable=False),
        Column("launch", Text),
        Column("kind", Text, nullable=False),
        Column("text", Text, nullable=False),
    )
