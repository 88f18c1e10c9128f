"""Whose each launch is, marks, an audit trail that cannot be changed, and the view of costs."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0002"
down_revision = "0001"

_REFUSAL = "'The audit trail is append-only.'"
_SQLITE_TRIGGERS = [
    f"CREATE TRIGGER events_{name} BEFORE {moment} BEGIN SELECT RAISE(ABORT, {_REFUSAL}); END"
    for name, moment in {
        "no_update": "UPDATE ON events",
        "no_delete": "DELETE ON events",
        # REPLACE removes a row without firing the trigger above.
        "no_replace": "INSERT ON events WHEN EXISTS (SELECT 1 FROM events WHERE id = NEW.id)",
    }.items()
]
_POSTGRESQL_TRIGGERS = [
    "CREATE OR REPLACE FUNCTION events_refuse() RETURNS trigger LANGUAGE plpgsql "
    f"AS $$ BEGIN RAISE EXCEPTION {_REFUSAL}; END $$",
    "CREATE TRIGGER events_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON events "
    "FOR EACH STATEMENT EXECUTE FUNCTION events_refuse()",
]

# One row for each run of a launch, and each provider and card that the launch used. A bill is
# spread over them as the estimate was. NUMERIC lets PostgreSQL ROUND a sum to cents.
_VIEW = """
CREATE VIEW ml_training_costs AS
WITH pieces AS (
    SELECT launch, provider, gpu, cost_usd,
        CASE WHEN confirmed THEN "end" - start ELSE 0 END AS seconds
    FROM rentals
    UNION ALL
    SELECT launches.name, {provider}, {gpu}, COALESCE(volumes.cost_usd, 0), 0
    FROM launches
    LEFT JOIN volumes ON volumes.launch = launches.name
    LEFT JOIN legs ON legs.launch = volumes.launch AND legs.number = volumes.leg
    WHERE volumes.launch IS NOT NULL
        OR (billed_usd IS NOT NULL AND launches.name NOT IN (SELECT launch FROM rentals))
), places AS (
    SELECT launch, provider, gpu, SUM(seconds) AS seconds, SUM(cost_usd) AS usd,
        COALESCE(
            SUM(cost_usd) / NULLIF(SUM(SUM(cost_usd)) OVER (PARTITION BY launch), 0),
            1.0 / COUNT(*) OVER (PARTITION BY launch)
        ) AS weight
    FROM pieces
    GROUP BY launch, provider, gpu
)
SELECT
    name || COALESCE('/' || run_id, '') || '/' || provider || '/' || gpu AS id,
    COALESCE(model, 'unknown') AS model_name,
    gpu AS gpu_type,
    provider,
    CAST(COALESCE(part, 1) * seconds AS {number}) AS duration_seconds,
    CAST(COALESCE(part, 1) * COALESCE(billed_usd * weight, usd) AS {number}) AS cost_usd,
    RTRIM(store, '/') || '/' || run_id AS checkpoint_path,
    {created} AS trained_at
FROM places
JOIN launches ON launches.name = places.launch
LEFT JOIN shares ON shares.launch = places.launch
"""


def upgrade() -> None:
    op.add_column("launches", Column("home", Text))
    op.create_table("marks", Column("key", Text, primary_key=True))
    if op.get_bind().dialect.name == "sqlite":
        triggers, number = _SQLITE_TRIGGERS, "REAL"
        offer = "json_extract(offers, '$[' || COALESCE(legs.offer, 0) || '].{}')"
        created = "datetime(CAST(created AS INTEGER), 'unixepoch')"
    else:
        triggers, number = _POSTGRESQL_TRIGGERS, "NUMERIC"
        offer = "offers -> COALESCE(legs.offer, 0) ->> '{}'"
        created = "to_timestamp(floor(created)) AT TIME ZONE 'UTC'"
    for trigger in triggers:
        op.execute(trigger)
    provider, gpu = offer.format("provider"), offer.format("gpu")
    op.execute(_VIEW.format(provider=provider, gpu=gpu, number=number, created=created))
