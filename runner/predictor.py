"""A finished model: bars in, positions and forecasts out, on a CPU."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.data import features as feature_set
from runner.data.bars import SCHEMA, Terms, iso
from runner.data.features import Features, Scaler, make_features
from runner.data.market import Prepared
from runner.data.positions import MEMORY, with_memory
from runner.data.recent import accept
from runner.errors import InputError
from runner.judge.baselines import pinball
from runner.models.base import Forecaster, Network
from runner.models.registry import find
from runner.space import Point
from runner.store.bundle import WEIGHTS, read_bundle
from runner.store.checkpoints import pack, unpack
from runner.store.files import Store, to_json
from runner.train.forecasts import Windows, forecast
from runner.train.quantise import dequantise, quantise
from runner.train.registry import build, ensure
from runner.train.rng import private_randomness
from runner.train.rule import Rule, choose_rule
from runner.train.spec import ModelSpec
from runner.train.trading import act

__all__ = ["Predictor", "load"]

_FORMAT = 1
_FACTS = "model.json"
_CPU = torch.device("cpu")
_BARS_AT_ONCE = 4096


def load(path: str | os.PathLike[str]) -> "Predictor":
    """The model in the bundle at `path`, which is a folder or a bucket URI."""
    folder = Store.at(path)
    files = read_bundle(folder)
    if _FACTS not in files or WEIGHTS not in files:
        raise InputError(f"{folder.root} holds no model. Give a folder such as runs/<id>/bundle.")
    facts = json.loads(files[_FACTS])
    if facts["format"] > _FORMAT or facts["features"]["version"] != feature_set.VERSION:
        raise InputError(
            f"{folder.root} was made by a release of spotswarm that this one cannot follow. "
            "Use the release that made it, or train again."
        )
    if find(key := facts["model"]) is None:
        raise InputError(
            f"{folder.root} holds a model of your own, {key}, and a bundle never holds code. "
            f"Import {key}.py, which registers it, before you load the bundle."
        )
    return Predictor(facts, unpack(files[WEIGHTS]))


class Predictor:
    """Get one from `runner.load`."""

    def __init__(self, facts: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        self._facts, self._weights = dict(facts), dict(weights)
        self._network = _restore(facts, weights)

    @classmethod
    def fit(
        cls, model: ModelSpec, params: Point, weights: Mapping[str, Tensor], prepared: Prepared
    ) -> "Predictor":
        """Finish a trained model. Only the training and validation parts play a role."""
        ensure(model)
        plain = cls(_describe(model, params, prepared), weights)
        if not isinstance(plain._network, Forecaster):
            return plain
        rows = prepared.splits.validation
        kept = plain
        quantiles = plain._forecast(prepared.features, with_memory(rows))
        if plain._network.int8:
            kept = cls(plain._facts | {"int8": {}}, quantise(weights))
            before, quantiles = quantiles, kept._forecast(prepared.features, with_memory(rows))
            outcomes = prepared.outcomes(rows)
            kept._facts["int8"] = {
                "bytes_before": sum(tensor.nbytes for tensor in weights.values()),
                "bytes_after": sum(tensor.nbytes for tensor in kept._weights.values()),
                "pinball_before": float(pinball(before[MEMORY - 1 :], outcomes).mean()),
                "pinball_after": float(pinball(quantiles[MEMORY - 1 :], outcomes).mean()),
            }
        kept._facts["rule"] = asdict(choose_rule(prepared, quantiles))
        return kept

    @property
    def bars_needed(self) -> int:
        """A row's prediction depends on this many bars, its own being the last, and on no other."""
        lookback = self._network.lookback if isinstance(self._network, Forecaster) else 1
        return feature_set.WINDOW + lookback + MEMORY - 2

    def predict(self, table: pa.Table) -> pa.Table:
        """A row for each bar but the first `bars_needed - 1`.

        `position` is -1, 0 or 1, to be filled at the next bar's open. Forecasters add `q10`, `q50`
        and `q90`: quantiles of the log return over their horizon.
        """
        facts = self._facts
        bars = accept(
            table,
            fewest=self.bars_needed,
            interval_s=facts["interval_s"],
            instrument=facts["instrument"],
            terms=Terms(**facts["terms"]),
        )
        features = make_features(bars, Scaler(**facts["scaler"]))
        rows = range(self.bars_needed - 1, len(bars))
        columns = {"timestamp": pa.array(features.stamps[rows.start :], SCHEMA[0].type)}
        if not isinstance(self._network, Forecaster):
            return pa.table(columns | {"position": act(self._network, features, rows)})
        quantiles = self._forecast(features, with_memory(rows))
        columns["position"] = Rule(**facts["rule"]).positions(quantiles)
        low, median, high = quantiles[MEMORY - 1 :].T.astype(np.float64)
        return pa.table(columns | {"q10": low, "q50": median, "q90": high})

    def to_files(self) -> dict[str, bytes]:
        """The files of a bundle that `load` needs."""
        facts = self._facts | {"bars_needed": self.bars_needed}
        return {WEIGHTS: pack(self._weights), _FACTS: to_json(facts)}

    def _forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        network = self._network
        assert isinstance(network, Forecaster)
        windows = Windows(features, self._facts["horizon"], network.lookback, _CPU)
        batch = _BARS_AT_ONCE // network.lookback
        return forecast(network, windows, self._facts["multiples"], rows, batch)


def _restore(facts: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Network:
    key, params = facts["model"], facts["params"]
    with private_randomness(_CPU):
        network = build(ModelSpec(key, params), params, facts["horizon"])
    try:
        if facts["int8"] is not None:
            weights = dequantise(weights, network.state_dict())
        network.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The weights do not fit the model {key} as it is now: {error}\n"
            f"Use the version of {key}.py that trained them, or train again."
        ) from error
    # In single precision, the size of a batch changes the last digits of each row in it.
    return network.double().eval()


def _describe(model: ModelSpec, params: Point, prepared: Prepared) -> dict[str, Any]:
    stamps, splits = prepared.features.stamps, prepared.splits
    return {
        "format": _FORMAT,
        "model": model.name,
        "params": dict(params),
        "features": {
            "version": feature_set.VERSION,
            "names": feature_set.NAMES,
            "window": feature_set.WINDOW,
        },
        "scaler": asdict(prepared.scaler),
        "horizon": prepared.horizon,
        "multiples": prepared.multiples[-1],
        "rule": None,
        "int8": None,
        "terms": asdict(prepared.terms),
        "interval_s": prepared.features.interval_s,
        "instrument": prepared.instrument,
        "synthetic": prepared.synthetic,
        # A part's last outcomes reach up to the bar before the next part.
        "last_trained_bar": iso(stamps[splits.validation.start - 1]),
        "last_tuned_bar": iso(stamps[splits.test.start - 1]),
    }
