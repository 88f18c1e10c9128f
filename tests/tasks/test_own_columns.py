"""Own columns, objectives and splits, from the command line."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import runner
from runner.errors import InputError
from tests.columns import frame_with_flow, saved
from tests.drive import MODELS, ONCE, ROOT, spotswarm

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
FLOW = "dataset.features=[flow]"
LEARN = ("search=none", "search.threads=1", "train.epochs=4", "output=json")


def run(*overrides):
    return spotswarm(*overrides, "output=json").record


@pytest.mark.parametrize("model", MODELS)
def test_each_model_earns_clearly_more_with_the_column_that_shows_the_drift(model):
    job = (f"model={model}", *saved(frame_with_flow()), *LEARN, "dataset.horizon=2")
    job += ("train.epochs=15",) * (model == "tft")  # it learns from one bar of each window
    without, given = (run(*job, *more) for more in ((), (FLOW,)))
    assert given["test"]["net_pnl_usd"] > 2 * max(without["test"]["net_pnl_usd"], 0) + 10_000
    assert "'flow' may hold" in given["verdict_text"] and given["verdict"] == "no_edge"


def test_each_new_key_counts_in_the_id_and_an_unused_column_does_not():
    frame = frame_with_flow(8000).assign(other=lambda f: f.volume % 7)
    keys = [FLOW, "dataset.features=[other]", "dataset.target=flow", "dataset.test_days=1"]
    keys += ["dataset.validation_days=1", "search.metric=profit", "search.metric=sharpe", "seed=0"]
    ids = [run(*saved(frame), *ONCE, key)["run_id"] for key in keys]
    assert len({*ids}) == len(keys)
    assert run(*saved(frame.drop(columns=["flow", "other"])), *ONCE)["run_id"] == ids[-1]
    assert run(*saved(frame.assign(flow=-frame.flow)), *ONCE, FLOW)["run_id"] != ids[0]


def test_the_columns_travel_in_the_bundle_and_are_checked_at_prediction():
    frame = frame_with_flow(4000)
    result = run("model=tft", *saved(frame), *ONCE, FLOW)
    named = f"run={result['run_id']}"
    assert "flow" in Path(result["report"]).read_text() and result["features"] == ["flow"]
    model = runner.load(result["run_id"])
    run("task=predict", named, *saved(frame, "new.csv")[:1])
    assert pq.read_table("predictions.parquet").drop_columns("learnt").equals(model.predict(frame))
    assert not model.predict(frame.assign(flow=200 - frame.flow)).equals(model.predict(frame))
    assert runner.load(run("task=refit", named)["bundle"]).own_features == ("flow",)

    for broken in (frame.drop(columns="flow"), frame.assign(flow="x"), frame.assign(flow=np.nan)):
        answer = spotswarm("task=predict", named, *saved(broken, "broken.parquet")[:1])
        assert answer.code == 2 and "'flow'" in answer.err
        with pytest.raises(InputError, match="'flow'"):
            model.predict(pq.read_table("broken.parquet"))


def test_models_with_other_columns_can_be_compared():
    frame = frame_with_flow(6000).assign(one=lambda f: f.volume % 7, other=lambda f: f.volume % 5)
    job = (*saved(frame), *ONCE, "trading.require_evidence=false")
    first, second = (run(*job, f"dataset.features={name}") for name in ("one", "other"))
    run("task=promote", f"run={first['run_id']}", "force=true")
    contest = run("task=promote", f"run={second['run_id']}", "force=true")["contest"]
    assert contest["current"]["net_pnl_usd"] == first["test"]["net_pnl_usd"] != 0


def test_a_label_earns_no_verdict():
    frame = frame_with_flow(edge=0).assign(label=lambda f: np.sign(f.close.shift(-1) - f.close))
    answer = spotswarm(*saved(frame), *ONCE, "dataset.features=[flow,label]")
    assert answer.code == 2 and "'label' holds the future" in answer.err and not answer.out


@pytest.mark.parametrize("model", ["mamba2", "tft"])
def test_a_target_is_forecast_in_its_own_units(model):
    frame = frame_with_flow(half_life=20, edge=0).assign(later=lambda f: f.flow.shift(-2))
    frame.loc[frame.index % 11 == 0, "later"] = np.nan
    result = run(f"model={model}", *saved(frame), *LEARN, FLOW, "dataset.target=later")
    test = result["test"]
    assert test["target"] == "later" and "forecasts of later" in result["forecast_text"]
    assert test["pinball"] < 0.7 * test["baselines"]["unconditional"] and not result["too_good"]
    assert test["baselines"]["linear"] < 0.5 * test["baselines"]["unconditional"]

    run("task=predict", f"run={result['run_id']}", *saved(frame.drop(columns="later"))[:1])
    median = pq.read_table("predictions.parquet")["q50"].to_numpy()
    assert np.nanmean(np.abs(median - frame.later[-len(median) :])) < 0.6 * frame.later.std()


def test_an_agent_has_no_target():
    answer = spotswarm("model=ppo", *saved(frame_with_flow(4000)), *ONCE, "dataset.target=flow")
    assert answer.code == 2 and "forecasts nothing" in answer.err


@pytest.mark.parametrize("model", ["mamba2", "ppo"])
def test_the_metric_is_what_the_model_then_makes_on_validation(model):
    frame = frame_with_flow()
    job = (f"model={model}", *saved(frame), *LEARN, FLOW)
    for metric in ("profit", "sharpe"):
        result = run(*job, f"search.metric={metric}")
        table = runner.load(result["bundle"]).predict(frame).to_pandas()
        position = table.set_index(frame.index[-len(table) :]).position.loc[8400 : 10_200 - 6]
        sides = position.diff().fillna(position).abs()
        sides.iloc[-1] += abs(position.iloc[-1])
        net = (50 * position * frame.open.diff().shift(-2)).dropna() - 15 * sides
        sharpe = net.mean() / net.std(ddof=0) * (365.25 * 1440) ** 0.5
        expected = net.sum() if metric == "profit" else sharpe
        assert -result["trials"][0]["objective"] == pytest.approx(expected, rel=0.01) != 0


def test_an_own_model_gets_the_columns_and_imports_the_files_beside_it(folder):
    shutil.copytree(ROOT / "examples/own-model", "mine")
    code = folder / "mine/model/gru.py"
    text = code.read_text().replace("nn.GRU(", "recurrent(")
    code.write_text(text.replace("from torch", "from layers.cells import recurrent\nfrom torch"))
    (code.parent / "layers").mkdir()
    (code.parent / "layers/cells.py").write_text("from .kinds import KIND as recurrent\n")
    (code.parent / "layers/kinds.py").write_text("import random\nKIND = random.CELL\n")
    (code.parent / "random.py").write_text("from torch import nn\nCELL = nn.GRU\n")
    job = ("--config-dir", "mine", "model=gru", *saved(frame_with_flow(4000)), *ONCE, FLOW)
    first = run(*job)
    assert "flow" in runner.load(first["bundle"]).features and hasattr(__import__("random"), "seed")

    (code.parent / "unused.py").write_text("x = 1")
    assert run(*job)["run_id"] == first["run_id"]
    (code.parent / "random.py").write_text("from torch import nn\nCELL = nn.RNN\n")
    assert run(*job)["run_id"] != first["run_id"]
    (code.parent / "random.py").write_text("\n1 / 0\n")
    assert "random.py failed at line 2" in spotswarm(*job).err
