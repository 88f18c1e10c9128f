"""Simple strategies and forecasts that a model has to beat. All are fitted on the training part."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runner.data.features import NAMES, SIGNED, Floats
from runner.data.market import QUANTILES, Prepared

_MOMENTUM_BARS = 30
_MOST_FITTED_ROWS = 100_000  # a dozen coefficients gain nothing from more
_ROUNDS = 50


def pinball(forecasts: ArrayLike, outcomes: ArrayLike) -> Floats:
    """Each row's pinball loss, as the mean over the quantiles: (rows, 3) and (rows) to (rows)."""
    miss = np.asarray(outcomes, np.float64)[:, None] - np.asarray(forecasts, np.float64)
    return np.asarray((miss * (np.array(QUANTILES) - (miss < 0))).mean(axis=1))


def flat(prepared: Prepared, rows: range) -> NDArray[np.int8]:
    """Never trades."""
    return np.zeros(len(rows), np.int8)


def buy_and_hold(prepared: Prepared, rows: range) -> NDArray[np.int8]:
    """Always one contract long."""
    return np.ones(len(rows), np.int8)


def momentum(prepared: Prepared, rows: range) -> NDArray[np.int8]:
    """Long after a rise over the last 30 bars, short after a fall, and flat after neither."""
    returns = prepared.returns[rows.start - _MOMENTUM_BARS + 1 : rows.stop]
    change = np.convolve(returns, np.ones(_MOMENTUM_BARS), "valid")
    return np.sign(change.round(12)).astype(np.int8)  # returns that cancel leave rounding error


def unconditional(prepared: Prepared, rows: range) -> Floats:
    """The training part's quantiles, the same at every row: (rows, 3)."""
    quantiles = np.quantile(prepared.outcomes(prepared.splits.train), QUANTILES)
    return np.tile(quantiles, (len(rows), 1))


def ewma(prepared: Prepared, rows: range) -> Floats:
    """The best fixed multiples of EWMA volatility with a half-life of 10 bars: (rows, 3)."""
    volatility = prepared.features.volatility[rows.start : rows.stop, None]
    return np.asarray(volatility * np.array(prepared.multiples[-1]))


def linear(prepared: Prepared, rows: range) -> Floats:
    """Quantile regression on ranges, volatilities, volume and time of day: (rows, 3)."""
    train = prepared.splits.train
    every = -(-len(train) // _MOST_FITTED_ROWS)
    design, outcomes = _design(prepared, train[::every]), prepared.outcomes(train)[::every]
    fitted = np.stack([quantile_regression(design, outcomes, q) for q in QUANTILES], axis=1)
    return np.sort(_design(prepared, rows) @ fitted, axis=1)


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


def _design(prepared: Prepared, rows: range) -> Floats:
    part = slice(rows.start, rows.stop, rows.step)
    unsigned = prepared.features.values[part][:, [name not in SIGNED for name in NAMES]]
    columns = np.column_stack([np.ones(len(rows)), unsigned])
    return np.asarray(columns * prepared.features.volatility[part, None], np.float64)


POSITIONS = {"flat": flat, "buy_and_hold": buy_and_hold, "momentum": momentum}
FORECASTS = {"unconditional": unconditional, "ewma": ewma, "linear": linear}
