"""ml_training_costs, as the user's own queries see it."""

import pytest

from tests.ledger.samples import NEW_YEAR, book, varied_launches

MONTH = {
    "sqlite": "strftime('%Y-%m', trained_at)",
    "postgresql": "to_char(date_trunc('month', trained_at), 'YYYY-MM')",
}


@pytest.fixture(autouse=True)
def ledger(place):
    return book(*varied_launches())


def test_the_monthly_query_agrees_with_the_cap(ledger, sql, engine):
    months = sql(
        f"SELECT {MONTH[engine.name]}, ROUND(SUM(cost_usd), 2), SUM(duration_seconds) / 3600 "
        "FROM ml_training_costs GROUP BY 1 ORDER BY 1"
    )
    assert [(month, float(usd), float(hours)) for month, usd, hours in months] == [
        ("2026-12", 4.70, 6),
        ("2027-01", 6.55, pytest.approx(4.9)),
    ]
    assert [ledger.held_usd(NEW_YEAR - 1), ledger.held_usd(NEW_YEAR)] == pytest.approx([4.7, 6.55])


def test_a_row_is_one_runs_part_of_one_provider_and_card(sql):
    found = {row.id: row for row in sql("SELECT * FROM ml_training_costs")}
    assert {key: float(row.cost_usd) for key, row in found.items()} == pytest.approx(
        {
            "swarm-0000000a/ra/runpod/rtx4090": 0.175,
            "swarm-0000000a/rb/runpod/rtx4090": 0.525,
            "swarm-0000000a/ra/aws/a10g": 1.0,
            "swarm-0000000a/rb/aws/a10g": 3.0,
            "swarm-0000000b/r0000000b000/runpod/rtx4090": 0.75,
            "swarm-0000000b/r0000000b000/aws/a10g": 2.25,
            "swarm-0000000c/r0000000c000/runpod/rtx4090": 0.03,
            "swarm-0000000d/r0000000d000/aws/a10g": 0.02,
            "swarm-0000000e/r0000000e000/runpod/rtx4090": 0.5,
            "train-17/aws/a10g": 3.0,
        }
    )
    row = found["swarm-0000000a/rb/aws/a10g"]._asdict()
    assert list((row | {"trained_at": str(row["trained_at"])}).items()) == [
        ("id", "swarm-0000000a/rb/aws/a10g"),
        ("model_name", "dqn"),
        ("gpu_type", "a10g"),
        ("provider", "aws"),
        ("duration_seconds", 3 * 3600),
        ("cost_usd", 3),
        ("checkpoint_path", "/store/rb"),
        ("trained_at", "2026-12-31 23:59:59"),
    ]
    outside = found["train-17/aws/a10g"]
    assert (outside.model_name, outside.checkpoint_path) == ("unknown", None)
