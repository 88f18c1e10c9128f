"""spotswarm as a library."""

from datetime import date

import nbclient
import nbformat
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import runner
import spotswarm
from spotswarm import errors
from tests.columns import TERMS, frame_with_flow
from tests.drive import ONCE, ROOT, TOY
from tests.drive import spotswarm as command

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
KINDS = {
    "pandas": lambda frame: frame.assign(bins=pd.qcut(frame.flow, 3), odd=[1, "a"] * 1500),
    "indexed": lambda frame: (
        frame.set_index("timestamp").rename_axis(None).rename(columns=str.title)
    ),
    "polars": lambda frame: pl.from_pandas(frame).with_columns(note=pl.lit("text")),
    "pyarrow": pa.table,
}


def test_both_packages_have_the_same_names():
    assert all(getattr(spotswarm, name) is getattr(runner, name) for name in runner.__all__)
    assert callable(runner.run) and callable(runner.export)


def test_every_kind_of_table_is_the_same_run_and_the_same_predictions():
    frame, found = frame_with_flow(3000), []
    for kind in KINDS.values():
        result = spotswarm.run("model=tft dataset.features=[flow]", *ONCE, *TERMS, bars=kind(frame))
        found.append((result.run_id, result.model.predict(kind(frame))))
    assert all(each == found[0] for each in found)

    model = spotswarm.load(result.run_id)
    assert model.settings == result.settings and model.settings["hidden"] == 16
    assert model.own_features == ("flow",) and {"flow", "return"} < {*model.features}
    assert (model.verdict, model.verdict_text) == (result.verdict, result.verdict_text)
    assert result.test["bars"] == 445 and result.report.is_file() and result.trials[0].epochs == 2
    assert "trained on a frame" in command("task=predict", f"run={result.run_id}").err


def test_a_frame_is_read_as_the_models_own_bars_were():
    frame = frame_with_flow(3000)
    local = frame.assign(timestamp=frame.timestamp.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None))
    result = spotswarm.run(
        "dataset.timezone=Asia/Tokyo",
        "dataset.columns=close=x",
        *ONCE,
        bars=local.rename(columns={"close": "x"}),
    )
    predicted = spotswarm.load(result.run_id).predict(local.rename(columns={"close": "x"}))
    assert predicted["timestamp"][-1].as_py() == frame.timestamp.iloc[-1]


def test_a_model_tells_its_revised_verdict(bars):
    first = spotswarm.run(bars, *ONCE)
    revised = spotswarm.run(bars, *ONCE, "judge.seeds=2")
    assert spotswarm.load(first.bundle).verdict_text == revised.verdict_text != first.verdict_text


def test_read_bars_takes_every_dataset_key():
    frame = frame_with_flow(3 * 1440)
    table = spotswarm.read_bars(
        frame, start=date(2025, 1, 7), resample="1h", features="flow", rolls=["2025-01-08T00:00"]
    )
    assert table["flow"].to_pylist() == frame.flow[1440 + 59 :: 60].tolist()
    assert b"1736294400000000000" in table.schema.metadata[b"spotswarm"]
    with pytest.raises(TypeError, match="no keyword zone"):
        spotswarm.read_bars(frame, zone="UTC")


def test_failures_are_raised_and_a_sweep_gives_each_result(bars):
    for overrides, given, complaint in [
        (["model=nothing"], None, "nothing"),
        (["seed=1,2"], None, "sweep"),
        (["task=costs"], None, "task"),
        ([], [1, 2], "not a list"),
        (["seed=1 dataset.features=[volume, 'a b']"], frame_with_flow(3000), "other than the time"),
        (
            ["dataset.features=flow"],
            frame_with_flow(3000).assign(flow=[1, "a"] * 1500),
            "holds text",
        ),
        ([["model=ppo"]], None, "as text"),
        ([], frame_with_flow(100), "too short"),
    ]:
        with pytest.raises(errors.InputError, match=complaint):
            spotswarm.run(*overrides, bars=given)
    results = spotswarm.sweep("model=toy", bars, *ONCE, "seed=1,2", config_dir=TOY[1])
    assert [result.record["seed"] for result in results] == [1, 2]
    assert results[1].model.run_id in command("task=models").out


def test_the_example_notebook(folder):
    notebook = nbformat.read(ROOT / "examples/from_a_frame.ipynb", 4)
    nbclient.execute(notebook, cwd=str(folder), timeout=900)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = [output.get("data", {}).get("text/html", "") for output in outputs]
    assert [page for page in pages if '<progress value="1.000">' in page and "4/4" in page]
    assert "flow" in (folder / "export/model.md").read_text()
    assert (folder / "export/model.onnx").is_file()
