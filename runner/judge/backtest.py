"""What positions would have earned, under the rule in `runner.data.fills`."""

import numpy as np
from numpy.typing import ArrayLike

from runner.data.features import Floats
from runner.data.fills import sides
from runner.data.market import Prepared


def net_profit(prepared: Prepared, rows: range, positions: ArrayLike) -> Floats:
    """Dollars after costs for each of `rows`, from one position each. Starts and ends flat."""
    costs = prepared.terms.side_usd * sides_traded(prepared, rows, positions)
    return gross_profit(prepared, rows, positions) - costs


def gross_profit(prepared: Prepared, rows: range, positions: ArrayLike) -> Floats:
    """Dollars before costs for each of `rows`."""
    return _one_each(rows, positions) * prepared.moves_usd[rows.start : rows.stop]


def sides_traded(prepared: Prepared, rows: range, positions: ArrayLike) -> Floats:
    """Contracts bought and sold at each of `rows`, rolls and the final exit included."""
    position = _one_each(rows, positions)
    held = np.append(0.0, position[:-1])
    last = np.arange(len(rows)) == len(rows) - 1
    return sides(held, position, prepared.reopens[rows.start : rows.stop], last)


def _one_each(rows: range, positions: ArrayLike) -> Floats:
    position = np.asarray(positions, np.float64)
    if position.shape != (len(rows),):
        raise ValueError(f"{len(rows)} rows need as many positions, not {position.shape}")
    return position
