"""A finished model: bars in, positions and forecasts out, on a CPU."""

import copy
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner import credentials
from runner.errors import InputError
from runner.ingest.frames import Frame, is_frame, read_bars
from runner.market.bars import SCHEMA, Bars, from_iso, iso
from runner.market.dataset import Dataset, Target
from runner.market.features import VERSION, WINDOW, Features, FeatureSet, Scaler
from runner.market.positions import MEMORY, with_memory
from runner.market.profit import net_profit, pinball
from runner.market.trading_hours import TradingHours
from runner.models.base import Forecaster, Network
from runner.models.registry import find
from runner.predict.ensemble import combine, combine_weights
from runner.predict.history import History
from runner.predict.probe import answers, same_answers
from runner.predict.quantise import dequantise, quantise
from runner.predict.recent import accept
from runner.result import ModelFacts
from runner.space import Point
from runner.store.bundle import FOLDER, WEIGHTS, read_bundle
from runner.store.checkpoints import pack, unpack
from runner.store.files import Store, to_json
from runner.store.promotions import find_bundle
from runner.train.device import private_randomness
from runner.train.forecasts import Windows, forecast
from runner.train.registry import build, check_model, inputs_of
from runner.train.rule import Rule, choose_rule
from runner.train.spec import ModelSpec
from runner.train.trading import act

_FORMAT = 2  # adds trading hours and ensembles. A model with neither is still written as format 1.
_FACTS = "model.json"
_CPU = torch.device("cpu")
_BARS_AT_ONCE = 4096


def load(path: str | os.PathLike[str], *, store: str | os.PathLike[str] = "runs") -> "Predictor":
    """Verify a bundle and load it on the CPU.

    `path` is its folder or bucket URI, or else a promoted name or a run's id in `store`.
    """
    credentials.load()
    folder = find_bundle(os.fspath(path), Store.at(store))
    return from_files(read_bundle(folder), folder, Store.at(store))


def from_files(
    files: Mapping[str, bytes], folder: Store, store: Store | None = None
) -> "Predictor":
    """The model in the files of the bundle at `folder`. Its run may be in `store`."""
    if WEIGHTS not in files and "provenance.json" in files:
        raise InputError(
            f"{folder.root} holds a program's own files, in {FOLDER}/, and only that program can "
            "use them. Predicting, promoting, refitting and exporting are for networks."
        )
    if _FACTS not in files or WEIGHTS not in files:
        raise InputError(f"{folder.root} holds no model. Give a folder such as runs/<id>/bundle.")
    facts: ModelFacts = json.loads(files[_FACTS])
    if facts["format"] > _FORMAT or facts["features"]["version"] != VERSION:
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
    predictor.history = History.of(files, [folder.parent.parent, *filter(None, [store])])
    return predictor


