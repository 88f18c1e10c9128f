"""Which inputs mattered to a forecaster: how its validation loss rises when one is shuffled."""

from dataclasses import replace

import numpy as np

from runner.market.dataset import Dataset
from runner.market.features import Features
from runner.market.formulas import CLOCK
from runner.market.profit import pinball
from runner.predict.native import NativePredictor

_STRETCH = 64  # rows that stay together, so that a model cannot average a shuffled input out
_MOST_STRETCHES, _FEWEST_STRETCHES = 64, 8
_MOST_WORK = 1e9  # weights times rows times inputs, beyond which fewer stretches are scored


def input_effects(model: NativePredictor, dataset: Dataset) -> dict[str, float]:
    """Each input's rise, as a share of the loss. The clock's waves count as one input."""
    part, names = dataset.splits.validation, dataset.feature_set.names[: -len(CLOCK)]
    work = sum(each.numel() for each in model.weights.values()) * _STRETCH * len(names)
    count = int(np.clip(_MOST_WORK / work, _FEWEST_STRETCHES, _MOST_STRETCHES))
    random = np.random.default_rng(0)
    starts = random.permutation(part[: 1 - _STRETCH : _STRETCH])[:count, None]
    scored = np.unique(starts + np.arange(_STRETCH))
    rows = np.unique(starts + np.arange(1 - model.lookback, _STRETCH))  # with their look-back
    elsewhere = random.integers(part.start, part.stop - _STRETCH, len(rows) // _STRETCH + 1)
    others = (elsewhere[:, None] + np.arange(_STRETCH)).ravel()[: len(rows)]
    features, donor = dataset.features.at(rows), dataset.features.at(others)
    forecast = range(model.lookback - 1, len(rows))
    places = np.searchsorted(rows[forecast.start :], scored)

    def loss(shuffled: slice, clock: Features = features) -> float:
        values = features.values.copy()
        values[:, shuffled] = donor.values[:, shuffled]
        quantiles = model.forecast(replace(features, values=values, clock=clock.clock), forecast)
        return float(pinball(quantiles[places], dataset.targets[scored, -1]).mean())

    usual = loss(slice(0))
    losses = {name: loss(slice(n, n + 1)) for n, name in enumerate(names)}
    losses["time of day"] = loss(slice(len(names), None), clock=donor)
    return {name: (each - usual) / (usual or 1.0) for name, each in losses.items()}
