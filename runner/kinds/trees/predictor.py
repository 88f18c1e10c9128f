"""Trained trees. Predicting needs no LightGBM."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from runner.kinds.trees.forest import Forest, quantiles_from
from runner.market.dataset import Dataset
from runner.market.features import Features
from runner.predict.facts import describe
from runner.predict.native import NativePredictor, Weights
from runner.space import Point
from runner.train.spec import ModelSpec


class TreePredictor(NativePredictor):
    kind = "trees"
    exact_share = 0.999  # next to a threshold, the last bit of a feature can choose another leaf

    @classmethod
    def assemble(
        cls, model: ModelSpec, params: Point, members: Sequence[Weights], dataset: Dataset
    ) -> Self:
        forest = Forest.joined([Forest.of(each) for each in members]).scaled(1 / len(members))
        facts = describe(model.name, params, dataset, len(members))
        return cls(facts | {"trees": len(forest)}, forest.tensors())

    @property
    def forest(self) -> Forest:
        return Forest.of(self.weights)

    def forecast(self, features: Features, rows: range) -> NDArray[np.float32]:
        wanted = slice(rows.start, rows.stop)
        corrections = self.forest.corrections(features.values[wanted])
        return quantiles_from(corrections, self.facts["multiples"], features.unit[wanted])
