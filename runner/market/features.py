"""What a model sees of each bar: causal, free of scale, and made from `WINDOW` recent bars."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from runner.errors import InputError
from runner.market import formulas, rhythm
from runner.market.bars import PRICES, Bars, Floats, Mask, iso
from runner.market.clock import DAY_S, SECOND, to_wall
from runner.market.formulas import BASIC, CLOCK, FLOOR, FULL, HISTORY, Recent, Series
from runner.market.positions import MEMORY
from runner.market.spec import DatasetSpec
from runner.market.splits import WARM_UP
from runner.market.trading_hours import TradingHours
from runner.result import ModelFacts
from runner.wording import quoted

VERSION = 2  # of the full set; the basic one is 1. A bundle's weights fit only its own version
LIMIT = 5.0  # standard deviations
_ARRAYS = ("values", "volatility", "clock", "stamps", "unit", "tradable")  # of `Features`
_BLOCK = 2**13  # bars at once, to stay in the processor's cache
_OUTLYING = 0.001  # the share of an own column at each end, that does not count for its scale


@dataclass(frozen=True)
class Scaler:
    """Fitted on the training part."""

    floor: float  # the least volatility
    centre: tuple[float, ...]
    spread: tuple[float, ...]  # both for the built-in features, and then for the own ones
    rhythm: dict[str, Any] | None = None  # the fields of the full set's `Rhythm`
    price: float | None = None  # the median close, with the full set
    tick: float | None = None  # the same: the step between the first bars' prices

    def tables(self, interval_s: float) -> list[tuple[Floats, int, int]]:
        return rhythm.Rhythm(**self.rhythm).tables(interval_s) if self.rhythm else []

    def usual_price(self, tick_size: float) -> float:
        """The basic set knows the usual volatility, and the tick as a share of price times that."""
        tick = self.centre[len(BASIC[0]) + BASIC[1].index("tick")]
        return self.price or float(tick_size / (self.floor / FLOOR) / np.exp(tick))


@dataclass(frozen=True)
class Features:
    """One row for each bar. The first `WINDOW - 1` rows lack history, and are not to be used."""

    values: NDArray[np.float32]  # (bars, features)
    volatility: NDArray[np.float32]  # of one bar's log return: EWMA with a half-life of 10
    clock: NDArray[np.float32]  # time of day at the exchange, from 0 to 1
    stamps: NDArray[np.int64]
    interval_s: float
    unit: NDArray[np.float32]  # of a forecast: the expected volatility, or an own target's spread
    tradable: Mask  # the rows that may choose a position other than flat

    def under(self, hours: TradingHours, zone: str) -> "Features":
        return replace(self, tradable=hours.tradable(self.stamps, self.interval_s, zone))

    def at(self, rows: slice | NDArray[np.int64]) -> "Features":
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAYS})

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
    is_full: bool = True

    @classmethod
    def asked_by(cls, spec: DatasetSpec) -> "FeatureSet":
        return cls(spec.features, spec.feature_set == "full")

    @classmethod
    def of(cls, facts: ModelFacts) -> "FeatureSet":
        return cls(tuple(facts["features"].get("own", ())), facts["features"]["version"] > 1)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def version(self) -> int:
        return VERSION if self.is_full else 1

    @property
    def signed(self) -> int:
        """How many of the first features a mirrored market turns upside down."""
        return len((FULL if self.is_full else BASIC)[0])

    @property
    def names(self) -> tuple[str, ...]:
        signed, others = FULL if self.is_full else BASIC
        own = (f"{n} (own)" if n in (*signed, *others, *CLOCK) else n for n in self.own)
        return (*signed, *others, *own, *CLOCK)

    def unscaled(self, bars: Recent, tick: float, scaler: Scaler) -> tuple[Series, list[Series]]:
        """A forecast's unit and the built-in features, as arrays or in a graph."""
        if self.is_full:
            return formulas.full(bars, scaler.tick or tick)
        return formulas.basic(bars, tick, scaler.floor)

    def fit(self, bars: Bars, rows: range, horizon: int) -> tuple[Features, Scaler]:
        """The features of all bars, with a scaler fitted on no bar after `rows`."""
        require_movement(bars, rows)
        returns, count = log_returns(bars), len(self) - len(self.own)
        floor = FLOOR * float(np.sqrt(np.mean(returns[rows.start : rows.stop] ** 2)))
        scaler, learnt = Scaler(floor, (), ()), None
        if self.is_full:
            spans = np.abs(np.log(bars.column("high") / bars.column("low")))
            # Frozen so early that no prediction for a later row reads a bar with another table.
            end = max(rows.stop - WARM_UP - MEMORY, 1)
            past = (np.abs(returns[:end]), spans[:end], _wall_s(bars)[:end])
            learnt, tables = rhythm.learn(*past, bars.interval_s, horizon)
            price = float(np.median(bars.column("close")[rows.start : rows.stop]))
            scaler = replace(scaler, rhythm=vars(tables), price=price, tick=_first_tick(bars))
        features = self._built_in(bars, returns, scaler, learnt)
        scales = [(0.0, 1.0)] * count  # the clock and the full set have fixed ones
        if not self.is_full:
            for n, column in enumerate(features.values[rows.start : rows.stop, : -len(CLOCK)].T):
                scales[n] = _basic_scale(column.copy(), is_signed=n < self.signed)
        scales += [centre_and_spread(bars, name, rows) for name in self.own]
        centre, spread = zip(*scales, strict=True)
        scaler = replace(scaler, centre=centre, spread=spread)
        return self._scaled(features, bars, scaler), scaler

    def make(self, bars: Bars, scaler: Scaler) -> Features:
        """The features of new bars, under the scaler of a trained model."""
        return self._scaled(self._built_in(bars, log_returns(bars), scaler, None), bars, scaler)

    def _built_in(
        self, bars: Bars, returns: Floats, scaler: Scaler, learnt: Floats | None
    ) -> Features:
        """`learnt` is the rhythm of the first bars. The others take the scaler's."""
        stamps, wall_s = bars.stamps(), _wall_s(bars)
        clock, tables = wall_s % DAY_S / DAY_S, scaler.tables(bars.interval_s)
        usual = np.array([table[wall_s % period // slot] for table, period, slot in tables])
        if learnt is not None:
            usual[:, : learnt.shape[1]] = learnt
        gap = np.diff(stamps, prepend=stamps[0] - 1) / (bars.interval_s * SECOND)
        traded = map(bars.column, ("high", "low", "close", "volume"))
        series = (returns, *traded, clock, gap, *usual)
        values = np.empty((len(bars), len(self) - len(self.own)), np.float32)
        volatility, unit = (np.empty(len(bars), np.float32) for _ in range(2))
        for start in range(0, len(bars), _BLOCK):
            rows = slice(start, min(start + _BLOCK, len(bars)))
            reach = np.arange(start - HISTORY, rows.stop).clip(0)  # the first bar stands in
            recent = Recent(*(each[reach] for each in series))
            unit[rows], columns = self.unscaled(recent, bars.terms.tick_size, scaler)
            values[rows] = np.stack(columns, dtype=np.float32).T
            volatility[rows] = np.sqrt(recent.means((recent.returns**2, 10))[0] + scaler.floor**2)
        times, always = clock.astype(np.float32), np.ones(len(bars), bool)
        return Features(values, volatility, times, stamps, bars.interval_s, unit, always)

    def _scaled(self, features: Features, bars: Bars, scaler: Scaler) -> Features:
        values, count = features.values, features.values.shape[1]
        values -= np.array(scaler.centre[:count], np.float32)
        values /= np.array(scaler.spread[:count], np.float32)
        values.clip(-LIMIT, LIMIT, out=values)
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


def has_movement(bars: Bars, rows: range) -> bool:
    return bool(log_returns(bars)[rows.start : rows.stop].any())


def require_movement(bars: Bars, rows: range) -> None:
    """Refuse bars whose close is the same at all of `rows`."""
    if not has_movement(bars, rows):
        raise InputError(
            f"The price never moves from {iso(bars.stamps()[rows[0]])} to "
            f"{iso(bars.stamps()[rows[-1]])}, so there is nothing to learn. Export a period in "
            "which the contract traded, or check dataset.columns."
        )


def _basic_scale(column: NDArray[np.float32], is_signed: bool) -> tuple[float, float]:
    """Signed features keep their zero, so that a mirrored market is their negative."""
    centre = 0.0 if is_signed else float(column.mean(dtype=np.float64))
    deviation = float(np.sqrt(np.mean((column.astype(np.float64) - centre) ** 2)))
    return centre, 1.0 if deviation < 1e-6 else deviation


def _first_tick(bars: Bars) -> float | None:
    """The terms' tick may be inferred from all bars, and would let later ones change a feature."""
    prices = np.unique([bars.column(name)[:WARM_UP] for name in PRICES])
    steps = np.diff(prices)
    steps = steps[steps > 1e-9 * prices[0]]  # less is an error of rounding
    return float(np.quantile(steps, 0.25, method="lower")) if len(steps) else None


def _wall_s(bars: Bars) -> NDArray[np.int64]:
    """Seconds since 1970 on the exchange's clock."""
    return to_wall(bars.stamps(), ZoneInfo(bars.terms.exchange_zone)) // SECOND


def require_filled(name: str, column: Floats, what: str) -> None:
    if (empty := int(np.isnan(column).sum())) > len(column) / 2:
        raise InputError(
            f"The column {quoted(name)} is mostly empty: it has no value in {empty:,} of the "
            f"{len(column):,} {what}.\nFill it, leave it out, or choose a period that has it with "
            "dataset.start."
        )
