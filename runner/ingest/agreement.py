"""Whether columns agree with each other as those of bars do, whatever their names say."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_FEWEST_ROWS = 5
_FEWEST_RISES = 20
_MOST_OUTSIDE = 0.3  # a settlement price may lie outside the day's range


def are_prices(opened: Floats, high: Floats, low: Floats, close: Floats) -> bool:
    """Whether the open and the close mostly lie between a low above 0 and the high."""
    outside = (np.maximum(opened, close) > high) | (np.minimum(opened, close) < low) | (low < 0)
    return bool(outside.mean() <= _MOST_OUTSIDE)


def is_turnover(column: Floats, units: Floats, close: Floats) -> bool:
    """Whether a column is what `units` are worth: their number times the price and a constant."""
    known = (column > 0) & (units > 0) & (close > 0)
    if known.sum() < _FEWEST_ROWS:
        return False
    each = np.log(column[known] / units[known])
    multiplier = each - np.log(close[known])
    return bool(multiplier.std() < min(0.05, each.std() / 2))


def is_total_of(column: Floats, parts: Floats) -> bool:
    """Whether a column adds up `parts` row by row, with the oldest row first or last."""
    steps = np.diff(column)
    fits = (((steps == parts[1:]) & (steps > 0)), ((steps == -parts[:-1]) & (steps < 0)))
    moved = np.count_nonzero(steps)
    return bool(moved >= _FEWEST_ROWS) and any(fit.sum() > 0.7 * moved for fit in fits)


def is_running_total(volume: Floats) -> bool:
    """Whether volumes in time order rise by uneven steps, and fall only to begin again."""
    steps = np.diff(volume)
    rises, falls = steps[steps > 0], steps < 0
    if len(rises) < max(_FEWEST_RISES, 4 * falls.sum()) or len(np.unique(rises)) < 10:
        return False
    return bool((volume[1:][falls] > volume[:-1][falls] / 2).sum() <= falls.sum() / 10)
