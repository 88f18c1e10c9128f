"""The whole graph: features, the model itself, the rule and the position that they lead to."""

from collections.abc import Callable

import numpy as np
import onnx

from runner.kinds.portable.features import Rows, features
from runner.kinds.portable.graph import Graph, Value, stack
from runner.market.clock import DAY_S
from runner.market.positions import MEMORY
from runner.market.trading_hours import FIRST_DAY, closing_s, day_begins_s
from runner.models.base import ACTIONS
from runner.predict.native import NativePredictor

HELD = np.array([-1, 0, 1])
# A kind's own part of the graph, for the last `MEMORY` rows: a forecaster's corrections to the
# usual multiples of its unit, or the positions that an agent wants when short, flat and long.
Core = Callable[[Rows], Value]


def build_model(
    predictor: NativePredictor, metadata: dict[str, str], core: Core
) -> onnx.ModelProto:
    """Build the ONNX model that turns recent bars into a position."""
    graph, facts = Graph(), predictor.facts
    rows = features(graph, predictor.bars_needed, facts)
    quantiles = _quantiles(predictor, rows, core(rows)) if predictor.forecasts else None
    if predictor.stays_flat:
        choices = graph.constant(np.zeros((MEMORY, ACTIONS)))
    else:
        choices = _by_rule(predictor, quantiles) if quantiles else core(rows)
    if predictor.hours:
        choices = choices * _tradable(predictor, rows.wall_s[-MEMORY:]).new_axis(1)
    graph.output("position", _resolve(choices), [])
    if quantiles:
        graph.output("quantiles", quantiles[MEMORY - 1], [3])
    return graph.model(facts["model"], metadata)


def _quantiles(predictor: NativePredictor, rows: Rows, corrections: Value) -> Value:
    unit = rows.unit[-MEMORY:].new_axis(1)
    unit = unit.like(predictor.target.spread) if predictor.target else unit
    found = (corrections.to(np.float64) + predictor.facts["multiples"]) * unit.to(np.float64)
    one, two, three = (found.to(np.float32)[:, n] for n in range(3))
    low, high = one.at_most(two), one.at_least(two)
    return stack([low.at_most(three), high.at_most(three).at_least(low), high.at_least(three)], 1)


def _by_rule(predictor: NativePredictor, quantiles: Value) -> Value:
    """The position that `Rule` wants at each row when short, flat and long: (MEMORY, 3)."""
    rule = predictor.rule
    assert rule.enter is not None
    low, median, high = (quantiles.to(np.float64)[:, n : n + 1] for n in range(3))
    centre = predictor.target.centre if predictor.target else 0.0
    signal = ((median - centre) / (high - low)).where(high > low, 0.0)
    kept = (signal * HELD > rule.leave).to(np.float64) * HELD
    side = (signal > 0).to(np.float64) - (signal < 0).to(np.float64)
    return side.where(signal.apply("Abs") > rule.enter, kept).to(np.int64)


def _tradable(predictor: NativePredictor, wall_s: Value) -> Value:
    """1 where `TradingHours.tradable` holds, and else 0."""
    hours, interval_s, graph = predictor.hours, predictor.facts["interval_s"], wall_s.graph
    allowed = graph.constant(np.ones(MEMORY))
    for window in hours.windows(interval_s):
        allowed *= ((wall_s - window.opens).modulo(DAY_S) < window.latest + 1).to(np.int64)
    if (closes := hours.early_closes(predictor.facts["terms"]["exchange_zone"])) is not None:
        since = wall_s - day_begins_s(hours.session)
        days = (since / DAY_S - FIRST_DAY).at_least(0).at_most(len(closes) - 1)
        close = graph.constant(closes, np.int32).take(days).to(np.int64)
        allowed *= (since.modulo(DAY_S) + (closing_s(interval_s) - 1) < close).to(np.int64)
    return allowed


def _resolve(choices: Value) -> Value:
    """The position reached from flat, as in `resolve_positions`, by joining pairs of rows."""
    reached, count = (choices + 1).reshape(-1), MEMORY
    while count > 1:
        count //= 2
        first = np.arange(count).repeat(ACTIONS) * 2 * ACTIONS  # where each pair begins
        middle = reached.take(reached.graph.constant(first + np.tile(HELD + 1, count)))
        reached = reached.take(middle + (first + ACTIONS))
    return (reached[1] - 1).to(np.int32)
