"""Grows trees with LightGBM, a few rounds at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch  # noqa: F401 (it brings the OpenMP library that LightGBM's wheel lacks)

# isort: split
import lightgbm

from runner.kinds.trees import LIGHTGBM_SETTINGS
from runner.kinds.trees.forest import Forest
from runner.market.dataset import QUANTILES, Dataset
from runner.market.features import LIMIT
from runner.market.profit import pinball
from runner.space import POOL_SHARE, Point

# LightGBM sees each feature in whole steps, and a threshold lies between two. So none lies at a
# value that many bars have, such as 0, where rounding errors would decide the branch.
_STEPS_PER_UNIT = 1024
_FIXED = {
    "objective": "quantile",
    "max_bin": 63,
    "feature_pre_filter": False,
    "num_threads": 1,  # with the next two, for the same trees on every machine
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}


class Booster:
    """A trial's sample of rows, and what the trees so far forecast for them.

    LightGBM starts from those forecasts at each call of `grow`, and keeps nothing in between. So a
    trial that resumes grows the same trees as one that never stopped.
    """

    def __init__(self, params: Point, dataset: Dataset, seed: tuple[int, ...]) -> None:
        self._seed, self._depth = seed, int(params["max_depth"])
        self._settings = {name: params[name] for name in LIGHTGBM_SETTINGS} | _FIXED
        self._settings["num_leaves"] = 2**self._depth
        sampling, mirroring = np.random.default_rng(seed).spawn(2)
        own, pooled = _sample(params, dataset, sampling)
        source, rows = dataset.pool or dataset, np.concatenate([own, pooled])
        values = source.features.values[rows]
        self._outcomes = source.targets[rows, -1] / source.features.unit[rows]
        if params["mirror"] and dataset.can_mirror:
            flipped = mirroring.random(len(rows)) < 0.5
            values[flipped, : dataset.feature_set.signed] *= -1
            self._outcomes[flipped] *= -1
        # A last input marks the market's own rows, so that trees can tell it from the pool.
        self._own_mark = values.shape[1]
        self._values = np.column_stack([values, np.arange(len(rows)) < len(own)])
        steps = np.ceil(self._values * _STEPS_PER_UNIT - 0.5)
        self._data = lightgbm.Dataset(steps, self._outcomes, params=self._settings).construct()
        self._forecasts = np.tile(dataset.multiples[-1], (len(rows), 1))

    def grow(self, rounds: int, done: int) -> Forest:
        """The trees of the next rounds, after so many are `done`."""
        forest = Forest.blank(3 * rounds, self._depth)
        for place, quantile in enumerate(QUANTILES):
            seed = np.random.default_rng([*self._seed, done, place]).integers(2**31)
            settings = self._settings | {"alpha": quantile, "feature_fraction_seed": seed}
            self._data.set_init_score(self._forecasts[:, place].copy())
            grown = lightgbm.train(settings, self._data, rounds).dump_model()["tree_info"]
            for number, tree in enumerate(grown):  # fewer, once no split helps
                _fill(forest, 3 * number + place, tree["tree_structure"])
        return forest.scaled(1)

    def add(self, forest: Forest) -> None:
        self._forecasts += forest.corrections(self._values)

    def loss(self) -> float:
        """The pinball loss on its rows, in the forecasts' unit."""
        return float(pinball(self._forecasts, self._outcomes).mean())

    def for_own_market(self, forest: Forest) -> Forest:
        """The trees without the last input: where they test it, every row turns right."""
        marks = forest.inputs == self._own_mark
        return Forest(
            np.where(marks, 0, forest.inputs),
            np.where(marks, -2 * LIMIT, forest.thresholds),
            forest.leaves,
        )


def _sample(params: Point, dataset: Dataset, random: np.random.Generator) -> list[np.ndarray]:
    """At most `max_rows`: the market's own, and the pool's in their share as far as it has any."""
    train, most = dataset.splits.train, int(params["max_rows"])
    own = train.start + np.flatnonzero(~np.isnan(dataset.outcomes(train)))
    pooled = dataset.pool.rows if dataset.pool else own[:0]
    share = float(params.get(POOL_SHARE, 0))
    from_pool = min(len(pooled), round(share * min(most, len(own) / (1 - share))))
    counts = ((own, most - from_pool), (pooled, from_pool))
    return [np.sort(random.permutation(rows)[:count]) for rows, count in counts]


def _fill(forest: Forest, tree: int, found: Mapping[str, Any], node: int = 0) -> None:
    """Copy a tree of LightGBM's. A leaf above the lowest level stands for all below its place."""
    if node >= (nodes := forest.inputs.shape[1]):
        forest.leaves[tree, node - nodes] = found["leaf_value"]
        return
    if "threshold" in found:
        forest.inputs[tree, node] = found["split_feature"]
        forest.thresholds[tree, node] = (math.floor(found["threshold"]) + 0.5) / _STEPS_PER_UNIT
    _fill(forest, tree, found.get("left_child", found), 2 * node + 1)
    _fill(forest, tree, found.get("right_child", found), 2 * node + 2)
