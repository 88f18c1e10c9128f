"""A model's measures: its positions' profit under `positions.py`, and the pinball loss."""

import numpy as np
from numpy.typing import ArrayLike

from runner.market.bars import Floats
from runner.market.dataset import QUANTILES, Dataset
from runner.market.positions import sides

_YEAR_NS = 365.25 * 86_400e9


def net_profit(dataset: Dataset, rows: range, positions: ArrayLike) -> Floats:
    """Dollars after costs for each of `rows`, from one position each. Starts and ends flat."""
    costs = dataset.terms.side_usd * sides_traded(dataset, rows, positions)
    return gross_profit(dataset, rows, positions) - costs


def merit(dataset: Dataset, rows: range, positions: ArrayLike) -> float:
    """Score positions by the dataset's metric: net profit, or the annualised Sharpe ratio."""
    net = net_profit(dataset, rows, positions)
    if dataset.metric != "sharpe":
        return float(net.sum())
    return float(net.mean() / net.std() * bars_a_year(dataset) ** 0.5) if net.std() else 0.0


def bars_a_year(dataset: Dataset) -> float:
    stamps = dataset.features.stamps
    return len(stamps) * _YEAR_NS / float(stamps[-1] - stamps[0])


def gross_profit(dataset: Dataset, rows: range, positions: ArrayLike) -> Floats:
    """Dollars before costs for each of `rows`."""
    return held(dataset, rows, positions) * dataset.moves_usd[rows.start : rows.stop]


def sides_traded(dataset: Dataset, rows: range, positions: ArrayLike) -> Floats:
    """Contracts bought and sold at each of `rows`, rolls and the final exit included."""
    position = held(dataset, rows, positions)
    before = np.append(0.0, position[:-1])
    last = np.arange(len(rows)) == len(rows) - 1
    return sides(before, position, dataset.reopens[rows.start : rows.stop], last)


def held(dataset: Dataset, rows: range, positions: ArrayLike) -> Floats:
    """Set the positions to flat outside the trading hours, for programs and baselines too."""
    position = np.asarray(positions, np.float64)
    if position.shape != (len(rows),):
        raise ValueError(f"{len(rows)} rows need as many positions, not {position.shape}")
    return position * dataset.features.tradable[rows.start : rows.stop]


def pinball(forecasts: ArrayLike, outcomes: ArrayLike) -> Floats:
    """Each row's pinball loss, as the mean over the quantiles: (rows, 3) and (rows) to (rows).

    It is 0 where the outcome is not known.
    """
    happened = np.asarray(outcomes, np.float64)[:, None]
    miss = np.where(np.isnan(happened), 0, happened - np.asarray(forecasts, np.float64))
    return np.asarray((miss * (np.array(QUANTILES) - (miss < 0))).mean(axis=1))
