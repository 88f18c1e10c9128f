"""From what a model would do with each position held, to the positions that it does hold."""

import numpy as np
from numpy.typing import NDArray

MEMORY = 128  # rows; a power of two


def follow(choices: NDArray[np.int8]) -> NDArray[np.int8]:
    """`choices` (rows, 3) is the position wanted when short, flat and long.

    Each row's position is the one reached by starting flat `MEMORY` rows earlier, so that it
    depends on recent bars only. The first `MEMORY - 1` rows get none.
    """
    reached, span = choices + 1, 1  # from each state, the state after `span` rows
    while span < MEMORY:
        reached = np.take_along_axis(reached[span:], reached[:-span], axis=1)
        span *= 2
    return (reached[:, 1] - 1).astype(np.int8)


def with_memory(rows: range) -> range:
    """The rows whose choices decide the positions at `rows`."""
    return range(rows.start - MEMORY + 1, rows.stop)
