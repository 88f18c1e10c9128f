"""`market/features.py` as a graph. Each export is checked against that file's results."""

from dataclasses import dataclass

import numpy as np

from runner.kinds.portable.graph import Graph, Value, join, stack
from runner.market.bars import NO_VALUE
from runner.market.clock import DAY_S
from runner.market.features import CLOCK, CLOCK_CYCLES, LIMIT, NAMES, WINDOW, Scaler
from runner.result import ModelFacts

_FIRST = WINDOW - 1  # the first row with all its history


@dataclass(frozen=True)
class Rows:
    """For each bar from `WINDOW - 1` on, as in `Features`."""

    count: int
    values: Value
    volatility: Value
    clock: Value
    stamps: Value
    wall_s: Value  # seconds since 1970 on the exchange's clock


def features(graph: Graph, count: int, facts: ModelFacts) -> Rows:
    """Declare the inputs for `count` bars, and make the features of the model with these facts."""
    scaler, tick = Scaler(**facts["scaler"]), facts["terms"]["tick_size"]
    own = len(facts["features"].get("own", ()))
    stamps = graph.input("timestamp", np.int64, [count])[_FIRST:]
    offset = graph.input("utc_offset", np.int64, [count])[_FIRST:]
    ohlcv = graph.input("ohlcv", np.float64, [count, 5])
    new_contract = graph.input("new_contract", bool, [count])
    wall_s = stamps / 10**9 + offset
    clock = wall_s.modulo(DAY_S).to(np.float64) / DAY_S

    volatility, columns = _columns(ohlcv, new_contract, scaler.floor, tick)
    angles = clock.new_axis(1) * (2 * np.pi * np.array(CLOCK_CYCLES))
    unscaled = join([stack(columns, 1), waves(angles)], 1).to(np.float32)
    values = _clipped((unscaled - scaler.centre[: len(NAMES)]) / scaler.spread[: len(NAMES)])
    if own:
        given = graph.input("features", np.float64, [count, own])[_FIRST:]
        scaled = (given - scaler.centre[len(NAMES) :]) / scaler.spread[len(NAMES) :]
        known = _clipped(scaled.where(given.apply("Abs") < NO_VALUE, 0.0)).to(np.float32)
        values = join([values[:, : -len(CLOCK)], known, values[:, -len(CLOCK) :]], 1)
    volatility, clock = volatility.to(np.float32), clock.to(np.float32)
    return Rows(count - _FIRST, values, volatility, clock, stamps, wall_s)


def waves(angles: Value) -> Value:
    """Sines and then cosines. Older runtimes have no cosine in double precision."""
    return join([angles, angles + np.pi / 2], -1).apply("Sin")


def _columns(
    ohlcv: Value, new_contract: Value, floor: float, tick: float
) -> tuple[Value, list[Value]]:
    # The oldest bar only starts a return.
    opened, high, low, close, volume = (ohlcv[1:, column] for column in range(5))
    returns = _log(close / opened.where(new_contract[1:], ohlcv[:-1, 3]))
    squares, span = returns * returns, _log(high / low).apply("Abs")
    means = _recent(
        *((squares, life) for life in (10, 40, np.inf)),
        *((returns, life) for life in (4, 16, 64)),
        *((span, 3), (volume, 40), (volume, 8)),
    )
    volatility, slower, slowest = ((mean + floor**2).apply("Sqrt") for mean in means[:3])
    returns, span, high, low, close, volume = (
        series[_FIRST - 1 :] for series in (returns, span, high, low, close, volume)
    )
    usual = means[7]
    return volatility, [
        returns / volatility,
        *(trend / slower for trend in means[3:6]),
        _log(close * close / (high * low)) / volatility,
        *(_log(each / volatility + 0.25) for each in (span, means[6])),
        *(_log(each / volatility) for each in (slower, slowest, close.like(tick) / close)),
        *(_log((each / usual).where(usual > 0, 1.0) + 0.1) for each in (volume, means[8])),
    ]


def _recent(*pairs: tuple[Value, float]) -> list[Value]:
    """For each series and half-life, the weighted means of its last `WINDOW - 1` values."""
    series = stack([each for each, _ in pairs], 0)
    keep = 0.5 ** (1 / np.array([[life] for _, life in pairs]))
    total, length = series, 1
    while length < WINDOW - 1:
        total = total[:, length:] + total[:, :-length] * keep**length
        total = series[:, 2 * length :] + total[:, :-1] * keep
        length = 2 * length + 1
    total = total / np.sum(keep ** np.arange(length), axis=1, keepdims=True)
    return [total[row] for row in range(len(pairs))]


def _log(value: Value) -> Value:
    return value.apply("Log")


def _clipped(value: Value) -> Value:
    return value.at_least(-LIMIT).at_most(LIMIT)
