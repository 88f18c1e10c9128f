"""A challenger against the current model, on bars that neither was trained or tuned on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.backtest import net_profit, pinball
from runner.data.bars import Bars, iso
from runner.data.dataset import make_dataset
from runner.data.splits import bars_needed
from runner.errors import InputError
from runner.judge.evidence import block_bars, in_blocks, is_significant, t_test
from runner.judge.scores import predict_rows
from runner.judge.verdict import dollars
from runner.predict.predictor import Predictor
from runner.result import Scores

_FEWEST_BARS = 200


@dataclass(frozen=True)
class Performance:
    net_pnl_usd: float
    pinball: float | None  # None unless both forecast the same thing


@dataclass(frozen=True)
class Contest:
    start: str
    end: str
    bars: int
    challenger: Performance
    current: Performance
    worse: str | None  # why the challenger is; None if it is not


def compare(challenger: Predictor, current: Predictor, bars: Bars) -> Contest:
    """The challenger is worse if it earns less or its forecasts are clearly worse.

    Between equal earners, such as two that stay flat, any higher pinball loss is worse.
    """
    candidates = (challenger, current)
    horizon = challenger.facts["horizon"]
    rows = _unseen_rows(candidates, bars, horizon)
    targets = {each.target.name if each.target else None for each in candidates}
    alike = len(targets) == 1 and current.facts["horizon"] == horizon
    dataset = make_dataset(bars, horizon, target_name=targets.pop() if alike else None)
    tables = [predict_rows(predictor, bars, rows) for predictor in candidates]
    new, old = (round(float(net_profit(dataset, rows, t["position"]).sum()), 2) for t in tables)
    worse = f"it made {dollars(new)} against {dollars(old)}" if new < old else None
    means: list[float | None] = [None, None]
    if alike and all("q50" in t.column_names for t in tables):
        quantiles = [np.column_stack([t[q] for q in ("q10", "q50", "q90")]) for t in tables]
        losses = [pinball(each, dataset.outcomes(rows)) for each in quantiles]
        means = [float(loss.mean()) for loss in losses]
        behind = t_test(in_blocks(losses[0] - losses[1], block_bars(bars.interval_s, horizon)))
        ratio = float(losses[0].sum() / losses[1].sum())
        if is_significant(behind, looks=1) or (new == old and ratio > 1):
            worse = worse or f"its pinball loss is {ratio:.4f} times the current model's"
    start, end = (iso(bars.stamps()[row]) for row in (rows[0], rows[-1]))
    performances = Performance(new, means[0]), Performance(old, means[1])
    return Contest(start, end, len(rows), *performances, worse)


def against_flat(test: Scores) -> Contest:
    """With no current model, the challenger must not have lost money in its own test."""
    net = test["net_pnl_usd"]
    worse = f"it made {dollars(net)} in its test, against $0 for staying flat" if net < 0 else None
    performances = Performance(net, None), Performance(0.0, None)
    return Contest(test["start"], test["end"], test["bars"], *performances, worse)


def _unseen_rows(candidates: Sequence[Predictor], bars: Bars, horizon: int) -> range:
    seen = max(predictor.facts["last_tuned_bar"] for predictor in candidates)
    stamp = np.datetime64(seen.removesuffix("Z"), "ns").astype(np.int64)
    first = int(np.searchsorted(bars.stamps(), stamp, side="right"))
    history = max(predictor.bars_needed for predictor in candidates)
    rows = range(max(first, history), len(bars) - max(horizon, 2))
    if len(rows) < _FEWEST_BARS or len(bars) < bars_needed(horizon):
        raise InputError(
            f"The two models cannot be compared: they were trained or tuned on bars up to {seen}. "
            f"That takes {bars_needed(horizon):,} bars, of which {_FEWEST_BARS} are later, and "
            f"these are {len(bars):,} with {len(rows):,} later. Give newer bars with dataset.path, "
            "or force=true."
        )
    return rows
