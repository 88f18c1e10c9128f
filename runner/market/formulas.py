"""The built-in features, written once: for arrays, and for an export's graph in their place.

So they use only operators, slices and the NumPy functions that `kinds/portable/graph.py` lists.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, TypeAlias

import numpy as np

Series: TypeAlias = Any  # an array or a graph's value, with one number for each bar

WINDOW = 256  # a power of two, for `Recent.means`
HISTORY = WINDOW - 2  # values before a row's own. The oldest bar of a window only starts a return
FLOOR = 0.05  # of the usual volatility: keeps ratios finite where prices stand still
CLOCK_CYCLES = (1, 48)  # in a day: its own rhythm, and the half hours at which news comes
CLOCK = tuple(f"{wave}_{cycles}" for wave in ("sin", "cos") for cycles in CLOCK_CYCLES)
# Each set's signed features, which a mirrored market turns upside down, and then its others.
_TRENDS = ("return", "trend_4", "trend_16", "trend_64", "close_in_range")
BASIC = (
    _TRENDS,
    ("range", "range_3", "volatility_40", "volatility_256", "tick", "volume", "volume_8"),
)
FULL = (
    (*_TRENDS, "bounce"),
    (
        *("range", "range_3", "volatility_10", "volatility_80", "tick", "volume", "volume_8"),
        *("size_5", "size_20", "size_80", "size_256", "rhythm", "rhythm_3", "rhythm_10"),
        *("autocorrelation", "body", "still", "gap", "pause"),
    ),
)
# About a return's standard deviation, over a bar's mean size and over its mean move.
_SIZE_TO_VOLATILITY, _MOVE_TO_VOLATILITY = 0.45, 1.3
_JUMP_TO_VOLATILITY = 1.2 / _SIZE_TO_VOLATILITY  # the same, over a size from `Rhythm.jumps`
# What a forecast's unit takes from the features before any training. These held across ten futures,
# and a few weeks of one market's bars are too few to learn them.
_TILT = {"range_3": 0.05, "size_20": 0.035, "body": 0.04, "gap": 0.09, "tick": 0.07}


@dataclass(frozen=True)
class Recent:
    """Bars in a row. The results are for all but the first `HISTORY` of them."""

    returns: Series
    high: Series
    low: Series
    close: Series
    volume: Series
    clock: Series  # time of day at the exchange, from 0 to 1
    gap: Series  # since the bar before, in bar lengths
    # From the tables of `Rhythm`, which the basic set has not.
    usual: Series = None
    coming: Series = None
    jump: Series = None

    def means(self, *pairs: tuple[Series, float]) -> list[Series]:
        """For each series and half-life, the weighted means of its last `WINDOW - 1` values."""
        found = []
        for series, life in pairs:
            keep, total, length = 0.5 ** (1 / life), series, 1
            # Two sums of n values, and the newest value, make a sum of 2n + 1: 1, 3, 7 and on.
            while length < WINDOW - 1:
                total = total[length:] + total[:-length] * keep**length
                total = series[2 * length :] + total[:-1] * keep
                length = 2 * length + 1
            found.append(total / np.sum(keep ** np.arange(length)))
        return found


def basic(bars: Recent, tick: float, floor: float) -> tuple[Series, list[Series]]:
    """A forecast's unit, and the features of `BASIC` and `CLOCK` before they are scaled."""
    squares, spans = bars.returns * bars.returns, np.abs(np.log(bars.high / bars.low))
    means = bars.means(
        *((squares, life) for life in (10, 40, np.inf)),
        *((bars.returns, life) for life in (4, 16, 64)),
        *((spans, 3), (bars.volume, 40), (bars.volume, 8)),
    )
    unit, slower, slowest = (np.sqrt(mean + floor**2) for mean in means[:3])
    returns, high, low, close = (
        s[HISTORY:] for s in (bars.returns, bars.high, bars.low, bars.close)
    )
    return unit, [
        returns / unit,
        *(trend / slower for trend in means[3:6]),
        np.log(close * close / (high * low)) / unit,
        *(np.log(span / unit + 0.25) for span in (spans[HISTORY:], means[6])),
        *(np.log(each / unit) for each in (slower, slowest, np.divide(tick, close))),
        *(_against(traded, means[7]) for traded in (bars.volume[HISTORY:], means[8])),
        *_waves(bars.clock[HISTORY:]),
    ]


