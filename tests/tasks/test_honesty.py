"""What a run says of a model that loses, or wins too much, and what predicting reads."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import runner
from runner.judge.verdict import decide
from runner.market.sample import generate_bars
from tests.drive import ONCE, TOY, bars_file, spotswarm

JSON = "output=json"
LEARNS = (*TOY, "search=none", "train.epochs=3", "train.steps_per_epoch=100", JSON)


def as_real(path, table):
    pq.write_table(table, path)
    return f"dataset.path={path}"


def test_an_agent_that_loses_on_validation_stays_flat_also_after_a_refit(bars):
    run = spotswarm("model=ppo", bars, *ONCE, "dataset.fee_usd=500", JSON).record
    assert run["trials"][0]["objective"] > 0
    assert run["stays_flat"] and run["test"]["sides"] == 0
    refit = spotswarm("task=refit", f"run={run['run_id']}", JSON).record
    for bundle in (run["bundle"], refit["bundle"]):
        positions = runner.load(bundle).predict(pq.read_table("bars.parquet"))["position"]
        assert set(positions.to_pylist()) == {0} and positions.type == pa.int8()


def test_a_clear_loss_is_told_from_bad_luck():
    noise = np.random.default_rng(0).normal(0, 100, 200)
    clear, unlucky = (decide((noise - noise.mean() - drift).tolist(), 9, 1) for drift in (50, 5))
    assert (clear.verdict, clear.clear_loss, unlucky.clear_loss) == ("no_edge", True, False)
    assert "a clear loss: it lost $10,000" in clear.sentence and "clear" not in unlucky.sentence


def test_a_ruinous_model_reads_as_one_and_is_not_promoted_first(folder):
    bars = generate_bars(20_000, edge=0.5)
    # After its validation, the market's trends turn into reversals.
    close = bars.column("close").copy()
    close[17_000:] = close[16_999] + 3 * (np.arange(3000) // 3 % 2)
    opened = np.append(close[0], close[:-1])
    prices = {"open": opened, "high": np.maximum(opened, close), "low": np.minimum(opened, close)}
    columns = {"timestamp": bars.table["timestamp"], **prices, "close": close}
    table = pa.table(columns | {"volume": bars.table["volume"]})
    Path("b.parquet").write_bytes(replace(bars, table=table).to_parquet())
    run = spotswarm(*LEARNS, "dataset.path=b.parquet").record
    assert run["clear_loss"] and "Do not trade it" in run["verdict_text"]
    assert " loses " in spotswarm("task=models").out

    promote = (*TOY, "task=promote", f"run={run['run_id']}", JSON)
    refused = spotswarm(*promote)
    assert refused.code == 1 and "against $0 for staying flat" in refused.err
    assert refused.records[0]["contest"]["challenger"]["net_pnl_usd"] == run["test"]["net_pnl_usd"]
    assert spotswarm(*promote, "force=true").record["promoted"]


def test_a_result_too_good_for_a_real_market_says_so(folder):
    real = as_real("real.parquet", generate_bars(20_000, edge=0.5).table)
    run = spotswarm(*LEARNS, real, "dataset=es").record
    assert run["too_good"] and "too good for any real market" in run["verdict_text"]
    assert "too good" in Path(run["report"]).read_text()
    planted = spotswarm(*LEARNS, bars_file("made.parquet", 20_000, edge=0.5)).record
    assert planted["verdict"] == "edge" and not planted["too_good"]


def test_boosted_trees_are_a_baseline_that_finds_a_planted_drift(folder):
    run = spotswarm(*TOY, *ONCE, bars_file("b.parquet", 20_000, edge=0.5), JSON).record
    losses = run["test"]["baselines"]
    assert losses["trees"] < 0.95 * losses["linear"]
    assert run["forecast_text"].partition("worse than")[2].endswith("boosted trees.")


@pytest.fixture
def trained(folder):
    """A model of closing stamps in New York, trained on all but the last day."""
    table = generate_bars(6000).table
    local = table["timestamp"].cast(pa.timestamp("s", "UTC")).cast(pa.timestamp("s"))
    for name in ("old.csv", "new.csv"):
        pyarrow.csv.write_csv(table.set_column(0, "timestamp", local), name)
    how = ("dataset.path=old.csv", "dataset.stamps=close", "dataset.timezone=America/New_York")
    last = spotswarm("task=inspect", *how, JSON).record["last"]
    end = np.datetime64(last[:16]) - np.timedelta64(1, "D")
    run = spotswarm(*TOY, *ONCE, *how, f"dataset.end={end}Z", JSON).record
    return (*TOY, f"run={run['run_id']}", JSON), last


@pytest.mark.parametrize(
    "words",
    [(), ("dataset.end=null",), ("dataset.path=new.csv",), ("dataset=es", "dataset.path=new.csv")],
)
def test_predicting_reads_stamps_as_training_did_up_to_the_newest_bar(trained, words):
    model, last = trained
    assert spotswarm("task=predict", *model, *words).record["last"]["timestamp"] == last


def test_what_is_typed_wins_even_if_it_is_null(trained):
    model, last = trained
    start = spotswarm("task=predict", *model, "dataset.stamps=null").record["last"]["timestamp"]
    assert np.datetime64(start[:16]) - np.datetime64(last[:16]) == np.timedelta64(1, "m")
    assert spotswarm("task=refit", *model).record["last_trained_bar"] < last
    assert spotswarm("task=refit", *model, "dataset.end=null").record["last_trained_bar"] == last
