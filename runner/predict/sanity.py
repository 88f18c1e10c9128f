"""Whether a refit is enough like its judged parent to inherit its standing.

Both trade the latest bars. The refit has learnt from those, so this can show that it is broken,
and never that it is better.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from runner.market.bars import Bars
from runner.market.dataset import Dataset
from runner.market.profit import gross_profit, net_profit, pinball, sides_traded
from runner.predict.predictor import Predictor, predict_rows, quantiles_of

_LEAST_AGREEMENT = 2 / 3
_WORST_PINBALL = 1.02  # of the parent's. All that a model gains over EWMA is about as much.
_MOST_DEVIATIONS = 3.0  # by which its profit may fall short of the parent's
_MOST_ACTIVITY, _FEW_SIDES = 4.0, 20  # it may trade so many times as often, and a few sides more


class RefitCheck(TypedDict):
    agreement: float | None  # see `agreement`
    fault: str | None  # what is wrong with the refit, as the end of a sentence


def check_refit(refit: Predictor, parent: Predictor, bars: Bars) -> RefitCheck:
    dataset = parent.dataset_of(replace(bars, pool=()))
    tables = [predict_rows(each, bars, dataset.splits.test) for each in (refit, parent)]
    share = agreement(*(table["position"].to_numpy() for table in tables))
    fault = _fault(tables, dataset)
    if not fault and share is not None and share < _LEAST_AGREEMENT:
        fault = f"it agrees with the judged model on only {share:.0%} of the bars that they trade"
    return {"agreement": share, "fault": fault}


def agreement(one: NDArray[np.int8], other: NDArray[np.int8]) -> float | None:
    """The share of bars with the same position; None if neither model trades.

    Bars on which both are flat do not count, or models that seldom trade would always agree.
    """
    traded = (one != 0) | (other != 0)
    return float((one == other)[traded].mean()) if traded.any() else None


def _fault(tables: Sequence[pa.Table], dataset: Dataset) -> str | None:
    """`tables` are the predictions of the refit and of its parent."""
    rows = dataset.splits.test
    if "q50" in tables[0].column_names:
        new, old = (pinball(quantiles_of(each), dataset.outcomes(rows)).mean() for each in tables)
        if not new <= _WORST_PINBALL * old:  # so that NaN fails too
            return f"its pinball loss is {new / old:.3f} times the judged model's"
    own, parents = (table["position"] for table in tables)
    new, old = (sides_traded(dataset, rows, each).sum() for each in (own, parents))
    if new > _MOST_ACTIVITY * old + _FEW_SIDES:
        return f"it trades {new:,.0f} sides where the judged model trades {old:,.0f}"
    behind = net_profit(dataset, rows, parents).sum() - net_profit(dataset, rows, own).sum()
    luck = np.linalg.norm(gross_profit(dataset, rows, parents) - gross_profit(dataset, rows, own))
    if behind > _MOST_DEVIATIONS * luck:
        return f"it earns ${behind:,.0f} less than the judged model, more than luck explains"
    return None
