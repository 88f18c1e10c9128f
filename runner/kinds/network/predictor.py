"""A trained network, on a CPU, with the files that hold it in a bundle."""

import logging
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from runner.errors import InputError
from runner.kinds.network.ensemble import combine, combine_weights, members_of
from runner.kinds.network.probe import answers, same_answers
from runner.kinds.network.quantise import dequantise, quantise
from runner.market.dataset import Dataset
from runner.market.features import Features
from runner.market.profit import pinball
from runner.models.base import Forecaster, Network
from runner.models.registry import BUILT_IN, find
from runner.predict.facts import describe
from runner.predict.native import NativePredictor, Weights
from runner.result import ModelFacts
from runner.space import Point
from runner.store.files import Store
from runner.train.device import private_randomness
from runner.train.forecasts import Windows, forecast
from runner.train.registry import build, check_model, inputs_of
from runner.train.rule import Candidates
from runner.train.spec import ModelSpec
from runner.train.trading import act

_CPU = torch.device("cpu")
_BARS_AT_ONCE, _WEIGHED_ROWS = 4096, 8192
log = logging.getLogger(__name__)


class NetworkPredictor(NativePredictor):
    kind = "network"

    def __init__(self, facts: ModelFacts, weights: Weights) -> None:
        super().__init__(facts, weights)
        self.inputs = inputs_of(facts["horizon"], self.feature_set)
        self.network = self._build()
        self.forecasts = isinstance(self.network, Forecaster)
        if isinstance(self.network, Forecaster):
            self.lookback = self.network.lookback

    @classmethod
    def restore(cls, facts: ModelFacts, weights: Weights, folder: Store) -> Self:
        if find(key := facts["model"]) is None:
            raise InputError(
                f"{folder.root} holds a model of your own, {key}, and a bundle never holds code. "
                f"Add --config-dir with the folder that has model/{key}.py. In Python, import that "
                "file before you load the bundle."
            )
        model, then = cls(facts, weights), facts.get("answers")
        if then and not same_answers(answers(model.network, model.inputs), then):
            raise InputError(
                f"{key}.py has changed since it trained {folder.root}: the same weights now give "
                f"other outputs.\nUse the version of {key}.py that trained them, or train again."
            )
        if not then and key not in BUILT_IN:
            log.warning(
                f"{folder.root} cannot show whether {key}.py has changed since it was trained."
            )
        return model

    @classmethod
    def assemble(
        cls, model: ModelSpec, params: Point, members: Sequence[Weights], dataset: Dataset
    ) -> Self:
        check_model(model)
        kept = cls(describe(model.name, params, dataset, len(members)), combine_weights(members))
        if isinstance(kept.network, Forecaster) and kept.network.int8:
            whole, kept = kept, cls(kept.facts | {"int8": {}}, quantise(kept.weights))
            rows, record = dataset.splits.validation, dict[str, float]()
            for when, each in (("before", whole), ("after", kept)):
                losses = pinball(each.forecast(dataset.features, rows), dataset.outcomes(rows))
                record[f"bytes_{when}"] = sum(tensor.nbytes for tensor in each.weights.values())
                record[f"pinball_{when}"] = float(losses.mean())
            kept.facts["int8"] = record
        kept.facts["answers"] = answers(kept.network, kept.inputs)
        return kept

    def forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        assert isinstance(self.network, Forecaster)
        windows = Windows(features, self.facts["horizon"], self.lookback, _CPU)
        batch = _BARS_AT_ONCE // self.lookback
        return forecast(self.network, windows, self.facts["multiples"], rows, batch)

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

    def _candidates(self, dataset: Dataset) -> Candidates:
        if isinstance(self.network, Forecaster):
            return super()._candidates(dataset)
        return {None: act(self.network, dataset.features, dataset.splits.validation)}

    def _columns(self, features: Features, rows: range) -> dict[str, NDArray[Any]]:
        if isinstance(self.network, Forecaster):
            return super()._columns(features, rows)
        flat = np.zeros(len(rows), np.int8)
        return {"position": flat if self.facts["rule"] else act(self.network, features, rows)}

    def _build(self) -> Network:
        facts, key, params = self.facts, self.facts["model"], self.settings
        with private_randomness(_CPU):
            design = (ModelSpec(key, params), params, facts["horizon"], self.feature_set)
            members = [build(*design) for _ in range(facts.get("members", 1))]
        network, weights = combine(members, params, self.inputs), self.weights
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
