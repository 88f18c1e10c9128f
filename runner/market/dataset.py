"""Bars made ready for learning: features, what followed them, and the splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from runner.market.bars import Bars, Floats, Mask, Terms
from runner.market.features import (
    BUILT_IN,
    Features,
    FeatureSet,
    Scaler,
    centre_and_spread,
    has_movement,
    log_returns,
    require_filled,
)
from runner.market.positions import fills
from runner.market.spec import DatasetSpec
from runner.market.splits import WARM_UP, Splits, purge, split, split_bars
from runner.market.trading_hours import ALWAYS, TradingHours
from runner.space import Metric

QUANTILES = (0.1, 0.5, 0.9)
_MOST_LEADS = 5
EPOCH_BARS = 2**18  # at most, with the full set: about nine months of minutes
_SCORED_BARS, _SCORED_BLOCK = 2**16, 2**9


@dataclass(frozen=True)
class Target:
    """An own column that is forecast in place of the return, with its scale in training."""

    name: str
    centre: float
    spread: float

    def applied_to(self, features: Features) -> Features:
        return replace(features, unit=np.full_like(features.unit, self.spread))


@dataclass(frozen=True)
class Pool:
    """A dataset's own rows to the end of training, and then those of each pooled market.

    Each market's targets and unit are scaled to the dataset's own, so that all weigh alike.
    """

    features: Features
    targets: NDArray[np.float32]
    rows: NDArray[np.int64]  # the pooled rows to train on: their windows lie in one market


@dataclass(frozen=True)
class Dataset:
    """One row for each bar. Nothing writes to these arrays, so processes can share them."""

    features: Features
    returns: Floats  # the bar's own log return
    targets: NDArray[np.float32]  # (bars, leads): log returns ahead; the last is the horizon's
    moves_usd: Floats  # what one long contract, chosen at this row, gains before costs
    reopens: Mask  # what was held is closed before this row's fill, for a roll
    splits: Splits
    horizon: int
    scaler: Scaler
    multiples: tuple[tuple[float, ...], ...]  # (leads, 3): the targets' quantiles, in their unit
    terms: Terms
    instrument: str | None
    synthetic: bool
    feature_set: FeatureSet = BUILT_IN
    target: Target | None = None  # if set, `targets` has its values, with NaN where it has none
    metric: Metric = "loss"  # what validation measures
    hours: TradingHours = ALWAYS
    pool: Pool | None = None

    @property
    def can_mirror(self) -> bool:
        """Whether training may mirror the market. We cannot know how own columns would change."""
        return not self.feature_set.own and self.target is None

    @property
    def epoch_bars(self) -> int:
        """One pass over the training part, or a sample of a long one."""
        count = len(self.splits.train)
        return min(count, EPOCH_BARS) if self.feature_set.is_full else count

    def scored(self) -> Mask:
        """The validation rows whose loss scores an epoch: of a long part, evenly spaced blocks."""
        count = len(self.splits.validation)
        every = -(-count // _SCORED_BARS) if self.feature_set.is_full else 1
        return np.asarray(np.arange(count) // _SCORED_BLOCK % every == 0)

    def under(self, hours: TradingHours, zone: str | None = None) -> "Dataset":
        """Apply trading hours to the dataset. They are in `zone`, or else in its exchange's."""
        features = self.features.under(hours, zone or self.terms.exchange_zone)
        return replace(self, features=features, hours=hours)

    def __len__(self) -> int:
        return len(self.returns)

    def outcomes(self, rows: range) -> Floats:
        """What the forecasts at `rows` are scored against."""
        return self.targets[rows.start : rows.stop, -1].astype(np.float64)


