"""Whether a refit is enough like its judged parent to inherit its standing.

Both trade the latest bars. The refit has learnt from those, so this can show that it is broken,
and never that it is better.
"""

import numpy as np

from runner.market.bars import Bars
from runner.market.dataset import Dataset
from runner.market.profit import gross_profit, net_profit, pinball, sides_traded
from runner.predict.predictor import Predictor, predict_rows, quantiles_of

_WORST_PINBALL = 1.02  # of the parent's. All that a model gains over EWMA is about as much.
_MOST_DEVIATIONS = 3.0  # by which its profit may fall short of the parent's
_MOST_ACTIVITY, _FEW_SIDES = 4.0, 20  # it may trade so many times as often, and a few sides more


def find_fault(refit: Predictor, parent: Predictor, bars: Bars, dataset: Dataset) -> str | None:
    """What is wrong with the refit, as the end of a sentence; None if nothing is seen to be."""
    rows = dataset.splits.test
    tables = [predict_rows(each, bars, rows) for each in (refit, parent)]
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
