"""A challenger against the current model, on bars that neither was trained or tuned on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from runner.data.bars import Bars, iso
from runner.data.market import prepare
from runner.data.splits import bars_needed
from runner.errors import InputError
from runner.judge.backtest import net_profit
from runner.judge.baselines import pinball
from runner.judge.evidence import block_bars, convincing, in_blocks, weigh
from runner.judge.scores import predict_rows
from runner.judge.verdict import dollars
from runner.predictor import Predictor

_FEWEST_BARS = 200

Entrant = tuple[Predictor, Mapping[str, Any]]  # a model, and the facts in its bundle


@dataclass(frozen=True)
class Showing:
    net_pnl_usd: float
    pinball: float | None  # None unless both forecast the same horizon


@dataclass(frozen=True)
class Contest:
    start: str
    end: str
    bars: int
    challenger: Showing
    current: Showing
    worse: str | None  # why the challenger is; None if it is not


def hold(challenger: Entrant, current: Entrant, bars: Bars) -> Contest:
    """The challenger is worse if it earns less or its forecasts are clearly worse.

    Between equal earners, such as two that stay flat, any higher pinball loss is worse.
    """
    entrants = (challenger, current)
    horizon = challenger[1]["horizon"]
    rows = _unseen_rows(entrants, bars, horizon)
    prepared = prepare(bars, horizon)
    tables = [predict_rows(predictor, bars, rows) for predictor, _ in entrants]
    new, old = (round(float(net_profit(prepared, rows, t["position"]).sum()), 2) for t in tables)
    worse = f"it made {dollars(new)} against {dollars(old)}" if new < old else None
    means: list[float | None] = [None, None]
    if current[1]["horizon"] == horizon and all("q50" in t.column_names for t in tables):
        quantiles = [np.column_stack([t[q] for q in ("q10", "q50", "q90")]) for t in tables]
        losses = [pinball(each, prepared.outcomes(rows)) for each in quantiles]
        means = [float(loss.mean()) for loss in losses]
        behind = weigh(in_blocks(losses[0] - losses[1], block_bars(bars.interval_s, horizon)))
        ratio = float(losses[0].sum() / losses[1].sum())
        if convincing(behind, looks=1) or (new == old and ratio > 1):
            worse = worse or f"its pinball loss is {ratio:.4f} times the current model's"
    start, end = (iso(bars.stamps()[row]) for row in (rows[0], rows[-1]))
    return Contest(start, end, len(rows), Showing(new, means[0]), Showing(old, means[1]), worse)


def _unseen_rows(entrants: tuple[Entrant, Entrant], bars: Bars, horizon: int) -> range:
    seen = max(facts["last_tuned_bar"] for _, facts in entrants)
    stamp = np.datetime64(seen.removesuffix("Z"), "ns").astype(np.int64)
    first = int(np.searchsorted(bars.stamps(), stamp, side="right"))
    history = max(predictor.bars_needed for predictor, _ in entrants)
    rows = range(max(first, history), len(bars) - max(horizon, 2))
    if len(rows) < _FEWEST_BARS or len(bars) < bars_needed(horizon):
        raise InputError(
            f"The two models cannot be compared: they were trained or tuned on bars up to {seen}. "
            f"That takes {bars_needed(horizon):,} bars, of which {_FEWEST_BARS} are later, and "
            f"these are {len(bars):,} with {len(rows):,} later. Give newer bars with dataset.path, "
            "or force=true."
        )
    return rows