class Predictor:
    """Get one from `runner.load`."""

    def __init__(self, facts: ModelFacts, weights: Mapping[str, Tensor]) -> None:
        self.facts, self._weights = facts, dict(weights)
        self.history = History()
        self.feature_set = FeatureSet(tuple(facts["features"].get("own", ())))
        self.target = Target(**facts["target"]) if "target" in facts else None
        self.inputs = inputs_of(facts["horizon"], self.feature_set)
        self.network = _restore(facts, weights, self.feature_set)

    @classmethod
    def fit(
        cls,
        model: ModelSpec,
        params: Point,
        weights: Mapping[str, Tensor],
        dataset: Dataset,
        members: Sequence[Mapping[str, Tensor]] = (),
    ) -> "Predictor":
        """Finish a trained model. Only the training and validation parts play a role.

        `members` are the weights of further seeds, which makes it an ensemble.
        """
        check_model(model)
        weights = combine_weights([weights, *members])
        plain = cls(_describe(model, params, dataset, 1 + len(members)), weights)
        rows = dataset.splits.validation
        if not isinstance(plain.network, Forecaster):
            positions = act(plain.network, dataset.features, rows)
            if net_profit(dataset, rows, positions).sum() <= 0:
                plain.facts["rule"] = asdict(Rule())
            return plain
        kept = plain
        quantiles = plain._forecast(dataset.features, with_memory(rows))
        if plain.network.int8:
            kept = cls(plain.facts | {"int8": {}}, quantise(weights))
            before, quantiles = quantiles, kept._forecast(dataset.features, with_memory(rows))
            outcomes = dataset.outcomes(rows)
            kept.facts["int8"] = {
                "bytes_before": sum(tensor.nbytes for tensor in weights.values()),
                "bytes_after": sum(tensor.nbytes for tensor in kept._weights.values()),
                "pinball_before": float(pinball(before[MEMORY - 1 :], outcomes).mean()),
                "pinball_after": float(pinball(quantiles[MEMORY - 1 :], outcomes).mean()),
            }
        kept.facts["rule"] = asdict(choose_rule(dataset, quantiles)[0])
        return kept

    @property
    def settings(self) -> Point:
        """Those of the winning trial."""
        return dict(self.facts["params"])

    @property
    def features(self) -> tuple[str, ...]:
        """The names of all that it sees of a bar."""
        return self.feature_set.names

    @property
    def own_features(self) -> tuple[str, ...]:
        """The columns that bars must have besides their prices and volume."""
        return self.feature_set.own

    @property
    def hours(self) -> TradingHours:
        """When it may hold a position."""
        return TradingHours(**self.facts.get("trading", {}))

    def under(self, hours: TradingHours) -> Self:
        """The same model, keeping other hours."""
        other = copy.copy(self)
        other.facts = self.facts | {"trading": asdict(hours)}
        return other

    def learnt_rows(self, bars: Bars) -> range:
        """The rows of `bars` that lie in the period which it was trained or tuned on.

        An earlier release did not record where that period begins, so there it has no beginning.
        """
        if bars.synthetic != self.facts["synthetic"]:
            return range(0)
        first = self.facts.get("first_trained_bar")
        start = int(np.searchsorted(bars.stamps(), from_iso(first))) if first else 0
        return range(start, bars.row_after(self.facts["last_tuned_bar"]))

    @property
    def run_id(self) -> str | None:
        return self.history.run_id

    @property
    def verdict(self) -> str | None:
        """`edge` or `no_edge`. A refit has none."""
        return self.history.verdict

    @property
    def verdict_text(self) -> str:
        return self.history.verdict_text

    def __repr__(self) -> str:
        subject = f"{self.facts['model']} on {self.facts['instrument'] or 'bars'}"
        return f"<{subject}, run {self.run_id}, verdict {self.verdict}>"

    @property
    def bars_needed(self) -> int:
        """A row's prediction depends on this many bars, its own being the last, and on no other."""
        lookback = self.network.lookback if isinstance(self.network, Forecaster) else 1
        return WINDOW + lookback + MEMORY - 2

    def predict(self, table: Frame) -> pa.Table:
        """A row for each bar but the first `bars_needed - 1`.

        `position` is -1, 0 or 1, to be filled at the next bar's open. Forecasters add `q10`, `q50`
        and `q90`: quantiles of the log return over their horizon, or of `dataset.target`.

        A frame of pandas or polars is first read as the model's own bars were.
        """
        facts, bars = self.facts, self.bars_from(table)
        features = self.feature_set.make(bars, Scaler(**facts["scaler"]))
        features = self.target.applied_to(features) if self.target else features
        features = features.under(self.hours, bars.terms.exchange_zone)
        rows = range(self.bars_needed - 1, len(bars))
        columns = {"timestamp": pa.array(features.stamps[rows.start :], SCHEMA[0].type)}
        if not isinstance(self.network, Forecaster):
            flat = np.zeros(len(rows), np.int8)
            positions = flat if facts["rule"] else act(self.network, features, rows)
            return pa.table(columns | {"position": positions})
        quantiles = self._forecast(features, with_memory(rows))
        centre = self.target.centre if self.target else 0.0
        tradable = features.tradable[with_memory(rows).start :]
        columns["position"] = Rule(**facts["rule"] or {}).positions(quantiles, centre, tradable)
        low, median, high = quantiles[MEMORY - 1 :].T.astype(np.float64)
        return pa.table(columns | {"q10": low, "q50": median, "q90": high})

    def bars_from(self, table: Frame) -> Bars:
        """The bars that `predict` takes a table for."""
        if is_frame(table) and not isinstance(table, pa.Table):
            table = read_bars(table, **self.history.reading, features=self.own_features)
        return accept(table, self.facts, self.own_features, fewest=self.bars_needed)

    @property
    def stays_flat(self) -> bool:
        """Whether it never trades, because nothing beat that on validation."""
        return self.facts["rule"] == asdict(Rule())

    def answers(self) -> list[float]:
        """The network's outputs for some fixed inputs, which tell whether its code has changed."""
        return answers(self.network, self.inputs)

    def to_files(self) -> dict[str, bytes]:
        """The files of a bundle that `load` needs."""
        facts = {**self.facts, "bars_needed": self.bars_needed, "answers": self.answers()}
        return {WEIGHTS: pack(self._weights), _FACTS: to_json(facts)}

    def _forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        network = self.network
        assert isinstance(network, Forecaster)
        windows = Windows(features, self.facts["horizon"], network.lookback, _CPU)
        batch = _BARS_AT_ONCE // network.lookback
        return forecast(network, windows, self.facts["multiples"], rows, batch)


def predict_rows(predictor: Predictor, bars: Bars, rows: range) -> pa.Table:
    """Through `predict` itself, so that what is judged is what the user gets."""
    first = rows.start - predictor.bars_needed + 1
    return predictor.predict(bars.to_table().slice(first, rows.stop - first))


def quantiles_of(predictions: pa.Table) -> NDArray[np.float64]:
    """A forecaster's predictions as (rows, 3)."""
    return np.column_stack([predictions[name] for name in ("q10", "q50", "q90")])


def _restore(facts: ModelFacts, weights: Mapping[str, Tensor], features: FeatureSet) -> Network:
    key, params = facts["model"], facts["params"]
    with private_randomness(_CPU):
        design = (ModelSpec(key, params), params, facts["horizon"], features)
        members = [build(*design) for _ in range(facts.get("members", 1))]
    network = combine(members, params, inputs_of(facts["horizon"], features))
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


def _describe(model: ModelSpec, params: Point, dataset: Dataset, members: int) -> ModelFacts:
    stamps, splits = dataset.features.stamps, dataset.splits
    facts: ModelFacts = {
        "format": _FORMAT if dataset.hours or members > 1 else 1,
        "model": model.name,
        "params": dict(params),
        "features": {
            "version": VERSION,
            "names": dataset.feature_set.names,
            "own": dataset.feature_set.own,
            "window": WINDOW,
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
        "first_trained_bar": iso(stamps[0]),
        # A part's last outcomes reach up to the bar before the next part.
        "last_trained_bar": iso(stamps[splits.validation.start - 1]),
        "last_tuned_bar": iso(stamps[splits.test.start - 1]),
    }
    if dataset.target:
        facts["target"] = asdict(dataset.target)
    if dataset.hours:
        facts["trading"] = asdict(dataset.hours)
    if members > 1:
        facts["members"] = members
    return facts