def leads_of(horizon: int) -> tuple[int, ...]:
    """Up to five distances in bars, evenly spaced and ending at the horizon."""
    count = min(horizon, _MOST_LEADS)
    return tuple(-(-horizon * n // count) for n in range(1, count + 1))


def dataset_for(
    bars: Bars, spec: DatasetSpec, metric: Metric = "loss", hours: TradingHours = ALWAYS
) -> Dataset:
    """The dataset that a config asks for."""
    splits, feature_set = split_bars(bars, spec), FeatureSet.asked_by(spec)
    dataset = make_dataset(bars, spec.horizon, feature_set, spec.target, splits)
    return replace(dataset.under(hours), metric=metric)


def make_dataset(
    bars: Bars,
    horizon: int,
    feature_set: FeatureSet = BUILT_IN,
    target_name: str | None = None,
    splits: Splits | None = None,
) -> Dataset:
    """Split the bars, fit the features on the training part, and add the targets."""
    splits = splits or split(len(bars), horizon)
    features, scaler = feature_set.fit(bars, splits.train, horizon)
    returns, target = log_returns(bars), None
    targets = _returns_ahead(returns, horizon)
    if target_name is not None:
        target = Target(target_name, *centre_and_spread(bars, target_name, splits.train))
        for part in ("validation", "test"):
            rows = getattr(splits, part)
            require_filled(target_name, bars.column(target_name)[rows], f"bars of the {part} part")
        features, targets[:] = target.applied_to(features), bars.column(target_name)[:, None]
    train = slice(splits.train.start, splits.train.stop)
    multiples = tuple(best_multiples(each, features.unit[train]) for each in targets[train].T)
    arrays = (features, returns, targets, *fills(bars))
    market = (bars.terms, bars.instrument, bars.synthetic)
    dataset = Dataset(*arrays, splits, horizon, scaler, multiples, *market, feature_set, target)
    return replace(dataset, pool=_pool(dataset, bars.pool))


def _returns_ahead(returns: Floats, horizon: int) -> NDArray[np.float32]:
    level, leads = np.cumsum(returns), leads_of(horizon)
    targets = np.zeros((len(returns), len(leads)), np.float32)
    for index, lead in enumerate(leads):
        targets[:-lead, index] = level[lead:] - level[:-lead]
    return targets


def usable(market: Bars, last_stamp: int, horizon: int) -> Bars:
    """A pooled market's bars up to the training part's last; none if they give nothing to learn."""
    bars = market.until(last_stamp)
    rows = _pooled_rows(bars, horizon)
    return bars if rows and has_movement(bars, rows) else replace(bars, table=bars.table[:0])


def _pooled_rows(bars: Bars, horizon: int) -> range:
    return range(WARM_UP, len(bars) - purge(horizon))


def _pool(dataset: Dataset, markets: Sequence[Bars]) -> Pool | None:
    train, own = dataset.splits.train, dataset.features
    usual = own.unit[train.start : train.stop].mean()
    parts, targets, rows = [own.at(slice(train.stop))], [dataset.targets[: train.stop]], []
    for market in markets:
        if bars := usable(market, own.stamps[train.stop - 1], dataset.horizon):
            learnt = _pooled_rows(bars, dataset.horizon)
            features, _ = dataset.feature_set.fit(bars, learnt, dataset.horizon)
            ahead = _returns_ahead(log_returns(bars), dataset.horizon)
            scale = usual / features.unit[learnt].mean()
            rows.append(np.arange(learnt.start, learnt.stop) + sum(map(len, targets)))
            parts.append(replace(features, unit=features.unit * scale))
            targets.append(ahead * scale)
    if not rows:
        return None
    return Pool(Features.joined(parts), np.concatenate(targets), np.concatenate(rows))


def best_multiples(target: NDArray[np.float32], unit: NDArray[np.float32]) -> tuple[float, ...]:
    """The multiples of `unit` that forecast `target` with the least pinball loss."""
    known = ~np.isnan(target)
    ratios, weights = (target / unit)[known], unit[known].astype(np.float64)
    return tuple(np.quantile(ratios, QUANTILES, weights=weights, method="inverted_cdf").tolist())
