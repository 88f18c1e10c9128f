import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors

import runner
from benchmarks.export import around_a_roll_and_a_clock_change, in_tract
from runner.kinds.portable import check, features
from tests.columns import frame_with_flow, saved
from tests.drive import MODELS, ONCE, ROOT, spotswarm

pytestmark = [pytest.mark.usefixtures("folder"), pytest.mark.filterwarnings("ignore::UserWarning")]
LEARN = ("search=none", "search.threads=1", "train.epochs=2", "output=json")
LAYERS = {
    "mamba2": "blocks.0.project.weight",
    "tft": "encoder.weight_ih_l0",
    "gru": "gru.bias_hh_l0",
}
LAYERS |= {"dqn": "network.0.weight", "ppo": "actor.1.bias", "trees": "leaves"}


def trained(*overrides):
    return spotswarm(*overrides, "output=json").record["run_id"]


@pytest.mark.parametrize("name", [*MODELS, "gru", "trees"])
def test_both_engines_give_the_test_vectors_and_the_predictors_positions(name):
    model = ("--config-dir", ROOT / "examples/own-model", f"model={name}")
    frame = frame_with_flow(6000).assign(other=lambda f: f.volume.where(f.volume > 150))
    longer = ("train.epochs=10",) * (name == "tft")  # so that it trades
    run = trained(*model, *saved(frame), *LEARN, *longer, "dataset.features=[flow,other]")
    record = spotswarm(*model, "task=export", f"run={run}", "export=out", "output=json").record
    assert record["check"]["bars"] == 2000

    predictor, data = runner.load(run), Path(record["onnx"]).read_bytes()
    vectors, bars = (
        json.loads(Path("out/vectors.json").read_text()),
        predictor.bars_from(frame[-600:]),
    )
    assert len({vector["outputs"]["position"] for vector in vectors}) > 1
    kinds = {"timestamp": np.int64, "utc_offset": np.int64, "new_contract": bool}
    for engine in (check.onnx_runtime(data), in_tract(record["onnx"])):
        assert check.compare(predictor, engine, bars).passed
        for vector in vectors:
            given = {k: np.array(v, kinds.get(k, np.float64)) for k, v in vector["inputs"].items()}
            position, *quantiles = engine(given)
            assert (position.dtype, position.shape) == (np.int32, ())
            assert position == vector["outputs"]["position"]
            assert np.ravel(quantiles) == pytest.approx(
                vector["outputs"].get("quantiles", []), abs=1e-7
            )

    with safetensors.safe_open("out/weights.safetensors", "numpy") as weights:
        assert weights.get_tensor(LAYERS[name]).dtype == np.float32
        assert json.loads(weights.metadata()["spotswarm.params"]) == predictor.settings
    assert f"last {predictor.bars_needed} bars" in Path("out/model.md").read_text()
    assert str(ROOT).encode() not in data


def test_on_real_bars_across_a_roll_and_a_clock_change(shared_data):
    job = ("dataset=nq", f"dataset.dir={shared_data / 'bars'}", "dataset.last_days=20", *LEARN)
    predictor = runner.load(trained(*job))
    predictor.facts["rule"] = {"enter": 1e-4, "leave": 0.0}  # so that it trades
    exported = runner.export(predictor)
    samples = around_a_roll_and_a_clock_change(shared_data, predictor.bars_needed, 150)
    for engine in (check.onnx_runtime(Path(exported.model).read_bytes()), in_tract(exported.model)):
        assert check.compare(predictor, engine, *samples).passed


def test_an_own_target_is_exported_in_its_units_and_without_the_models_files():
    frame = frame_with_flow(4000).assign(later=lambda f: f.flow.shift(-1))
    run = trained(*saved(frame), *ONCE, "dataset.target=later", "dataset.resample=1m")
    Path("bars.parquet").unlink()
    answer = spotswarm("task=export", f"run={run}")
    assert answer.code == 0 and "generated bars alone" in answer.err
    low, _, high = json.loads(Path("export/vectors.json").read_text())[0]["outputs"]["quantiles"]
    assert 80 < low < 100 < high < 120


def test_a_graph_that_disagrees_is_not_written(bars, monkeypatch):
    run = trained("model=tft", bars, *ONCE)
    means = features._Recent.means
    monkeypatch.setattr(features._Recent, "means", lambda *a: [each * 1.02 for each in means(*a)])
    answer = spotswarm("task=export", f"run={run}")
    assert answer.code == 1 and "quantiles off by" in answer.err and not Path("export").exists()


def test_a_model_that_torch_cannot_export_says_why(bars, folder):
    shutil.copytree(ROOT / "examples/own-model", "mine")
    code = folder / "mine/model/gru.py"
    code.write_text(
        code.read_text().replace("self.gru(past)", "self.gru(past if past.sum() > 1e9 else -past)")
    )
    model = ("--config-dir", "mine", "model=gru")
    answer = spotswarm(*model, "task=export", f"run={trained(*model, bars, *ONCE)}")
    assert answer.code == 1 and "gru is not exported" in answer.err and len(answer.err) < 1500


def test_it_overwrites_only_an_earlier_export(bars):
    run = trained("model=ppo", bars, *ONCE)
    answer = spotswarm("task=export", f"run={run}", f"export=runs/{run}/bundle")
    assert answer.code == 2 and "would overwrite" in answer.err
    assert [spotswarm("task=export", f"run={run}").code for _ in range(2)] == [0, 0]
