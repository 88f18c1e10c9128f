"""The export against the predictor on real NQ bars, in ONNX Runtime and in tract, on one thread."""

import json
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import tract

import runner
from runner.ingest.load import load_bars
from runner.kinds.portable import check
from runner.market.spec import DatasetSpec

SHARED = Path(__file__).parents[2] / "shared/data"
MODELS = ("mamba2", "tft", "trees", "dqn", "ppo")
AROUND = 1000  # bars on each side of an event


def in_tract(path):
    """A function that runs the model in tract."""
    model = tract.onnx().load(path).into_model().into_runnable()
    return lambda inputs: [each.to_numpy() for each in model.run(list(inputs.values()))]


def around_a_roll_and_a_clock_change(shared, needed, around):
    """Two stretches of NQ bars, whose predictions lie on both sides of these events."""
    every_contract = next((shared / "more-bars").glob("NQ*"))
    rolling = load_bars(DatasetSpec(name="nq", path=str(every_contract)))
    long = load_bars(DatasetSpec(name="nq", dir=str(shared / "bars")))
    hours = long.table["timestamp"].to_pandas().dt.tz_convert("America/Chicago")
    offsets = hours.dt.tz_localize(None) - hours.dt.tz_convert(None)
    events = (
        (rolling, int(np.searchsorted(rolling.stamps(), rolling.rolls[0]))),
        (long, int(np.flatnonzero(offsets != offsets[0])[0])),
    )
    return [
        replace(bars, table=bars.table.slice(row - around - needed + 1, 2 * around + needed - 1))
        for bars, row in events
    ]


def make_it_trade(predictor, bars):
    """An agent then follows its policy, and a forecaster enters on 40% of these bars."""
    table, predictor.facts["rule"] = predictor.predict(bars.to_table()).to_pandas(), None
    if "q50" in table:
        leave, enter = (table.q50 / (table.q90 - table.q10)).abs().quantile([0.4, 0.6])
        predictor.facts["rule"] = {"enter": enter, "leave": leave}


def measure(name, folder):
    job = (f"model={name}", "dataset=nq", f"dataset.dir={SHARED / 'bars'}", "search=none")
    # Without costs the models trade, so that their positions are worth comparing.
    free = ("dataset.fee_usd=0", "dataset.slippage_ticks=0", "output=json")
    job += () if name == "trees" else ("train.epochs=3",)  # more epochs make more trees to run
    predictor = runner.run(*job, *free, f"store={folder}/runs").model
    samples = around_a_roll_and_a_clock_change(SHARED, predictor.bars_needed, AROUND)
    make_it_trade(predictor, samples[0])
    torch.set_num_threads(1)
    path = runner.export(predictor, f"{folder}/{name}").model
    positions = np.concatenate([predictor.predict(each.to_table())["position"] for each in samples])
    found = {"changes_of_position": int(np.count_nonzero(np.diff(positions)))}
    engines = {"onnxruntime": check.onnx_runtime(Path(path).read_bytes()), "tract": in_tract(path)}
    for engine, run in engines.items():
        found[engine] = vars(check.compare(predictor, run, *samples))
    table, seconds = samples[0].to_table(), []
    for row in range(200):
        began = time.perf_counter()
        predictor.predict(table.slice(row, predictor.bars_needed))
        seconds.append(time.perf_counter() - began)
    return found | {"predict_seconds": float(np.median(seconds))}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({name: measure(name, scratch) for name in sys.argv[1:] or MODELS}))
