"""A model trades only on evidence, and dollars have one sign wherever a person reads them."""

import re
from pathlib import Path

import pytest

import runner
from runner.judge.verdict import dollars
from tests.drive import ONCE, TOY, bars_file, spotswarm

pytestmark = pytest.mark.usefixtures("folder")
FREE = ("dataset.fee_usd=0", "dataset.slippage_ticks=0", "output=json")
LEARNS = (*TOY, *ONCE, "train.steps_per_epoch=150", "model.params.batch=64", *FREE)


def test_a_lucky_rule_is_shown_and_not_traded():
    job = (*LEARNS, bars_file("bars.parquet", 6000, edge=0), "dataset.feature_set=basic")
    careful, eager = (
        spotswarm(*job, *more).record for more in ((), ("trading.require_evidence=false",))
    )
    assert careful["weights_sha256"] == eager["weights_sha256"]
    assert careful["run_id"] != eager["run_id"]
    assert careful["stays_flat"] and not careful["test"]["sides"] and eager["test"]["sides"]
    assert careful["test"]["pinball"] == eager["test"]["pinball"]
    best = careful["significance"]
    assert 0 < best["net_usd"] < best["luck_usd"] and best["rule"] == eager["rule"]

    page = Path(careful["report"]).read_text()
    short, would = best["luck_usd"] - best["net_usd"], eager["test"]["net_pnl_usd"]
    assert f"Short by</th><td>{dollars(short)}<" in page
    assert f"Their net profit</th><td>{dollars(would)}<" in page
    assert "trades without evidence" in Path(eager["report"]).read_text()
    other = spotswarm(
        *TOY, "task=export", f"run={eager['run_id']}", "trading.require_evidence=true"
    )
    assert other.code == 2 and "another trading.require_evidence" in other.err


def test_a_planted_drift_is_traded_and_all_epochs_count_as_tries():
    search = ("search=random", "search.trials=2", "search.parallel=1", "search.ensemble=2")
    job = [word for word in LEARNS if not word.startswith(("search=", "train.epochs="))]
    record = spotswarm(
        *job, *search, "train.epochs=2", bars_file("b.parquet", 8000, edge=0.6)
    ).record
    best = record["significance"]
    assert best["tries"] == 12 * sum(trial["epochs"] for trial in record["trials"]) * 2
    assert best["net_usd"] > best["luck_usd"] and record["test"]["net_pnl_usd"] > 0
    assert not runner.load(record["run_id"]).stays_flat


def test_an_agents_trial_is_shown_as_a_profit():
    answer = spotswarm("model=ppo", *ONCE, bars_file("bars.parquet", 4000, edge=0.6), *FREE)
    (trial,) = answer.record["trials"]
    profit = dollars(-trial["objective"])
    assert trial["objective"] and profit == dollars(answer.record["significance"]["net_usd"])
    assert f"done: {profit};" in answer.err and "Higher is better" in answer.err
    assert re.search(
        rf"done</td>\s*<td>{re.escape(profit)}<", Path(answer.record["report"]).read_text()
    )
