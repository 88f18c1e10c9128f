"""A finished model: bars in, positions and forecasts out, on a CPU."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner import credentials
from runner.backtest import net_profit, pinball
from runner.data import features as feature_set
from runner.data.bars import SCHEMA, iso
from runner.data.dataset import Dataset
from runner.data.features import Features, Scaler, make_features
from runner.data.positions import MEMORY, with_memory
from runner.errors import InputError
from runner.models.base import Forecaster, Network
from runner.models.registry import find
from runner.predict.probe import answers, same_answers
from runner.predict.quantise import dequantise, quantise
from runner.predict.recent import accept
from runner.predict.rule import Rule, choose_rule
from runner.result import ModelFacts
from runner.space import Point
from runner.store.bundle import WEIGHTS, read_bundle
from runner.store.checkpoints import pack, unpack
from runner.store.files import Store, to_json
from runner.store.promotions import find_bundle
from runner.train.device import private_randomness
from runner.train.forecasts import Windows, forecast
from runner.train.registry import build, check_model
from runner.train.spec import ModelSpec
from runner.train.trading import act

_FORMAT = 1
_FACTS = "model.json"
_CPU = torch.device("cpu")
_BARS_AT_ONCE = 4096


def load(path: str | os.PathLike[str], *, store: str | os.PathLike[str] = "runs") -> "Predictor":
    """Verify a bundle and load it on the CPU.

    `path` is its folder or bucket URI, or a name that is promoted in `store`.
    """
    credentials.load()
    folder = find_bundle(os.fspath(path), Store.at(store))
    return from_files(read_bundle(folder), folder)


def from_files(files: Mapping[str, bytes], folder: Store) -> "Predictor":
    """The model in a bundle's files. `folder` is where they came from, for messages."""
    if _FACTS not in files or WEIGHTS not in files:
        raise InputError(f"{folder.root} holds no model. Give a folder such as runs/<id>/bundle.")
    facts: ModelFacts = json.loads(files[_FACTS])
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
    predictor = Predictor(facts, unpack(files[WEIGHTS]))
    if "answers" in facts and not same_answers(predictor.answers(), facts["answers"]):
        raise InputError(
            f"{key}.py has changed since it trained {folder.root}: the same weights now give other "
            f"outputs.\nUse the version of {key}.py that trained them, or train again."
        )
    return predictor


class Predictor:
    """Get one from `runner.load`."""

    def __init__(self, facts: ModelFacts, weights: Mapping[str, Tensor]) -> None:
        self.facts, self._weights = facts, dict(weights)
        self._network = _restore(facts, weights)

    @classmethod
    def fit(
        cls, model: ModelSpec, params: Point, weights: Mapping[str, Tensor], dataset: Dataset
    ) -> "Predictor":
        """Finish a trained model. Only the training and validation parts play a role."""
        check_model(model)
        plain = cls(_describe(model, params, dataset), weights)
        rows = dataset.splits.validation
        if not isinstance(plain._network, Forecaster):
            positions = act(plain._network, dataset.features, rows)
            if net_profit(dataset, rows, positions).sum() <= 0:
                plain.facts["rule"] = asdict(Rule())
            return plain
        kept = plain
        quantiles = plain._forecast(dataset.features, with_memory(rows))
        if plain._network.int8:
            kept = cls(plain.facts | {"int8": {}}, quantise(weights))
            before, quantiles = quantiles, kept._forecast(dataset.features, with_memory(rows))
            outcomes = dataset.outcomes(rows)
            kept.facts["int8"] = {
                "bytes_before": sum(tensor.nbytes for tensor in weights.values()),
                "bytes_after": sum(tensor.nbytes for tensor in kept._weights.values()),
                "pinball_before": float(pinball(before[MEMORY - 1 :], outcomes).mean()),
                "pinball_after": float(pinball(quantiles[MEMORY - 1 :], outcomes).mean()),
            }
        kept.facts["rule"] = asdict(choose_rule(dataset, quantiles))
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
        facts = self.facts
        bars = accept(table, facts, fewest=self.bars_needed)
        features = make_features(bars, Scaler(**facts["scaler"]))
        rows = range(self.bars_needed - 1, len(bars))
        columns = {"timestamp": pa.array(features.stamps[rows.start :], SCHEMA[0].type)}
        if not isinstance(self._network, Forecaster):
            flat = np.zeros(len(rows), np.int8)
            positions = flat if facts["rule"] else act(self._network, features, rows)
            return pa.table(columns | {"position": positions})
        quantiles = self._forecast(features, with_memory(rows))
        columns["position"] = Rule(**facts["rule"] or {}).positions(quantiles)
        low, median, high = quantiles[MEMORY - 1 :].T.astype(np.float64)
        return pa.table(columns | {"q10": low, "q50": median, "q90": high})

    @property
    def stays_flat(self) -> bool:
        """Whether it never trades, because nothing beat that on validation."""
        return self.facts["rule"] == asdict(Rule())

    def answers(self) -> list[float]:
        """The network's outputs for some fixed inputs, which tell whether its code has changed."""
        return answers(self._network, self.facts["horizon"])

    def to_files(self) -> dict[str, bytes]:
        """The files of a bundle that `load` needs."""
        facts = {**self.facts, "bars_needed": self.bars_needed, "answers": self.answers()}
        return {WEIGHTS: pack(self._weights), _FACTS: to_json(facts)}

    def _forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        network = self._network
        assert isinstance(network, Forecaster)
        windows = Windows(features, self.facts["horizon"], network.lookback, _CPU)
        batch = _BARS_AT_ONCE // network.lookback
        return forecast(network, windows, self.facts["multiples"], rows, batch)


def _restore(facts: ModelFacts, weights: Mapping[str, Tensor]) -> Network:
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
    # Double precision, so that a row's prediction does not depend on the size of its batch.
    return network.double().eval()


def _describe(model: ModelSpec, params: Point, dataset: Dataset) -> ModelFacts:
    stamps, splits = dataset.features.stamps, dataset.splits
    return {
        "format": _FORMAT,
        "model": model.name,
        "params": dict(params),
        "features": {
            "version": feature_set.VERSION,
            "names": feature_set.NAMES,
            "window": feature_set.WINDOW,
        },
        "scaler": asdict(dataset.scaler),
        "horizon": dataset.horizon,
        "multiples": dataset.multiples[-1],
        "rule": None,
        "int8": None,
        "terms": asdict(dataset.terms),
        "interval_s": dataset.features.interval_s,
        "instrument": dataset.instrument,
        "synthetic": dataset.synthetic,
        # A part's last outcomes reach up to the bar before the next part.
        "last_trained_bar": iso(stamps[splits.validation.start - 1]),
        "last_tuned_bar": iso(stamps[splits.test.start - 1]),
    }
