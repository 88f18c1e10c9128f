"""What mattered in a search: its settings and its pool. With so few trials, a rough guide."""

from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runner.judge.score_kinds import unit_of
from runner.result import Result
from runner.space import POOL_SHARE
from runner.wording import counted

FEWEST_TRIALS = 8


def importance(trials: Sequence[Mapping[str, Any]], names: Sequence[str]) -> dict[str, float]:
    """How much of the order of the trials each setting explains alone, beyond chance: 0 to 1."""
    scored = [trial for trial in trials if trial["objective"] is not None]
    if len(scored) < FEWEST_TRIALS:
        return {}
    order = _ranks([trial["objective"] for trial in scored])
    shares = {name: _explained([t["params"][name] for t in scored], order) for name in names}
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def pool_text(result: Result) -> str | None:
    """What the pool added, by the first two trials that differ only in using it."""
    if not (used := [market["bars"] for market in result.get("pool", ()) if market["bars"]]):
        return None
    trials, unit = result["trials"], unit_of(result)
    text = f"{sum(used):,} bars of {counted(len(used), 'market')}."
    done = [t for t in trials if t["status"] == "done" and POOL_SHARE in t["params"]]
    for pooled, alone in permutations(done, 2):
        if pooled["params"][POOL_SHARE] and alone["params"] == pooled["params"] | {POOL_SHARE: 0}:
            ours, theirs = pooled["objective"], alone["objective"]
            text += f" The same settings scored {unit.of(ours)} on validation with it"
            text += f" and {unit.of(theirs)} without"
            if unit.better == "lower" and theirs > 0:
                gain = 1 - ours / theirs
                text += f", so it {'raised' if gain < 0 else 'lowered'} the loss by {abs(gain):.2%}"
            text += "."
            break
    best = next(trial for trial in trials if trial["number"] == result["best_trial"])
    uses_it = best["params"].get(POOL_SHARE) != 0
    return f"{text} The model {'used' if uses_it else 'did without'} the pool."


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
