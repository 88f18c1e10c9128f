"""What a model sees of each bar: causal, free of scale, and made from `WINDOW` recent bars."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.market.bars import PRICES, Bars, Floats, Mask, iso
from runner.market.clock import DAY_S, to_wall
from runner.market.trading_hours import TradingHours
from runner.wording import quoted

VERSION = 1  # raise it when a feature changes: a bundle's weights fit only its own version
WINDOW = 256  # a power of two, for `_recent`
CLOCK_CYCLES = (1, 48)  # in a day: its own rhythm, and the half hours at which news comes
SIGNED = ("return", "trend_4", "trend_16", "trend_64", "close_in_range")
_UNSIGNED = ("range", "range_3", "volatility_40", "volatility_256", "tick", "volume", "volume_8")
CLOCK = tuple(f"{wave}_{cycles}" for wave in ("sin", "cos") for cycles in CLOCK_CYCLES)
NAMES = SIGNED + _UNSIGNED + CLOCK  # of the built-in features
_ARRAYS = ("values", "volatility", "clock", "stamps", "unit", "tradable")  # of `Features`
_BLOCK = 2**15
LIMIT = 5.0  # standard deviations
_OUTLYING = 0.001  # the share of an own column at each end, that does not count for its scale
FLOOR = 0.05  # of the usual volatility: keeps ratios finite where prices stand still


@dataclass(frozen=True)
class Scaler:
    """Fitted on the training part."""

    floor: float  # the least volatility
    centre: tuple[float, ...]
    spread: tuple[float, ...]  # both for the built-in features, and then for the own ones

    def usual_price(self, tick_size: float) -> float:
        """It knows the usual volatility, and the usual tick as a share of price times that."""
        return float(tick_size / (self.floor / FLOOR) / np.exp(self.centre[NAMES.index("tick")]))


@dataclass(frozen=True)
class Features:
    """One row for each bar. The first `WINDOW - 1` rows lack history, and are not to be used."""

    values: NDArray[np.float32]  # (bars, features)
    volatility: NDArray[np.float32]  # of one bar's log return: EWMA with a half-life of 10
    clock: NDArray[np.float32]  # time of day at the exchange, from 0 to 1
    stamps: NDArray[np.int64]
    interval_s: float
    unit: NDArray[np.float32]  # of a forecast: the volatility, or the spread of an own target
    tradable: Mask  # the rows that may choose a position other than flat

    def under(self, hours: TradingHours, zone: str) -> "Features":
        return replace(self, tradable=hours.tradable(self.stamps, self.interval_s, zone))

    def first(self, count: int) -> "Features":
        return replace(self, **{name: getattr(self, name)[:count] for name in _ARRAYS})

    @staticmethod
    def joined(parts: Sequence["Features"]) -> "Features":
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(p, name) for p in parts]) for name in _ARRAYS
        }
        return replace(parts[0], **arrays)


@dataclass(frozen=True)
class FeatureSet:
    """The built-in features and the user's own columns. The clock comes last, as models expect."""

    own: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(NAMES) + len(self.own)

    @property
    def names(self) -> tuple[str, ...]:
        own = (f"{name} (own)" if name in NAMES else name for name in self.own)
        return (*SIGNED, *_UNSIGNED, *own, *CLOCK)

    def fit(self, bars: Bars, rows: range) -> tuple[Features, Scaler]:
        """The features of all bars, with a scaler fitted on `rows` alone."""
        returns, fitted = log_returns(bars), slice(rows.start, rows.stop)
        floor = FLOOR * float(np.sqrt(np.mean(returns[fitted] ** 2)))
        require_movement(bars, rows)
        features = _unscaled(bars, returns, floor)
        centre, spread = [], []
        for name, column in zip(NAMES, features.values[fitted].T, strict=True):
            # Signed features keep their zero, so that a mirrored market is their negative.
            middle = float(column.mean(dtype=np.float64)) if name in _UNSIGNED else 0.0
            deviation = float(np.sqrt(np.mean((column.astype(np.float64) - middle) ** 2)))
            centre.append(middle)
            spread.append(1.0 if name in CLOCK or deviation < 1e-6 else deviation)
        for middle, deviation in (centre_and_spread(bars, name, rows) for name in self.own):
            centre.append(middle)
            spread.append(deviation)
        scaler = Scaler(floor, tuple(centre), tuple(spread))
        return self._scaled(features, bars, scaler), scaler

    def make(self, bars: Bars, scaler: Scaler) -> Features:
        """The features of new bars, under the scaler of a trained model."""
        return self._scaled(_unscaled(bars, log_returns(bars), scaler.floor), bars, scaler)

    def _scaled(self, features: Features, bars: Bars, scaler: Scaler) -> Features:
        count = len(NAMES)
        centre, spread = np.array([scaler.centre[:count], scaler.spread[:count]], np.float32)
        values = np.empty(features.values.shape, np.float32)
        for start in range(0, len(values), _BLOCK // 8):
            rows = slice(start, start + _BLOCK // 8)
            values[rows] = np.clip((features.values[rows] - centre) / spread, -LIMIT, LIMIT)
        if self.own:  # in double precision, since their values may be large and differ little
            own = np.column_stack([bars.column(name) for name in self.own])
            own = np.nan_to_num((own - scaler.centre[count:]) / scaler.spread[count:])
            own = own.clip(-LIMIT, LIMIT).astype(np.float32)
            values = np.hstack([values[:, : -len(CLOCK)], own, values[:, -len(CLOCK) :]])
        return replace(features, values=values)


BUILT_IN = FeatureSet()


def centre_and_spread(bars: Bars, name: str, rows: range) -> tuple[float, float]:
    """The mean and standard deviation of an own column at `rows`, with outliers clipped."""
    column = bars.column(name)[rows.start : rows.stop]
    require_filled(name, column, "bars of the training part")
    known = column[~np.isnan(column)]
    low, high = np.quantile(known, [_OUTLYING, 1 - _OUTLYING])
    known = known.clip(low, high) if low < high else known
    if known.min() == known.max():
        raise InputError(
            f"The column {quoted(name)} is {known[0]:g} all through the training part, so there "
            "is nothing to learn. Leave it out."
        )
    return float(known.mean()), float(known.std())


def log_returns(bars: Bars) -> Floats:
    """Close to close. A contract's first bar counts from its own open."""
    for name in PRICES:
        prices = bars.column(name)
        if not (valid := np.isfinite(prices) & (prices > 0)).all():
            row = int(valid.argmin())
            raise InputError(
                f"The {name} at {iso(bars.stamps()[row])} is {prices[row]:g}, and returns need "
                "prices above 0. Use an outright contract's prices as traded: spreads and "
                "back-adjusted series can fall below 0."
            )
    close = bars.column("close")
    before = np.where(bars.starts_contract(), bars.column("open"), np.roll(close, 1))
    return np.asarray(np.log(close / before))


def require_movement(bars: Bars, rows: range) -> None:
    """Refuse bars whose close is the same at all of `rows`."""
    if not log_returns(bars)[rows.start : rows.stop].any():
        raise InputError(
            f"The price never moves from {iso(bars.stamps()[rows[0]])} to "
            f"{iso(bars.stamps()[rows[-1]])}, so there is nothing to learn. Export a period in "
            "which the contract traded, or check dataset.columns."
        )


def _unscaled(bars: Bars, returns: Floats, floor: float) -> Features:
    stamps = bars.stamps()
    clock = _time_of_day(stamps, bars.terms.exchange_zone)
    series = [returns, clock, *map(bars.column, ("high", "low", "close", "volume"))]
    # The volatility, then the features: each in one piece, since they are fitted one at a time.
    found = np.empty((1 + len(NAMES), len(bars)), np.float32)
    for start in range(0, len(bars), _BLOCK):  # in blocks that fit the processor's cache
        first, end = max(0, start - WINDOW), start + _BLOCK
        block = [each[first:end] for each in series]
        for row, column in zip(found, _columns(block, bars.terms.tick_size, floor), strict=True):
            row[start:end] = column[start - first :]
    volatility, times = found[0].copy(), clock.astype(np.float32)
    always = np.ones(len(bars), bool)
    return Features(found[1:].T, volatility, times, stamps, bars.interval_s, volatility, always)


def _columns(block: list[Floats], tick: float, floor: float) -> Iterator[Floats]:
    """The volatility, and then each feature in the order of `NAMES`."""
    returns, clock, high, low, close, volume = block
    volatility = np.sqrt(_recent(returns**2, 10) + floor**2)
    yield volatility
    slower = np.sqrt(_recent(returns**2, 40) + floor**2)
    yield returns / volatility
    for half_life in (4, 16, 64):
        yield _recent(returns, half_life) / slower
    yield np.log(close**2 / (high * low)) / volatility
    span = np.abs(np.log(high / low))
    yield np.log(span / volatility + 0.25)
    yield np.log(_recent(span, 3) / volatility + 0.25)
    yield np.log(slower / volatility)
    yield np.log(np.sqrt(_recent(returns**2, np.inf) + floor**2) / volatility)
    yield np.log(tick / close / volatility)
    usual = _recent(volume, 40)
    for traded in (volume, _recent(volume, 8)):
        yield np.log(np.divide(traded, usual, out=np.ones(len(usual)), where=usual > 0) + 0.1)
    for wave in (np.sin, np.cos):
        for cycles in CLOCK_CYCLES:
            yield wave(2 * np.pi * cycles * clock)


def _recent(series: Floats, half_life: float) -> Floats:
    """A weighted mean of the last values. The oldest bar of a window only starts a return.

    Never apply it to its own result: that would reach back two windows.
    """
    keep, length = 0.5 ** (1 / half_life), 1
    total, spare = series.copy(), np.empty_like(series)
    # Two sums of n values, and the newest value, make a sum of 2n + 1: 1, 3, 7 and on to 255.
    while length < WINDOW - 1:
        total[length:] += np.multiply(total[:-length], keep**length, out=spare[:-length])
        np.add(series[1:], np.multiply(total[:-1], keep, out=spare[1:]), out=total[1:])
        length = 2 * length + 1
    total /= np.sum(keep ** np.arange(length))
    return total


def _time_of_day(stamps: NDArray[np.int64], zone: str) -> Floats:
    return np.asarray(to_wall(stamps, ZoneInfo(zone)) // 10**9 % DAY_S / DAY_S)


def require_filled(name: str, column: Floats, what: str) -> None:
    if (empty := int(np.isnan(column).sum())) > len(column) / 2:
        raise InputError(
            f"The column {quoted(name)} is mostly empty: it has no value in {empty:,} of the "
            f"{len(column):,} {what}.\nFill it, leave it out, or choose a period that has it with "
            "dataset.start."
        )
