"""Scores a model's predictions and the baselines on some rows, as plain data."""

import math

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from runner.judge.baselines import FORECASTS, POSITIONS
from runner.judge.evidence import FEWEST_BLOCKS, block_bars, in_blocks, t_test
from runner.judge.trades import cents, trade_scores
from runner.market.bars import Floats, iso
from runner.market.clock import DAY
from runner.market.dataset import Dataset
from runner.market.profit import bars_a_year, gross_profit, net_profit, pinball, sides_traded
from runner.predict.predictor import quantiles_of
from runner.result import Equity, ForecastScores, Scores, Showing, TradingScores

_CURVE_POINTS = 400


def score(predictions: pa.Table, dataset: Dataset, rows: range) -> Scores:
    """Score the predictions for `rows` as trades and, where they have quantiles, as forecasts."""
    stamps = dataset.features.stamps
    quality: ForecastScores = {}
    if "q50" in predictions.column_names:
        quality = forecasting(dataset, rows, quantiles_of(predictions))
    return {
        "start": iso(stamps[rows.start]),
        "end": iso(stamps[rows.stop - 1]),
        "bars": len(rows),
        "days": trading_days(dataset, rows),
        **trading(dataset, rows, predictions["position"]),
        "strategies": {k: trading(dataset, rows, f(dataset, rows)) for k, f in POSITIONS.items()},
        **quality,
    }


def showing(run_id: str, predictions: pa.Table, dataset: Dataset, rows: range) -> Showing:
    """Score the predictions for `rows` as trades only, which needs no fitted baseline."""
    stamps, positions = dataset.features.stamps, predictions["position"]
    return {
        "run_id": run_id,
        "start": iso(stamps[rows.start]),
        "end": iso(stamps[rows.stop - 1]),
        "bars": len(rows),
        "days": trading_days(dataset, rows),
        "scores": trading(dataset, rows, positions),
        "trades": trade_scores(dataset, rows, positions),
        "equity": equity_curves(predictions, dataset, rows),
    }


def trading_days(dataset: Dataset, rows: range) -> int:
    """How many usual days of bars the rows amount to."""
    _, per_day = np.unique(dataset.features.stamps // DAY, return_counts=True)
    return max(1, round(len(rows) / float(np.median(per_day))))


def block_profits(dataset: Dataset, rows: range, positions: ArrayLike) -> Floats:
    """The net profit in each block of bars, which is what the verdict tests."""
    size = block_bars(dataset.features.interval_s)
    return in_blocks(net_profit(dataset, rows, positions), size)


def trading(dataset: Dataset, rows: range, positions: ArrayLike) -> TradingScores:
    equity = np.cumsum(net_profit(dataset, rows, positions))
    sides = float(sides_traded(dataset, rows, positions).sum())
    gross = float(gross_profit(dataset, rows, positions).sum())
    evidence = t_test(block_profits(dataset, rows, positions))
    yearly = math.sqrt(bars_a_year(dataset) * evidence.blocks / len(rows))
    return {
        "net_pnl_usd": cents(equity[-1]),
        "sharpe": evidence.ratio * yearly,
        "sharpe_interval": [(evidence.ratio + side * evidence.margin) * yearly for side in (-1, 1)],
        "p_value": evidence.p_value,
        "max_drawdown_usd": round(float((np.maximum.accumulate(equity).clip(0) - equity).max()), 2),
        "sides": int(sides),
        "sides_per_day": sides / trading_days(dataset, rows),
        "break_even_usd": gross / sides if sides else None,
    }


def forecasting(dataset: Dataset, rows: range, quantiles: Floats) -> ForecastScores:
    outcomes = dataset.outcomes(rows)
    known = ~np.isnan(outcomes)
    forecasts = {"model": quantiles} | {name: f(dataset, rows) for name, f in FORECASTS.items()}
    losses = {name: pinball(forecast, outcomes) for name, forecast in forecasts.items()}
    size = block_bars(dataset.features.interval_s, dataset.horizon)

    def p_value(name: str) -> float:
        evidence = t_test(in_blocks(losses[name] - losses["model"], size))
        # Without enough evidence, 0.5 counts as neither better nor worse.
        return evidence.p_value if evidence.blocks >= FEWEST_BLOCKS and evidence.margin else 0.5

    scores: ForecastScores = {
        "pinball": float(losses["model"].mean()),
        "baselines": {name: float(losses[name].mean()) for name in FORECASTS},
        "p_values": {name: p_value(name) for name in FORECASTS},
        "coverage": {
            k: (outcomes[:, None] < q)[known].mean(axis=0).tolist() for k, q in forecasts.items()
        },
    }
    if dataset.target:
        scores["target"] = dataset.target.name
    return scores


def equity_curves(predictions: pa.Table, dataset: Dataset, rows: range) -> Equity:
    """Each strategy's running profit, at few enough points to draw."""
    shown = np.unique(np.linspace(0, len(rows) - 1, _CURVE_POINTS).round().astype(int))
    positions = {"model": predictions["position"]}
    positions |= {name: strategy(dataset, rows) for name, strategy in POSITIONS.items()}
    curves = {name: np.cumsum(net_profit(dataset, rows, held)) for name, held in positions.items()}
    stamps = [iso(stamp) for stamp in dataset.features.stamps[rows.start + shown]]
    return {"stamps": stamps, "usd": {k: usd[shown].round(2).tolist() for k, usd in curves.items()}}
