"""A trained network, on a CPU, with the files that hold it in a bundle."""

import logging
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from runner.errors import InputError
from runner.ingest.frames import Frame
from runner.kinds.network.ensemble import combine, combine_weights, members_of
from runner.kinds.network.probe import answers, same_answers
from runner.kinds.network.quantise import dequantise, quantise
from runner.market.bars import SCHEMA
from runner.market.dataset import Dataset
from runner.market.features import Features, FeatureSet, Scaler
from runner.market.formulas import WINDOW
from runner.market.positions import MEMORY, with_memory
from runner.market.profit import pinball
from runner.models.base import Forecaster, Network
from runner.models.registry import BUILT_IN, find
from runner.predict.facts import FACTS, describe, read_facts
from runner.predict.history import History
from runner.predict.predictor import Predictor
from runner.result import ModelFacts
from runner.space import Point
from runner.store.bundle import WEIGHTS
from runner.store.checkpoints import pack, unpack
from runner.store.files import Store, to_json
from runner.train.device import private_randomness
from runner.train.forecasts import Windows, forecast
from runner.train.registry import build, check_model, inputs_of
from runner.train.rule import Rule, candidate_rules, choose_rule
from runner.train.spec import ModelSpec
from runner.train.trading import act

_CPU = torch.device("cpu")
_BARS_AT_ONCE, _WEIGHED_ROWS = 4096, 8192
log = logging.getLogger(__name__)


def from_files(files: Mapping[str, bytes], folder: Store, store: Store) -> "NetworkPredictor":
    """The model in the files of the bundle at `folder`. Its run may be in `store`."""
    if FACTS not in files or WEIGHTS not in files:
        raise InputError(f"{folder.root} holds no model. Give a folder such as runs/<id>/bundle.")
    facts = read_facts(files, folder)
    if find(key := facts["model"]) is None:
        raise InputError(
            f"{folder.root} holds a model of your own, {key}, and a bundle never holds code. "
            f"Add --config-dir with the folder that has model/{key}.py. In Python, import that "
            "file before you load the bundle."
        )
    predictor = NetworkPredictor(facts, unpack(files[WEIGHTS]))
    if "answers" in facts and not same_answers(predictor.answers(), facts["answers"]):
        raise InputError(
            f"{key}.py has changed since it trained {folder.root}: the same weights now give other "
            f"outputs.\nUse the version of {key}.py that trained them, or train again."
        )
    if "answers" not in facts and key not in BUILT_IN:
        log.warning(f"{folder.root} cannot show whether {key}.py has changed since it was trained.")
    predictor.history = History.of(files, [folder.parent.parent, store])
    return predictor


class NetworkPredictor(Predictor):
    kind = "network"

    def __init__(self, facts: ModelFacts, weights: Mapping[str, Tensor]) -> None:
        super().__init__(facts)
        self._weights = dict(weights)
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
        rivals: int = 1,
        require_evidence: bool = True,
    ) -> Self:
        """Finish a trained model. Only the training and validation parts play a role.

        `members` are the weights of further seeds, which makes it an ensemble. `choose_rule`
        explains the last two arguments.
        """
        check_model(model)
        weights = combine_weights([weights, *members])
        kept = cls(describe(model.name, params, dataset, 1 + len(members)), weights)
        rows = dataset.splits.validation
        if isinstance(kept.network, Forecaster):
            quantiles = kept._forecast(dataset.features, with_memory(rows))
            if kept.network.int8:
                kept = cls(kept.facts | {"int8": {}}, quantise(weights))
                before, quantiles = quantiles, kept._forecast(dataset.features, with_memory(rows))
                outcomes = dataset.outcomes(rows)
                kept.facts["int8"] = {
                    "bytes_before": sum(tensor.nbytes for tensor in weights.values()),
                    "bytes_after": sum(tensor.nbytes for tensor in kept._weights.values()),
                    "pinball_before": float(pinball(before[MEMORY - 1 :], outcomes).mean()),
                    "pinball_after": float(pinball(quantiles[MEMORY - 1 :], outcomes).mean()),
                }
            candidates = candidate_rules(dataset, quantiles)
        else:
            candidates = {None: act(kept.network, dataset.features, rows)}
        chosen = choose_rule(dataset, candidates, rivals, require_evidence)
        kept.facts["rule"], kept.facts["significance"] = chosen
        return kept

    def unrestrained(self) -> Self | None:
        """The model with its best rule, if that made a profit but lacked the evidence to trade."""
        best = self.facts.get("significance")
        if not (self.stays_flat and best and best["net_usd"] > 0):
            return None
        return type(self)(self.facts | {"rule": best["rule"]}, self._weights)

    @property
    def bars_needed(self) -> int:
        lookback = self.network.lookback if isinstance(self.network, Forecaster) else 1
        return WINDOW + lookback + MEMORY - 2

    def predict(self, table: Frame) -> pa.Table:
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

    def variable_weights(self, dataset: Dataset, rows: range) -> dict[str, float] | None:
        """The mean weight of each feature, for a network that selects variables as TFT does."""
        methods = [getattr(each, "variable_weights", None) for each in members_of(self.network)]
        if not (weighers := list(filter(None, methods))):
            return None
        every = -(-len(rows) // _WEIGHED_ROWS)
        values = dataset.features.values[rows.start : rows.stop : every]
        with torch.no_grad():
            given = torch.tensor(values, dtype=torch.float64)
            weights = torch.stack([weigh(given) for weigh in weighers]).mean(0)
        return dict(zip(dataset.feature_set.names, weights.tolist(), strict=True))

    def answers(self) -> list[float]:
        """The network's outputs for some fixed inputs, which tell whether its code has changed."""
        return answers(self.network, self.inputs)

    def to_files(self) -> dict[str, bytes]:
        """The files of a bundle that `load` needs."""
        facts = {**self.facts, "bars_needed": self.bars_needed, "answers": self.answers()}
        return {WEIGHTS: pack(self._weights), FACTS: to_json(facts)}

    def _forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        network = self.network
        assert isinstance(network, Forecaster)
        windows = Windows(features, self.facts["horizon"], network.lookback, _CPU)
        batch = _BARS_AT_ONCE // network.lookback
        return forecast(network, windows, self.facts["multiples"], rows, batch)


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
