import json
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
import torch

import runner
from benchmarks.presets import preset
from runner.errors import InputError
from runner.kinds.network.predictor import NetworkPredictor
from runner.kinds.network.quantise import dequantise, quantise
from runner.market.dataset import make_dataset
from runner.market.profit import net_profit, pinball
from runner.market.sample import generate_bars
from runner.models import registry
from runner.store.bundle import write_bundle
from runner.store.checkpoints import pack, unpack
from runner.store.files import Store, to_json
from runner.train.spec import TrainSpec
from tests.learning import EXAMPLE, edit, run, small, small_bars, small_market

MODELS = (*registry.BUILT_IN, "gru")
TABLE = small_bars().to_table()
PLAIN = small_bars().table


def fitted(model, weights, dataset):
    assembled = NetworkPredictor.assemble(model, model.params, [weights], dataset)
    return assembled.choose_rule(dataset, require_evidence=False)


@cache
def trained(name):
    model = preset(name) if name == "tft" else small(name, learning_rate=1e-2)
    outcome = run(model, TrainSpec(1, 20))
    predictor = fitted(model, outcome.weights, small_market())
    return predictor, outcome, predictor.predict(TABLE)


def saved(name, folder, **changes):
    files = trained(name)[0].to_files()
    files["model.json"] = to_json(json.loads(files["model.json"]) | changes)
    write_bundle(Store.at(folder), files)
    return folder


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_bundle_predicts_what_validation_scored(name, tmp_path):
    predictor, outcome, whole = trained(name)
    dataset, rows = small_market(), small_market().splits.validation
    recent = TABLE[rows.start - predictor.bars_needed + 1 : rows.stop]
    predicted = runner.load(saved(name, tmp_path)).predict(recent)
    assert predicted["timestamp"] == TABLE["timestamp"][rows.start : rows.stop]
    assert predicted == whole.slice(rows.start - predictor.bars_needed + 1, len(rows))
    if name in ("dqn", "ppo"):
        assert predicted.column_names == ["timestamp", "position"]
        assert -net_profit(dataset, rows, predicted["position"]).sum() == outcome.objective
    else:
        quantiles = np.column_stack([predicted[q] for q in ("q10", "q50", "q90")])
        assert (np.diff(quantiles) >= 0).all()
        loss = pinball(quantiles, dataset.outcomes(rows)).mean()
        assert loss == pytest.approx(outcome.objective, rel=1e-2 if name == "tft" else 1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_a_row_depends_on_its_recent_bars_alone_and_not_on_its_batch(name):
    predictor, _, whole = trained(name)
    needed = predictor.bars_needed
    assert len(set(whole["position"].to_pylist())) > 1
    for first in (0, 1003, 1111, len(TABLE) - needed):
        assert predictor.predict(TABLE.slice(first, needed)) == whole.slice(first, 1)


def test_that_holds_for_bars_with_gaps_and_bars_closer_than_their_interval():
    seconds = np.random.default_rng(0).choice([1, 60, 60, 600], len(TABLE)).cumsum()
    seconds[900:] = seconds[899] + 1 + np.arange(len(TABLE) - 900)
    table = edit(small_bars(), timestamp=seconds * 10**9).to_table()[:1100]
    predictor = trained("mamba2")[0]
    whole = predictor.predict(table)
    for first in (7, 300, 555, 650):
        assert predictor.predict(table.slice(first, predictor.bars_needed)) == whole.slice(first, 1)


@pytest.mark.parametrize("name", registry.BUILT_IN)
def test_other_test_bars_give_the_same_bundle(name):
    first = small_market().splits.test.start
    other = pa.concat_tables([PLAIN[:first], generate_bars(len(PLAIN), seed=9).table[first:]])
    model, bundles = small(name), []
    for dataset in (small_market(), make_dataset(replace(small_bars(), table=other), 5)):
        weights = run(model, dataset=dataset).weights
        bundles.append(fitted(model, weights, dataset).to_files())
    assert bundles[0] == bundles[1]


def test_tft_is_stored_as_int8_at_a_third_of_the_size_and_the_same_loss():
    predictor, outcome, _ = trained("tft")
    files = predictor.to_files()
    record = json.loads(files["model.json"])["int8"]
    assert unpack(files["weights.safetensors"])["int8"].dtype == torch.int8
    assert len(files["weights.safetensors"]) <= 0.35 * record["bytes_before"]
    assert record["pinball_before"] == pytest.approx(outcome.objective, rel=1e-5)
    assert 0 < abs(record["pinball_after"] / record["pinball_before"] - 1) < 0.01


def test_an_lstm_whose_weights_share_storage_survives_int8():
    flat = torch.randn(64)
    weights = {"ih": flat[:32].view(8, 4), "bias": flat[32:], "unused": torch.zeros(2, 3, 4)}
    restored = dequantise(unpack(pack(quantise(unpack(pack(weights))))), weights)
    torch.testing.assert_close(restored, weights, rtol=0, atol=flat.abs().max().item() / 250)


def test_a_plain_table_in_other_units_with_other_columns_is_accepted():
    predictor, _, whole = trained("ppo")
    stamps = PLAIN["timestamp"].cast(pa.timestamp("ms", "America/New_York"))
    table = PLAIN.set_column(0, "timestamp", stamps).append_column("note", PLAIN["open"])
    assert predictor.predict(table[:1000]) == whole[: 1001 - predictor.bars_needed]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (TABLE[:382], "too few bars: 382, and a prediction needs the last 383"),
        (PLAIN[:0], "too few bars: 0"),
        (PLAIN.drop_columns(["low", "volume"]), "lack the columns low, volume"),
        (pa.concat_tables([PLAIN[500:], PLAIN[:500]]), "stamps must rise"),
        (PLAIN.take(np.arange(0, 3000, 5)), "300 s apart"),
        (replace(small_bars(), interval_s=300.0).to_table(), "300 s apart"),
        (replace(small_bars(), instrument="NQ").to_table(), "bars of NQ"),
        (PLAIN.set_column(0, "timestamp", PLAIN[0].cast(pa.timestamp("ns"))), "with a zone"),
        (PLAIN.set_column(1, "open", pa.nulls(3000, pa.float64())), "empty values in open"),
        (PLAIN.set_column(1, "open", pa.array(["x"] * 3000)), "must be numbers"),
        (edit(small_bars(), close=np.full(3000, np.nan)).table, "close at .* is nan"),
        (edit(small_bars(), volume=np.full(3000, -1.0)).table, "volume at .* is negative"),
        ({"close": [1.0]}, "polars, not a dict"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unfit_bars_are_refused_with_the_reason(table, words):
    with pytest.raises(InputError, match=words):
        trained("ppo")[0].predict(table)


def test_a_bundle_of_your_own_model_loads_once_its_file_is_imported(tmp_path, monkeypatch):
    saved("gru", tmp_path)
    monkeypatch.delitem(registry._KINDS, "gru")
    with pytest.raises(InputError, match=r"model/gru\.py. In Python, import"):
        runner.load(tmp_path)
    monkeypatch.syspath_prepend(EXAMPLE)
    __import__("gru")
    assert runner.load(tmp_path).predict(TABLE) == trained("gru")[2]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"format": 99}, "release"),
        ({"features": {"version": 0}}, "release"),
        ({"params": small("ppo", width=8).params}, "do not fit"),
    ],
)
def test_a_bundle_that_this_code_cannot_follow_is_refused(changes, words, tmp_path):
    with pytest.raises(InputError, match=words):
        runner.load(saved("ppo", tmp_path, **changes))
