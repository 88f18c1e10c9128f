"""The whole graph: features, the network, the rule and the position that they lead to."""

import numpy as np
import onnx
import torch

from runner.kinds.network.portable.networks import exportable, to_onnx
from runner.kinds.network.predictor import NetworkPredictor
from runner.kinds.portable.features import Rows, features, waves
from runner.kinds.portable.graph import Graph, Value, join, stack
from runner.market.clock import DAY_S
from runner.market.dataset import leads_of
from runner.market.formulas import CLOCK_CYCLES
from runner.market.positions import MEMORY
from runner.market.trading_hours import FIRST_DAY, closing_s, day_begins_s
from runner.models.base import ACTIONS, Forecaster
from runner.train.rule import Rule

_HELD = np.array([-1, 0, 1])


def build_model(
    predictor: NetworkPredictor, metadata: dict[str, str], share: bool
) -> onnx.ModelProto:
    """Build the ONNX model that turns recent bars into a position.

    With `share`, a window that serves several rows is computed once. That needs a network which
    can be exported for any number of windows.
    """
    graph, facts = Graph(), predictor.facts
    rows = features(graph, predictor.bars_needed, facts)
    if isinstance(predictor.network, Forecaster):
        quantiles = _quantiles(predictor, rows, share)
        choices = _by_rule(predictor, quantiles)
    else:
        choices = _by_policy(predictor, rows)
    if predictor.hours:
        choices = choices * _tradable(predictor, rows.wall_s[-MEMORY:]).new_axis(1)
    graph.output("position", _resolve(choices), [])
    if isinstance(predictor.network, Forecaster):
        graph.output("quantiles", quantiles[MEMORY - 1], [3])
    return graph.model(facts["model"], metadata)


def _quantiles(predictor: NetworkPredictor, rows: Rows, share: bool) -> Value:
    """For the last `MEMORY` rows, as `train/forecasts.py` makes them: (MEMORY, 3)."""
    network, facts, graph = predictor.network, predictor.facts, rows.values.graph
    assert isinstance(network, Forecaster)
    lookback, sizes = network.lookback, predictor.inputs
    wanted = np.arange(rows.count - MEMORY, rows.count)
    ahead = graph.constant(np.zeros(MEMORY))
    if network.every_bar:
        ahead = _bars_to_window_end(rows, wanted, max(lookback // 2, 1), facts["interval_s"])
    ends, window = ahead + wanted, graph.constant(np.arange(MEMORY))
    if share:
        ends, window = _distinct(ends)
    windows = (ends.new_axis(1) + np.arange(1 - lookback, 1)).at_most(rows.count - 1)

    leads = [lead * facts["interval_s"] / DAY_S % 1 for lead in leads_of(facts["horizon"])]
    turns = (2 * np.pi * torch.tensor(CLOCK_CYCLES)).numpy()
    clock = rows.clock.take(ends.at_most(rows.count - 1)).to(np.float64).new_axis(1)
    future = waves((clock + np.array(leads, np.float32)).new_axis(2) * turns).to(np.float32)

    examples = {
        "values": torch.zeros(rows.count, sizes.features),
        "rows": torch.zeros(MEMORY, lookback, dtype=torch.int64),
        "future": torch.zeros(MEMORY, sizes.leads, sizes.known),
    }
    module = exportable(network, sizes.known)
    each = module(*examples.values()).shape[1]  # forecasts from one window
    exported = to_onnx(module, examples, ("rows", "future") if share else ())
    outputs = graph.call(exported, values=rows.values, rows=windows, future=future)
    corrections = outputs.reshape(-1, 3).take(window * each + (each - 1) - ahead)

    unit = rows.volatility[-MEMORY:].new_axis(1)
    unit = unit.like(predictor.target.spread) if predictor.target else unit
    found = (corrections.to(np.float64) + facts["multiples"]) * unit.to(np.float64)
    one, two, three = (found.to(np.float32)[:, n] for n in range(3))
    low, high = one.at_most(two), one.at_least(two)
    return stack([low.at_most(three), high.at_most(three).at_least(low), high.at_least(three)], 1)


def _bars_to_window_end(rows: Rows, wanted: np.ndarray, shared: int, interval_s: float) -> Value:
    graph = rows.stamps.graph
    if shared == 1:
        return graph.constant(np.zeros(MEMORY))
    period = rows.stamps / round(shared * interval_s * 1e9)
    before = period.take(graph.constant(wanted[:, None] - np.arange(1, shared)))
    same = before.equals(period[-MEMORY:].new_axis(1)).to(np.float32)
    return graph.constant(shared - 1) - (same @ np.ones((shared - 1, 1))).reshape(-1).to(np.int64)


def _distinct(ends: Value) -> tuple[Value, Value]:
    """The distinct values of a rising series, and each row's place among them."""
    graph = ends.graph
    is_new = join([graph.constant([True], bool), ends[1:] > ends[:-1]], 0)
    first = graph.op("NonZero", is_new, dtype=np.int64)[0]
    places = is_new.to(np.float32).new_axis(0) @ np.triu(np.ones((MEMORY, MEMORY)))
    return ends.take(first), places[0].to(np.int64) - 1


def _by_rule(predictor: NetworkPredictor, quantiles: Value) -> Value:
    """The position that `Rule` wants at each row when short, flat and long: (MEMORY, 3)."""
    rule = Rule(**predictor.facts["rule"] or {})
    if rule.enter is None:
        return quantiles.graph.constant(np.zeros((MEMORY, ACTIONS)))
    low, median, high = (quantiles.to(np.float64)[:, n : n + 1] for n in range(3))
    centre = predictor.target.centre if predictor.target else 0.0
    signal = ((median - centre) / (high - low)).where(high > low, 0.0)
    kept = (signal * _HELD > rule.leave).to(np.float64) * _HELD
    side = (signal > 0).to(np.float64) - (signal < 0).to(np.float64)
    return side.where(signal.apply("Abs") > rule.enter, kept).to(np.int64)


def _by_policy(predictor: NetworkPredictor, rows: Rows) -> Value:
    graph, sizes = rows.values.graph, predictor.inputs
    if predictor.stays_flat:
        return graph.constant(np.zeros((MEMORY, ACTIONS)))
    thrice = rows.values.take(graph.constant(np.arange(MEMORY).repeat(ACTIONS)))
    observations = join([thrice, thrice.like(np.tile(_HELD, MEMORY)[:, None])], 1)
    example = {"observations": torch.zeros(MEMORY * ACTIONS, sizes.observed)}
    exported = to_onnx(exportable(predictor.network, sizes.known), example)
    scores = graph.call(exported, observations=observations)
    return scores.apply("ArgMax", dtype=np.int64, axis=1, keepdims=0).reshape(MEMORY, ACTIONS) - 1


def _tradable(predictor: NetworkPredictor, wall_s: Value) -> Value:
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
        middle = reached.take(reached.graph.constant(first + np.tile(_HELD + 1, count)))
        reached = reached.take(middle + (first + ACTIONS))
    return (reached[1] - 1).to(np.int32)