def full(bars: Recent, tick: float) -> tuple[Series, list[Series]]:
    """A forecast's unit, and the features of `FULL` and `CLOCK`.

    Nothing here is fitted to a market, so a value means the same in all. The constants bring each
    feature to about 0 ± 1 on one-minute futures.
    """
    returns, spans = bars.returns, np.abs(np.log(bars.high / bars.low))
    moves, squares = np.abs(returns), returns * returns
    above_middle = np.log(bars.close * bars.close / (bars.high * bars.low))
    sizes = (spans + moves) / bars.usual * _SIZE_TO_VOLATILITY
    pairs = np.concatenate([squares[:1], returns[1:] * returns[:-1]])
    means = bars.means(
        *((returns, life) for life in (4, 16, 64)),
        *((sizes, life) for life in (5, 20, 80, np.inf)),
        *((squares, life) for life in (10, 40, np.inf)),
        *((moves / bars.usual * _MOVE_TO_VOLATILITY, 80), (pairs, np.inf)),
        *((above_middle * 0.5 + returns * 2.4, 2), (spans, 3), (spans, 40), (moves, 40)),
        *((bars.volume, 40), (bars.volume, 8), (bars.usual, 3), (bars.usual, 10)),
        *((np.sign(moves), 40), (np.minimum(bars.gap, 10.0), 20)),
    )
    trends, by_size, (fast, slow, variance, steady, paired) = means[:3], means[3:7], means[7:12]
    from_middle, span_3, span_40, move_40, volume, volume_8, *usual, moving, gap = means[12:]
    coming, ticks = bars.coming[HISTORY:], np.divide(tick, bars.close[HISTORY:])
    floor = (np.sqrt(variance) + ticks) * FLOOR
    fast, slow = (np.sqrt(mean) + floor for mean in (fast, slow))
    # Volatility with the rhythm divided out, times the rhythm of the coming bars.
    expected, steady = [(size + floor) * coming for size in by_size], (steady + floor) * coming
    logs = [np.log(each) for each in expected]
    # Ranges measure a change in volatility best, and closes its level.
    unit = np.exp((logs[0] + logs[1] + logs[3]) / 3) * np.sqrt(steady / expected[2])
    ticks = ticks / unit
    paired = paired - pairs[:-HISTORY] / (WINDOW - 1)  # the oldest pair begins before the window
    jump = bars.jump[HISTORY:] * by_size[3] * _JUMP_TO_VOLATILITY / unit
    widened = np.sqrt(jump * jump + 1)
    signed = [
        returns[HISTORY:] / unit,
        *(t / slow * (2.9 * life) ** 0.5 for t, life in zip(trends, (4, 16, 64), strict=True)),
        above_middle[HISTORY:] / unit,
        from_middle / unit * np.minimum(ticks, 2.0),
    ]
    others = [
        np.log(spans[HISTORY:] / unit + 0.25) * 2 - 0.8,
        np.log(span_3 / unit + 0.25) * 4 - 2,
        np.log(fast / unit) * 4,
        np.log(steady / unit) * 5,
        np.log(ticks + 0.1) * 1.5 + 1,
        _against(bars.volume[HISTORY:], volume) * 1.5,
        _against(volume_8, volume) * 3,
        *(np.log(each / unit) * 5 for each in expected),
        np.log(coming) * 3,
        *(np.log(coming / before) * 6 for before in usual),
        paired / (variance + floor * floor) * 8,
        np.log((move_40 + floor) / (span_40 + floor)) * 6 + 3,
        moving * -4 + 3,
        np.log(gap) * 4,
        np.log(widened) * 2,
    ]
    tilt = reduce(add, (others[FULL[1].index(name)] * weight for name, weight in _TILT.items()))
    return unit * widened * np.exp(tilt), [*signed, *others, *_waves(bars.clock[HISTORY:])]


def _against(volume: Series, usual: Series) -> Series:
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.log(np.where(usual > 0, volume / usual, 1.0) + 0.1)


def _waves(clock: Series) -> list[Series]:
    angles = [clock * (2 * np.pi * cycles) for cycles in CLOCK_CYCLES]
    return [wave(angle) for wave in (np.sin, np.cos) for angle in angles]
