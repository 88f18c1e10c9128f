"""Which position a model holds, and the one rule for fills that training and the backtest share.

A position chosen at a bar's close is filled at the next bar's open, and valued at the open after
that, however long the gap between them. Only where a roll comes between is it closed at the last
close before.
"""

from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from runner.market.bars import Bars, Floats, Mask

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", NDArray[Any], "Tensor")
MEMORY = 128  # rows; a power of two


def fills(bars: Bars) -> tuple[Floats, Mask]:
    """For each row: a long contract's gain in dollars, and whether a roll precedes it."""
    opens, closes = bars.column("open"), bars.column("close")
    starts = bars.starts_contract()
    moves = np.zeros(len(bars))
    moves[:-2] = np.where(starts[2:], closes[1:-1], opens[2:]) - opens[1:-1]
    return moves * bars.terms.point_value, np.append(starts[1:], False)


def sides(held: Array, position: Array, reopens: Array, last: Array) -> Array:
    """Contracts bought and sold to go from `held` to `position`.

    A position held over a roll is closed and opened again. One taken at the `last` row of a part
    is closed as well.
    """
    change = abs(position - held)
    traded: Array = change + reopens * (abs(position) + abs(held) - change) + last * abs(position)
    return traded


def resolve_positions(choices: NDArray[np.int8], tradable: Mask | None = None) -> NDArray[np.int8]:
    """Turn `choices` (rows, 3), the position wanted when short, flat and long, into positions.

    Each row's position is the one reached by starting flat `MEMORY` rows earlier, so that it
    depends on recent bars only. The first `MEMORY - 1` rows get none.
    """
    choices = choices if tradable is None else choices * tradable[:, None]
    reached, span = choices + 1, 1  # from each state, the state after `span` rows
    while span < MEMORY:
        reached = np.take_along_axis(reached[span:], reached[:-span], axis=1)
        span *= 2
    return (reached[:, 1] - 1).astype(np.int8)


def with_memory(rows: range) -> range:
    """The rows whose choices decide the positions at `rows`."""
    return range(rows.start - MEMORY + 1, rows.stop)
