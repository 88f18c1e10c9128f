"""Which settings mattered in a search. A rough guide: the trials are few, and not drawn evenly."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

FEWEST_TRIALS = 8


def importance(trials: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, float]:
    """How much of the order of the trials each setting explains alone, beyond chance: 0 to 1."""
    scored = [trial for trial in trials if trial["objective"] is not None]
    if len(scored) < FEWEST_TRIALS:
        return {}
    order = _ranks([trial["objective"] for trial in scored])
    shares = {name: _explained([t["params"][name] for t in scored], order) for name in names}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _explained(values: list[Any], order: NDArray[np.float64]) -> float:
    if any(isinstance(value, str) for value in values):
        design = np.array([[value == kind for kind in set(values)] for value in values], float)
    else:
        design = np.vander(_ranks(values), 3)  # a parabola: the best value may be in the middle
    fit, _, rank, _ = np.linalg.lstsq(design, order)
    if order.var() == 0 or rank >= len(order):
        return 0.0
    unexplained = float(np.square(order - design @ fit).sum()) / (len(order) - int(rank))
    return max(0.0, 1 - unexplained / float(order.var(ddof=1)))


def _ranks(values: ArrayLike) -> NDArray[np.float64]:
    """From 0 to 1, with equal values sharing their mean rank."""
    _, where, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - counts / 2)[where] / len(where))
