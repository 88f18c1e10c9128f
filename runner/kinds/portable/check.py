"""Runs an exported model as its user will, and compares it with the predictor."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias
from zoneinfo import ZoneInfo

import numpy as np
import onnxruntime
import pyarrow as pa
from numpy.typing import NDArray

from runner.market.bars import PRICES, SCHEMA, Bars, Terms
from runner.market.clock import SECOND, to_wall
from runner.market.features import Scaler
from runner.market.formulas import FLOOR
from runner.market.sample import generate_bars
from runner.predict.native import NativePredictor
from runner.predict.predictor import QUANTILE_COLUMNS
from runner.result import ExportCheck

Arrays: TypeAlias = dict[str, NDArray[Any]]
_CHECKED_BARS = 1000  # that get a prediction


def onnx_runtime(model: bytes) -> Callable[[Arrays], Sequence[NDArray[Any]]]:
    """A function that runs the model, on one thread."""
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def inputs_of(predictor: NativePredictor, bars: Bars) -> Arrays:
    """The graph's inputs, for all the bars."""
    stamps, zone = bars.stamps(), ZoneInfo(predictor.facts["terms"]["exchange_zone"])
    inputs = {
        "timestamp": stamps,
        "utc_offset": (to_wall(stamps, zone) - stamps) // SECOND,
        "ohlcv": np.column_stack([bars.column(name) for name in SCHEMA.names[1:]]),
        "new_contract": bars.starts_contract(),
    }
    if predictor.own_features:
        inputs["features"] = np.column_stack([bars.column(n) for n in predictor.own_features])
    return inputs


def window(inputs: Arrays, row: int, needed: int) -> Arrays:
    """The inputs for one row of `predict`'s result."""
    return {name: array[row : row + needed].copy() for name, array in inputs.items()}


def compare(
    predictor: NativePredictor, run: Callable[[Arrays], Sequence[NDArray[Any]]], *samples: Bars
) -> ExportCheck:
    """Compare the exported model with the predictor on every bar that has a prediction."""
    same, errors, seconds = 0, [], []
    for bars in samples:
        inputs, expected = inputs_of(predictor, bars), predictor.predict(bars.to_table())
        for row, wanted in enumerate(expected.drop_columns("timestamp").to_pylist()):
            given = window(inputs, row, predictor.bars_needed)
            began = time.perf_counter()
            position, *quantiles = run(given)
            seconds.append(time.perf_counter() - began)
            same += int(position) == wanted["position"]
            for found in quantiles:
                true = np.array([wanted[name] for name in QUANTILE_COLUMNS])
                errors.append(np.abs(found - true).max() / (np.ptp(true) or 1.0))
    share = predictor.exact_share
    error = float(np.quantile(errors, share, method="inverted_cdf")) if errors else None
    return ExportCheck(len(seconds), same, error, float(np.median(seconds)))


def generated_for(predictor: NativePredictor) -> Bars:
    """Bars like those that a model has learnt from, with a roll, gaps and empty values."""
    facts, random = predictor.facts, np.random.default_rng(0)
    count, scaler = predictor.bars_needed + _CHECKED_BARS - 1, facts["scaler"]
    plain, terms = generate_bars(count, edge=0.3), Terms(**facts["terms"])
    volatility, usual = scaler["floor"] / FLOOR, Scaler(**scaler).usual_price(terms.tick_size)
    closes = plain.column("close")
    power, roll = volatility / np.diff(np.log(closes)).std(), count - _CHECKED_BARS // 2
    price = usual * np.where(np.arange(count) < roll, 1.0, 1.01)
    steps = random.choice([1, 2, 61], count, p=[0.95, 0.048, 0.002])
    stamps = plain.stamps()[0] + np.cumsum(steps) * round(facts["interval_s"] * SECOND)
    columns = {"timestamp": pa.array(stamps, SCHEMA[0].type)}
    columns |= {name: price * (plain.column(name) / closes[0]) ** power for name in PRICES}
    columns["volume"] = plain.column("volume")
    for place, name in enumerate(predictor.own_features, -len(predictor.own_features)):
        values = random.normal(scaler["centre"][place], scaler["spread"][place], count)
        columns[name] = np.where(random.random(count) < 0.02, np.nan, values)
    rolls = (int(stamps[roll]),)
    return Bars(pa.table(columns), facts["interval_s"], terms, rolls=rolls, synthetic=True)


def latest(predictor: NativePredictor, bars: Bars) -> Bars:
    """Keep only the last bars, as many as `generated_for` makes."""
    first = max(0, len(bars) - predictor.bars_needed - _CHECKED_BARS + 1)
    return replace(bars, table=bars.table.slice(first))
