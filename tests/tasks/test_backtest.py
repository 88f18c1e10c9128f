import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from runner.market.sample import generate_bars
from tests.drive import TOY, spotswarm
from tests.learning import rolled

LEARN = ("search=none", "search.threads=1", "train.epochs=2", "train.steps_per_epoch=150")
BARS = rolled(generate_bars(12_000, edge=0.6), 11_000, 1.02)


@pytest.fixture
def run(folder):
    Path("bars.parquet").write_bytes(BARS.to_parquet())
    job = (*TOY, "dataset.path=bars.parquet", *LEARN, "model.params.batch=64")
    return spotswarm(*job, "dataset.start=2025-01-07", "output=json").record


def backtest(run, *more):
    return spotswarm(*TOY, "task=backtest", f"run={run['run_id']}", "output=json", *more)


def test_on_its_own_bars_it_repeats_the_runs_test_and_keeps_the_learnt_ones_apart(run):
    record = backtest(run).record
    for key in ("bars", "net_pnl_usd", "p_value", "pinball"):
        assert record["test"][key] == pytest.approx(run["test"][key], rel=1e-6), key
    for name, loss in run["test"]["baselines"].items():
        # Those with features also learn their rhythm from the bars before dataset.start.
        within = 0.03 if name in ("linear", "trees") else 1e-6
        assert record["test"]["baselines"][name] == pytest.approx(loss, rel=within), name
    assert record["trades"] == run["trades"]
    assert [part["learnt"] for part in record["parts"]] == [False, True, False]
    assert record["parts"][1]["start"] == "2025-01-07T00:00:00Z" and not record["in_sample"]

    trades, daily = pd.read_csv(record["trades_csv"]), pd.read_csv(record["daily_csv"])
    assert (50 * trades.position * (trades.exit_price - trades.entry_price)).tolist() == (
        pytest.approx(trades.gross_usd.tolist(), abs=1e-3)
    )
    assert (trades.costs_usd == 30).all() and daily.sides.sum() == 2 * len(trades)
    for table in (trades, daily):
        assert table.net_usd[table.learnt].sum() == pytest.approx(record["parts"][1]["net_pnl_usd"])
        assert table.net_usd.sum() == pytest.approx(sum(p["net_pnl_usd"] for p in record["parts"]))
    # Sunday evening belongs to Monday, and a trade ends at a roll.
    assert pd.to_datetime(daily.date).dt.day_of_week.max() == 4
    roll = pd.Timestamp(BARS.rolls[0], tz="UTC")
    entries, exits = (pd.to_datetime(trades[end]) for end in ("entry_time", "exit_time"))
    assert (exits == roll).any() and not ((entries < roll) & (exits > roll)).any()

    tested = trades[entries > run["test"]["start"]]
    figures = run["trades"]
    assert (figures["trades"], figures["hit_rate"]) == (len(tested), (tested.net_usd > 0).mean())
    assert figures["long"]["net_usd"] == pytest.approx(tested.net_usd[tested.position > 0].sum())
    assert sum(figures["by_hour"]) == pytest.approx(run["test"]["net_pnl_usd"], abs=0.2)


def test_other_costs_change_the_profit_alone_and_each_try_is_a_look(run):
    plain = backtest(run).record
    dear = backtest(run, "dataset.fee_usd=4.5", "dataset.slippage_ticks=2").record
    assert dear["side_usd"] == 29.5 and dear["trades"]["gross_usd"] == plain["trades"]["gross_usd"]
    lost = plain["test"]["net_pnl_usd"] - dear["test"]["net_pnl_usd"]
    assert lost == pytest.approx(14.5 * plain["test"]["sides"])
    assert [plain["looks"], dear["looks"], backtest(run).record["looks"]] == [2, 3, 3]
    later = spotswarm(*TOY, "dataset.path=bars.parquet", *LEARN, "output=json").record
    assert later["looks"] == 4


def test_a_period_starts_on_its_first_bar_and_gets_no_verdict_if_it_was_learnt(run):
    record = backtest(run, "dataset.start=2025-01-08", "dataset.end=2025-01-09").record
    assert record["test"]["start"] == "2025-01-08T00:00:00Z" < record["test"]["end"] < "2025-01-10"
    assert record["in_sample"] and record["verdict"] is None and "flatter" in record["verdict_text"]
    earlier = backtest(run, "dataset.end=2025-01-06").record
    assert not earlier["in_sample"] and "learnt from later bars" in earlier["verdict_text"]
    refused = backtest(run, "dataset.start=2026-01-01")
    assert refused.code == 2 and "dataset.start" in refused.err


def test_a_short_file_of_later_bars_will_do(run):
    later = generate_bars(20_000, 3, edge=0.6)
    Path("new.parquet").write_bytes(replace(later, table=later.table.slice(19_500)).to_parquet())
    answer = backtest(run, "dataset.path=new.parquet")
    assert answer.record["test"]["bars"] == 500 - 383 - 5 and "baselines are fitted" in answer.err


def test_predictions_mark_what_was_learnt(run):
    job = (*TOY, "task=predict", f"run={run['run_id']}", "dataset.start=null", "output=json")
    record, table = spotswarm(*job).record, pd.read_parquet("predictions.parquet")
    stamps = table.timestamp
    assert table.learnt.equals((stamps >= "2025-01-07") & (stamps < run["test"]["start"]))
    assert record["learnt_rows"] == table.learnt.sum()


def test_a_sweep_writes_a_folder_for_each_job_and_no_file_of_the_users_is_overwritten(run):
    answer = backtest(run, "-m", "dataset.fee_usd=1,2")
    assert [Path(record["backtest"]).name for record in answer.records] == ["1", "2"]
    Path("trades.csv").write_text("mine")
    refused = backtest(run, "backtest=.")
    assert refused.code == 2 and Path("trades.csv").read_text() == "mine"
    assert json.loads(answer.out.splitlines()[0])["overrides"] == ["dataset.fee_usd=1"]
