"""Simple strategies and forecasts that a model has to beat. All are fitted on the training part."""

import numpy as np
from numpy.typing import NDArray

from runner.market.bars import Floats
from runner.market.dataset import QUANTILES, Dataset, best_multiples

_MOMENTUM_BARS = 30
_MOST_FITTED_ROWS = 100_000  # a dozen coefficients gain nothing from more
_ROUNDS = 50
_MOST_TREE_ROWS, _MOST_TREES = 250_000, 200
_TREES = {
    "objective": "quantile",
    "num_leaves": 15,
    "min_data_in_leaf": 500,
    "learning_rate": 0.06,
    "feature_fraction": 0.7,
    "max_bin": 63,
    "early_stopping_round": 15,
    "num_threads": 1,  # with the next two, for the same trees on every machine
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


def flat(dataset: Dataset, rows: range) -> NDArray[np.int8]:
    """Never trades."""
    return np.zeros(len(rows), np.int8)


def buy_and_hold(dataset: Dataset, rows: range) -> NDArray[np.int8]:
    """Always one contract long."""
    return np.ones(len(rows), np.int8)


def momentum(dataset: Dataset, rows: range) -> NDArray[np.int8]:
    """Long after a rise over the last 30 bars, short after a fall, and flat after neither."""
    returns = dataset.returns[rows.start - _MOMENTUM_BARS + 1 : rows.stop]
    change = np.convolve(returns, np.ones(_MOMENTUM_BARS), "valid")
    return np.sign(change.round(12)).astype(np.int8)  # returns that cancel leave rounding error


def unconditional(dataset: Dataset, rows: range) -> Floats:
    """The training part's quantiles, the same at every row: (rows, 3)."""
    quantiles = np.nanquantile(dataset.outcomes(dataset.splits.train), QUANTILES)
    return np.tile(quantiles, (len(rows), 1))


def ewma(dataset: Dataset, rows: range) -> Floats:
    """The best fixed multiples of EWMA volatility with a half-life of 10 bars: (rows, 3)."""
    train, volatility = _known(dataset, dataset.splits.train), dataset.features.volatility
    multiples = best_multiples(dataset.targets[train, -1], volatility[train])
    return np.asarray(volatility[rows.start : rows.stop, None] * np.array(multiples))


def linear(dataset: Dataset, rows: range) -> Floats:
    """Quantile regression on ranges, volatilities, volume, time and own columns: (rows, 3)."""
    train = _known(dataset, dataset.splits.train, _MOST_FITTED_ROWS)
    design, outcomes = _design(dataset, train), dataset.targets[train, -1].astype(np.float64)
    fitted = np.stack([quantile_regression(design, outcomes, q) for q in QUANTILES], axis=1)
    return np.sort(_design(dataset, np.array(rows)) @ fitted, axis=1)


def trees(dataset: Dataset, rows: range) -> Floats:
    """LightGBM on the models' features, with early stopping on validation: (rows, 3)."""
    import torch  # noqa: F401 (it brings the OpenMP library that LightGBM's wheel lacks)

    # isort: split
    import lightgbm

    values, unit = dataset.features.values, dataset.features.unit

    def in_units(part: range) -> lightgbm.Dataset:
        some = _known(dataset, part, _MOST_TREE_ROWS)
        return lightgbm.Dataset(values[some], dataset.targets[some, -1] / unit[some])

    train, validation = map(in_units, (dataset.splits.train, dataset.splits.validation))
    wanted, columns = slice(rows.start, rows.stop), []
    for quantile in QUANTILES:
        booster = lightgbm.train(_TREES | {"alpha": quantile}, train, _MOST_TREES, [validation])
        columns.append(np.asarray(booster.predict(values[wanted], num_threads=1)))
    return np.sort(np.column_stack(columns) * unit[wanted, None], axis=1)


def quantile_regression(design: Floats, outcomes: Floats, quantile: float) -> Floats:
    """The coefficients with the least pinball loss, by iteratively reweighted least squares."""
    size = float(np.abs(outcomes).mean()) or 1.0
    tilt = (2 * quantile - 1) * design.sum(axis=0)
    distance = np.full(len(outcomes), size)
    for _ in range(_ROUNDS):
        weighted = design.T / distance
        # Least squares, not `solve`: without volume, or with daily bars, columns are constant.
        coefficients = np.linalg.lstsq(weighted @ design, weighted @ outcomes + tilt, 1e-10)[0]
        distance = np.abs(outcomes - design @ coefficients) + 1e-3 * size
    return np.asarray(coefficients, np.float64)


def _known(dataset: Dataset, part: range, most: int | None = None) -> NDArray[np.int64]:
    """Up to `most` evenly spaced rows of a part, less those without an outcome."""
    rows = np.arange(part.start, part.stop, -(-len(part) // (most or len(part))))
    return np.asarray(rows[~np.isnan(dataset.targets[rows, -1])])


def _design(dataset: Dataset, rows: NDArray[np.int64]) -> Floats:
    unsigned = dataset.features.values[rows, dataset.feature_set.signed :]
    columns = np.column_stack([np.ones(len(rows)), unsigned])
    return np.asarray(columns * dataset.features.unit[rows, None], np.float64)


POSITIONS = {"flat": flat, "buy_and_hold": buy_and_hold, "momentum": momentum}
FORECASTS = {"unconditional": unconditional, "ewma": ewma, "linear": linear, "trees": trees}
