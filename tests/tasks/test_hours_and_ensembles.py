"""Each model, as an ensemble that is flat at the close: in the backtest and in the export."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

import runner
from benchmarks.export import in_tract
from runner.kinds.network.ensemble import members_of
from runner.kinds.network.probe import made_up_inputs
from runner.kinds.portable import check
from runner.market.sample import generate_bars
from runner.train.trainer import Trainer
from tests.drive import MODELS, ONCE, TOY, bars_file, spotswarm, without_ray
from tests.learning import edit

pytestmark = pytest.mark.usefixtures("folder")
CHICAGO, SESSION = "America/Chicago", 1380
LEARN = ("search=none", "search.threads=1", "train.epochs=2", "output=json")
SMALL = {
    "mamba2": ("model.params.layers=1", "model.params.lookback=32"),
    "tft": ("train.epochs=6",),
}


def around_closes(needed):
    """Generated bars up to half an hour past an ordinary close, and past a holiday's at noon."""
    bars = generate_bars(11 * SESSION + 30, seed=1, edge=0.6)
    noon = 10 * SESSION + 19 * 60  # of 20 January, Martin Luther King Day
    bars = replace(bars, table=bars.table.take(np.r_[0:noon, 11 * SESSION : len(bars)]))
    cuts = (bars.table.slice(last - needed - 30, needed + 60) for last in (SESSION, noon))
    return [replace(bars, table=cut) for cut in cuts]


@pytest.mark.parametrize("name", MODELS)
def test_nothing_is_held_over_a_break_in_the_backtest_or_the_export(name):
    job = (f"model={name}", bars_file("bars.parquet", 6000, edge=0.6), *LEARN, *SMALL.get(name, ()))
    record = spotswarm(*job, "trading.flat_at_close=true", "search.ensemble=2").record
    run = f"run={record['run_id']}"

    def held_overnight(*more):
        assert spotswarm("task=backtest", run, *more).code == 0
        trades = pd.read_csv("backtest/trades.csv", parse_dates=["entry_time", "exit_time"])
        entry, exit_ = (
            (trades[end].dt.tz_convert(CHICAGO) + pd.Timedelta(hours=7)).dt.date
            for end in ("entry_time", "exit_time")
        )
        assert len(trades) > 10
        return (entry != exit_).sum()

    assert held_overnight() == 0 < held_overnight("trading.flat_at_close=false")

    model = runner.load(record["bundle"])
    onnx = spotswarm("task=export", run, "output=json").record["onnx"]
    for engine in (check.onnx_runtime(Path(onnx).read_bytes()), in_tract(onnx)):
        for bars in around_closes(model.bars_needed):
            inputs = check.inputs_of(model, bars)
            held = [int(engine(check.window(inputs, n, model.bars_needed))[0]) for n in range(61)]
            assert held == model.predict(bars.to_table())["position"].to_pylist()
            assert any(held[:26]) and not any(held[26:31])


def test_hours_hold_in_prediction_and_export_and_the_features_see_every_bar():
    bars = bars_file("bars.parquet", 6000, edge=0.6)
    run = "run=" + spotswarm("model=ppo", bars, *LEARN).record["run_id"]
    hours = "trading.hours=20:00-03:00"
    assert spotswarm("task=predict", run, hours).code == 0
    table = pd.read_parquet("predictions.parquet")
    night = ~table.timestamp.dt.tz_convert(CHICAGO).dt.hour.between(3, 19)
    assert table.position[night].any() and not table.position[~night].any()
    assert spotswarm("task=export", run, hours).code == 0  # it is checked against the predictor
    assert "outside 20:00-03:00" in Path("export/model.md").read_text()

    job = (*TOY, bars, *LEARN, "trading.require_evidence=false")
    records = [spotswarm(*job, *more).record for more in ((), (hours,))]
    assert records[0]["weights_sha256"] == records[1]["weights_sha256"]
    assert records[0]["run_id"] != records[1]["run_id"]
    by_hour = records[1]["trades"]["by_hour"]
    assert any(by_hour) and not any(by_hour[3:20])


def test_an_ensemble_is_the_mean_of_the_best_trial_and_further_seeds(bars):
    job = (*TOY, bars, *ONCE, "output=json")
    single = spotswarm(*job).record
    with without_ray():
        record = spotswarm(*job, "search.ensemble=3").record
    assert record["ensemble"][0] == single["ensemble"][0] and len({*record["ensemble"]}) == 3
    one, model = runner.load(single["bundle"]), runner.load(record["bundle"])
    inputs = made_up_inputs(one.network, one.inputs, 4)
    with torch.no_grad():
        outputs = [member(*inputs) for member in members_of(model.network)]
        assert outputs[0].equal(one.network(*inputs)) and not outputs[0].equal(outputs[1])
        assert torch.allclose(model.network(*inputs), torch.stack(outputs).mean(0))


def test_an_ensemble_resumes_without_training_a_seed_twice_and_is_cleaned_away(bars, monkeypatch):
    job = (*TOY, bars, *ONCE, "search.ensemble=3", "refit=true", "output=json")
    start, started = Trainer.start, []

    def counted(trainer, checkpoint):
        started.append(trainer)
        if len(started) in (3, 6):  # the third seed, and then the refit's second
            raise KeyboardInterrupt
        return start(trainer, checkpoint)

    with without_ray():
        whole = spotswarm(*job, "store=whole").record
        monkeypatch.setattr(Trainer, "start", counted)
        answers = [spotswarm(*job) for _ in range(3)]
    assert [answer.code for answer in answers] == [130, 130, 0] and len(started) == 6 + 2
    bundles = [Path(each["refit"]["bundle"]) for each in (whole, answers[2].record)]
    assert len({(bundle / "weights.safetensors").read_bytes() for bundle in bundles}) == 1
    assert runner.load(bundles[0]).facts["members"] == 3

    assert spotswarm("task=clean", "keep_days=0", "approve=true").code == 0
    assert not Path("runs", whole["run_id"]).exists()


def test_the_test_part_plays_no_role_in_an_ensemble(folder):
    bars = generate_bars(3000, edge=0.5)
    late = np.where(np.arange(3000) > 2600, 7.0, 1.0)
    Path("a.parquet").write_bytes(bars.to_parquet())
    Path("b.parquet").write_bytes(
        edit(bars, volume=pa.array(bars.column("volume") * late)).to_parquet()
    )
    job = (*TOY, *ONCE, "search.ensemble=2", "output=json")
    one, other = (spotswarm(*job, f"dataset.path={name}.parquet").record for name in "ab")
    assert one["weights_sha256"] == other["weights_sha256"] and one["rule"] == other["rule"]
    assert one["test"]["pinball"] != other["test"]["pinball"]
