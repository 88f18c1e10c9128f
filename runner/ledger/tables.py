"""The ledger's tables as they are now. Each change needs a new file in migrations/."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Integer,
    MetaData,
    Table,
    Text,
)

REVISION = "0002"
VIEW = "ml_training_costs"
metadata = MetaData()

# One row, which every transaction that writes updates first. That makes writers take turns.
gate = Table("gate", metadata, Column("turn", Integer, nullable=False))

launches = Table(
    "launches",
    metadata,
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
    Column("home", Text),  # the identity of the home that made it; NULL for the file's own
)

shares = Table(
    "shares",
    metadata,
    Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
    Column("run_id", Text, primary_key=True),
    Column("model", Text, nullable=False),
    Column("trials", Integer, nullable=False),
    Column("part", Double, nullable=False),
)

legs = Table(
    "legs",
    metadata,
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

rentals = Table(
    "rentals",
    metadata,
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
    # These repeat the leg's offer, for those who query the ledger.
    Column("provider", Text, nullable=False),
    Column("gpu", Text, nullable=False),
    Column("spot", Boolean, nullable=False),
    Column("usd_per_hour", Double, nullable=False),
)

volumes = Table(
    "volumes",
    metadata,
    Column("launch", Text, ForeignKey("launches.name"), primary_key=True),
    Column("leg", Integer, primary_key=True),
    Column("zone", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("removed", Double),
    Column("cost_usd", Double, nullable=False),
)

# The columns of the view that we read ourselves.
costs = Table(
    VIEW,
    MetaData(),
    Column("id", Text),
    Column("model_name", Text),
    Column("gpu_type", Text),
    Column("provider", Text),
    Column("duration_seconds", Double),
    Column("cost_usd", Double),
    Column("trained_at", DateTime),
)

# Things that are to happen once only, and have.
marks = Table("marks", metadata, Column("key", Text, primary_key=True))

# The audit trail. Triggers refuse to change or remove a row.
events = Table(
    "events",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
    Column("who", Text, nullable=False),
    Column("launch", Text),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
)
