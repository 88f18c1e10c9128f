"""What `market/features.py` does around the formulas, as a graph."""

from dataclasses import dataclass

import numpy as np

from runner.kinds.portable.graph import Graph, Value, join
from runner.market.bars import NO_VALUE
from runner.market.clock import DAY_S, SECOND
from runner.market.features import LIMIT, FeatureSet, Scaler
from runner.market.formulas import CLOCK, HISTORY, WINDOW, Recent
from runner.result import ModelFacts

_FIRST = WINDOW - 1  # the first row with all its history


@dataclass(frozen=True)
class Rows:
    """For each bar from `WINDOW - 1` on, as in `Features`."""

    count: int
    values: Value
    unit: Value  # of a forecast
    clock: Value
    stamps: Value
    wall_s: Value  # seconds since 1970 on the exchange's clock


@dataclass(frozen=True, kw_only=True)
class _Recent(Recent):
    count: int

    def means(self, *pairs: tuple[Value, float]) -> list[Value]:
        """From running sums, in half the time. Over many bars, their weights would overflow."""
        series = join([each for each, _ in pairs], 0).reshape(len(pairs), -1)
        weights = 2.0 ** (np.arange(self.count) / np.array([[life] for _, life in pairs]))
        weighted = join([series.like(np.zeros((len(pairs), 1))), series * weights], 1)
        sums = series.graph.op("CumSum", weighted, series.graph.constant(1), dtype=series.dtype)
        totals = weights[:, : self.count - HISTORY] * weights[:, :_FIRST].sum(1, keepdims=True)
        means = (sums[:, _FIRST:] - sums[:, :-_FIRST]) / totals
        return [means[row] for row in range(len(pairs))]


def features(graph: Graph, count: int, facts: ModelFacts) -> Rows:
    """Declare the inputs for `count` bars, and make the features of the model with these facts."""
    scaler, feature_set = Scaler(**facts["scaler"]), FeatureSet.of(facts)
    stamps = graph.input("timestamp", np.int64, [count])
    offset = graph.input("utc_offset", np.int64, [count])
    ohlcv = graph.input("ohlcv", np.float64, [count, 5])
    new_contract = graph.input("new_contract", bool, [count])
    # The oldest bar only starts a return.
    wall_s = (stamps / SECOND + offset)[1:]
    clock = wall_s.modulo(DAY_S).to(np.float64) / DAY_S
    opened, high, low, close, volume = (ohlcv[1:, column] for column in range(5))
    before = opened.where(new_contract[1:], ohlcv[:-1, 3])
    # In tract, a price over itself is not always 1, and a still bar must have no return.
    returns = close.like(0).where(close.equals(before), (close / before).apply("Log"))
    gap = (stamps[1:] - stamps[:-1]).to(np.float64) / (facts["interval_s"] * SECOND)
    usual = (
        graph.constant(table, np.float64).take(wall_s.modulo(period) / slot)
        for table, period, slot in scaler.tables(facts["interval_s"])
    )
    recent = _Recent(returns, high, low, close, volume, clock, gap, *usual, count=count - 1)
    unit, columns = feature_set.unscaled(recent, facts["terms"]["tick_size"], scaler)
    built_in = len(columns)
    centre, spread = (np.array(each[:built_in])[:, None] for each in (scaler.centre, scaler.spread))
    unscaled = join(columns, 0).reshape(built_in, -1).to(np.float32)
    values = _clipped((unscaled - centre) / spread).apply("Transpose")
    if feature_set.own:
        given = graph.input("features", np.float64, [count, len(feature_set.own)])[_FIRST:]
        scaled = (given - scaler.centre[built_in:]) / scaler.spread[built_in:]
        known = _clipped(scaled.where(given.apply("Abs") < NO_VALUE, 0.0)).to(np.float32)
        values = join([values[:, : -len(CLOCK)], known, values[:, -len(CLOCK) :]], 1)
    unit, clock = unit.to(np.float32), clock[HISTORY:].to(np.float32)
    return Rows(count - _FIRST, values, unit, clock, stamps[_FIRST:], wall_s[HISTORY:])


def _clipped(value: Value) -> Value:
    return value.at_least(-LIMIT).at_most(LIMIT)
