"""A model's predictions on some rows, scored beside the baselines. Plain data out."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike

from runner.data.bars import Bars, iso
from runner.data.features import NAMES, Floats
from runner.data.market import Prepared
from runner.judge.backtest import gross_profit, net_profit, sides_traded
from runner.judge.baselines import FORECASTS, POSITIONS, pinball
from runner.judge.evidence import FEWEST_BLOCKS, block_bars, in_blocks, weigh
from runner.predictor import Predictor

_YEAR_NS = 365.25 * 86_400e9
_DAY_NS = 86_400 * 10**9
_CURVE_POINTS = 400
_WEIGHED_ROWS = 8192


def predict_rows(predictor: Predictor, bars: Bars, rows: range) -> pa.Table:
    """Through `predict` itself, so that what is judged is what the user gets."""
    first = rows.start - predictor.bars_needed + 1
    return predictor.predict(bars.to_table().slice(first, rows.stop - first))


def score(predictions: pa.Table, prepared: Prepared, rows: range) -> dict[str, Any]:
    stamps = prepared.features.stamps
    scores = {
        "start": iso(stamps[rows.start]),
        "end": iso(stamps[rows.stop - 1]),
        "bars": len(rows),
        "days": trading_days(prepared, rows),
        **trading(prepared, rows, predictions["position"]),
        "strategies": {
            name: trading(prepared, rows, strategy(prepared, rows))
            for name, strategy in POSITIONS.items()
        },
    }
    if "q50" in predictions.column_names:
        quantiles = np.column_stack([predictions[name] for name in ("q10", "q50", "q90")])
        scores |= forecasting(prepared, rows, quantiles)
    return scores


def trading_days(prepared: Prepared, rows: range) -> int:
    """How many usual days of bars the rows amount to."""
    _, per_day = np.unique(prepared.features.stamps // _DAY_NS, return_counts=True)
    return max(1, round(len(rows) / float(np.median(per_day))))


def block_profits(prepared: Prepared, rows: range, positions: ArrayLike) -> Floats:
    size = block_bars(prepared.features.interval_s)
    return in_blocks(net_profit(prepared, rows, positions), size)


def trading(prepared: Prepared, rows: range, positions: ArrayLike) -> dict[str, Any]:
    equity = np.cumsum(net_profit(prepared, rows, positions))
    sides = float(sides_traded(prepared, rows, positions).sum())
    gross = float(gross_profit(prepared, rows, positions).sum())
    evidence = weigh(block_profits(prepared, rows, positions))
    stamps = prepared.features.stamps
    bars_a_year = len(stamps) * _YEAR_NS / float(stamps[-1] - stamps[0])
    yearly = math.sqrt(bars_a_year * evidence.blocks / len(rows))
    return {
        "net_pnl_usd": round(float(equity[-1]), 2) + 0.0,  # adding zero turns -0.0 into 0.0
        "sharpe": evidence.ratio * yearly,
        "sharpe_interval": [(evidence.ratio + side * evidence.margin) * yearly for side in (-1, 1)],
        "p_value": evidence.p_value,
        "max_drawdown_usd": round(float((np.maximum.accumulate(equity).clip(0) - equity).max()), 2),
        "sides": int(sides),
        "sides_per_day": sides / trading_days(prepared, rows),
        "break_even_usd": gross / sides if sides else None,  # the cost per side that takes it all
    }


def forecasting(prepared: Prepared, rows: range, quantiles: Floats) -> dict[str, Any]:
    outcomes = prepared.outcomes(rows)
    forecasts = {"model": quantiles} | {name: f(prepared, rows) for name, f in FORECASTS.items()}
    losses = {name: pinball(forecast, outcomes) for name, forecast in forecasts.items()}
    size = block_bars(prepared.features.interval_s, prepared.horizon)

    def p_value(name: str) -> float:
        evidence = weigh(in_blocks(losses[name] - losses["model"], size))
        # One half says neither better nor worse.
        return evidence.p_value if evidence.blocks >= FEWEST_BLOCKS and evidence.margin else 0.5

    return {
        "pinball": float(losses["model"].mean()),
        "baselines": {name: float(losses[name].mean()) for name in FORECASTS},
        "p_values": {name: p_value(name) for name in FORECASTS},
        "coverage": {
            name: (outcomes[:, None] < forecast).mean(axis=0).tolist()
            for name, forecast in forecasts.items()
        },
    }


def equity_curves(predictions: pa.Table, prepared: Prepared, rows: range) -> dict[str, Any]:
    """Each strategy's running profit, at few enough points to draw."""
    shown = np.unique(np.linspace(0, len(rows) - 1, _CURVE_POINTS).round().astype(int))
    positions = {"model": predictions["position"]}
    positions |= {name: strategy(prepared, rows) for name, strategy in POSITIONS.items()}
    return {
        "stamps": [iso(stamp) for stamp in prepared.features.stamps[rows.start + shown]],
        "usd": {
            name: np.cumsum(net_profit(prepared, rows, held))[shown].round(2).tolist()
            for name, held in positions.items()
        },
    }


def variable_weights(
    predictor: Predictor, prepared: Prepared, rows: range
) -> dict[str, float] | None:
    """The mean weight of each feature, for a network that selects variables as TFT does."""
    weigh_variables = getattr(predictor._network, "variable_weights", None)
    if weigh_variables is None:
        return None
    every = -(-len(rows) // _WEIGHED_ROWS)
    values = prepared.features.values[rows.start : rows.stop : every]
    with torch.no_grad():
        weights = weigh_variables(torch.tensor(values, dtype=torch.float64))
    return dict(zip(NAMES, weights.tolist(), strict=True))
