"""Bars made ready for learning: features, what followed them, and the splits."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runner.data.bars import Bars, Terms
from runner.data.features import Features, Floats, Scaler, fit_features, log_returns
from runner.data.positions import fills
from runner.data.splits import Splits, split

QUANTILES = (0.1, 0.5, 0.9)
_MOST_LEADS = 5


@dataclass(frozen=True)
class Dataset:
    """One row for each bar. Nothing writes to these arrays, so processes can share them."""

    features: Features
    returns: Floats  # the bar's own log return
    targets: NDArray[np.float32]  # (bars, leads): log returns ahead; the last is the horizon's
    moves_usd: Floats  # what one long contract, chosen at this row, gains before costs
    reopens: NDArray[np.bool_]  # this row's order is filled in a new contract
    splits: Splits
    horizon: int
    scaler: Scaler
    multiples: tuple[tuple[float, ...], ...]  # (leads, 3): the targets' quantiles in volatilities
    terms: Terms
    instrument: str | None
    synthetic: bool

    def __len__(self) -> int:
        return len(self.returns)

    def outcomes(self, rows: range) -> Floats:
        """The log returns over the horizon, which forecasts at `rows` are scored against."""
        return self.targets[rows.start : rows.stop, -1].astype(np.float64)


def leads_of(horizon: int) -> tuple[int, ...]:
    """Up to five distances in bars, evenly spaced and ending at the horizon."""
    count = min(horizon, _MOST_LEADS)
    return tuple(-(-horizon * n // count) for n in range(1, count + 1))


def make_dataset(bars: Bars, horizon: int) -> Dataset:
    """Split the bars, fit the features on the training part, and add the targets."""
    splits = split(len(bars), horizon)
    features, scaler = fit_features(bars, splits.train)
    returns, leads = log_returns(bars), leads_of(horizon)
    level = np.cumsum(returns)
    targets = np.zeros((len(bars), len(leads)), np.float32)
    for index, lead in enumerate(leads):
        targets[:-lead, index] = level[lead:] - level[:-lead]
    train = slice(splits.train.start, splits.train.stop)
    multiples = tuple(_multiples(target, features.volatility[train]) for target in targets[train].T)
    rows = (features, returns, targets, *fills(bars))
    market = (bars.terms, bars.instrument, bars.synthetic)
    return Dataset(*rows, splits, horizon, scaler, multiples, *market)


def _multiples(target: NDArray[np.float32], volatility: NDArray[np.float32]) -> tuple[float, ...]:
    # Weighted by volatility, these quantiles are the multiples with the least pinball loss.
    ratios, weights = target / volatility, volatility.astype(np.float64)
    return tuple(np.quantile(ratios, QUANTILES, weights=weights, method="inverted_cdf").tolist())
