"""The guided swarm with one of its halves taken away."""

import math

import numpy as np

from runner.search.algorithms import swarm
from runner.search.algorithms.encoding import Array, UnitCube
from runner.search.algorithms.surrogate import Surrogate
from runner.space import Point, Space


class Half:
    def __init__(self, guided: bool, space: Space, seed: int) -> None:
        self.guided, self.cube, self.seed = guided, UnitCube(space), seed
        self.rows: list[Array] = []
        self.losses: dict[int, float] = {}

    def ask(self) -> Point:
        count = len(self.rows)
        rng = np.random.default_rng([self.seed, count])
        rows = np.reshape(self.rows, (count, len(self.cube)))
        losses = np.array([self.losses.get(trial, math.nan) for trial in range(count)])
        if not swarm.has_bearings(losses):
            moves = self.cube.snap(swarm.explore(self.cube, self.seed, rows, rng))
        elif self.guided:
            moves = self._without_swarm(rows, losses, rng)
        else:
            flock = swarm.Flock.after(rows, np.nan_to_num(losses, nan=np.inf))
            moves = flock.moves(self.cube, rng)
        self.rows.append(next(move for move in moves if not (rows == move).all(axis=1).any()))
        return self.cube.point(self.rows[-1])

    def tell(self, trial: int, loss: float) -> None:
        self.losses[trial] = loss

    def _without_swarm(self, rows: Array, losses: Array, rng: np.random.Generator) -> Array:
        """As many candidates as the swarm weighs: half anywhere, half around the best trial."""
        running = np.array([trial not in self.losses for trial in range(len(rows))])
        surrogate = Surrogate(rows, losses, running, self.cube.unordered)
        shape = (swarm.COPIES * swarm.STEPS // 2, len(self.cube))
        jitter = 10 ** rng.uniform(-2, -0.4, (shape[0], 1)) * rng.normal(size=shape)
        near = (rows[surrogate.ranking.argmin()] + jitter).clip(0, 1)
        moves = self.cube.snap(np.vstack([rng.random(shape), near]))
        return moves[np.argsort(-surrogate.promise(moves))]
