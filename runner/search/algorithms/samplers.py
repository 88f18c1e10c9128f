"""Ways to choose the next trial's settings.

A sampler keeps no state: its answer follows from the space, the seed and the trials so far.
So the journal alone resumes a search.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain

import numpy as np
from threadpoolctl import ThreadpoolController

from runner.errors import require
from runner.search.algorithms import swarm, tpe
from runner.search.algorithms.encoding import UnitCube
from runner.space import Point, Space

_DRAWS = 200  # if this many random points are all old, the space is small enough to list


@dataclass(frozen=True)
class Observation:
    params: Point
    loss: float | None  # lower is better; None while it runs; NaN or infinite if it failed


def suggest(method: str, space: Space, seed: int, history: Sequence[Observation]) -> Point | None:
    """The settings of trial number `len(history)`, or None if the space has no new point left.

    `method` is pso, random or tpe. `history` is in the order in which the trials were asked for.
    """
    require(method in ("pso", "random", "tpe"), "search", method, "pso, random or tpe")
    cube = UnitCube(space)
    seed %= 2**64  # NumPy refuses negative seeds
    rng = np.random.default_rng([seed, len(history), 1])
    favourites: Iterable[Point] = ()
    if method == "pso" and space:
        favourites = _from_swarm(cube, seed, history)
    elif method == "tpe":
        points, losses = [trial.params for trial in history], [trial.loss for trial in history]
        favourites = tpe.propose(cube, int(rng.integers(2**32)), points, losses)
    draws = (cube.point(rng.random(len(cube))) for _ in range(_DRAWS))
    tried = {cube.key(trial.params) for trial in history}
    candidates = chain(favourites, draws, cube.grid())
    return next((point for point in candidates if cube.key(point) not in tried), None)


def _from_swarm(cube: UnitCube, seed: int, history: Sequence[Observation]) -> Iterable[Point]:
    rows = np.array([cube.row(trial.params) for trial in history]).reshape(-1, len(cube))
    losses = np.array([math.nan if trial.loss is None else trial.loss for trial in history])
    running = np.array([trial.loss is None for trial in history], dtype=bool)
    placed = np.isfinite(rows).all(axis=1)
    # On matrices this small, more threads only spin, and take the trials' cores.
    with _thread_pools().limit(limits=1, user_api="blas"):
        proposed = swarm.propose(cube, seed, rows[placed], losses[placed], running[placed])
    return map(cube.point, proposed)


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()  # finding the loaded libraries takes milliseconds
