"""An asynchronous particle swarm that rehearses its moves on a surrogate.

The particles take turns: trial n is where particle n mod 5 goes. So a particle's position,
velocity and best point can all be read from the trials, and none of them waits for another.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runner.search.algorithms.encoding import Array, UnitCube
from runner.search.algorithms.surrogate import Surrogate
from runner.search.spec import OPENING

PARTICLES = 5
COPIES = 80  # shared evenly among the particles
STEPS = 3  # that each copy takes on the surrogate
_MUTATION = 0.2  # the chance that a choice is drawn afresh
_STICKING = 0.3  # the chance of stopping at a wall, where a best setting often lies


@dataclass(frozen=True)
class Flock:
    """Copies of the particles. Each array is (copies, dims), but `leader` is (dims,)."""

    here: Array
    velocity: Array
    best: Array
    leader: Array

    @classmethod
    def after(cls, rows: Array, ranking: Array) -> "Flock":
        """Rebuild the particles from the trials, the one whose turn it is first. Low ranks best."""
        rows = rows.clip(0, 1)
        leader = rows[ranking.argmin()]
        particles = []
        for turn in range(len(rows), len(rows) + PARTICLES):
            own = np.arange(turn % PARTICLES, len(rows), PARTICLES)
            here, before = rows[own[-1]], rows[own[-2:][0]]
            best = rows[own[ranking[own].argmin()]] if np.isfinite(ranking[own]).any() else leader
            particles.append((here, here - before, best))
        here, velocity, best = np.array(particles * (COPIES // PARTICLES)).swapaxes(0, 1)
        return cls(here, velocity, best, leader)

    def moves(self, cube: UnitCube, rng: np.random.Generator) -> Array:
        """Where each copy goes, with an inertia, pulls and a size of jitter of its own."""
        shape, each = self.here.shape, (len(self.here), 1)
        free = (
            self.here
            + rng.uniform(0, 0.7, each) * self.velocity
            + rng.uniform(0, 1.5, shape) * (self.best - self.here)
            + rng.uniform(0, 1.5, shape) * (self.leader - self.here)
            + 10 ** rng.uniform(-2, -0.4, each) * rng.normal(size=shape)
        )
        bounced = 1 - np.abs(free % 2 - 1)
        numbers = np.where(rng.random(each) < _STICKING, free.clip(0, 1), bounced)
        # Nothing lies between two choices, so they are inherited instead of approached.
        inherited = np.where(rng.random(shape) < 0.5, self.best, self.leader)
        choices = np.where(rng.random(shape) < _MUTATION, rng.random(shape), inherited)
        return cube.snap(np.where(cube.unordered, choices, numbers))


def propose(
    cube: UnitCube, seed: int, rows: Array, losses: Array, running: NDArray[np.bool_]
) -> Array:
    """Rows to try after these trials, the most promising first."""
    rng = np.random.default_rng([seed, len(rows)])
    if not has_bearings(losses):
        return explore(cube, seed, rows, rng)
    surrogate = Surrogate(rows, losses, running, cube.unordered)
    flock = Flock.after(rows, surrogate.ranking)
    best_promise = np.full(COPIES, -np.inf)
    visited, promises = [], []
    for _ in range(STEPS):
        moves = flock.moves(cube, rng)
        promise = surrogate.promise(moves)
        visited.append(moves)
        promises.append(promise)
        # From here on the copies are a swarm of their own, drawn to what the surrogate likes.
        best = np.where((promise > best_promise)[:, None], moves, flock.best)
        best_promise = np.maximum(promise, best_promise)
        flock = Flock(moves, moves - flock.here, best, best[best_promise.argmax()])
    return np.vstack(visited)[np.argsort(-np.concatenate(promises), kind="stable")]


def has_bearings(losses: Array) -> bool:
    """Whether the opening is over, and some trial has done better than another."""
    return len(losses) >= OPENING and len(np.unique(losses[np.isfinite(losses)])) > 1


def explore(cube: UnitCube, seed: int, rows: Array, rng: np.random.Generator) -> Array:
    """A Latin hypercube at first; after it, random rows, the furthest from any trial first."""
    if len(rows) < OPENING:
        strata = np.random.default_rng([seed, 0, 2]).random((OPENING, len(cube))).argsort(axis=0)
        return np.asarray((strata[len(rows)] + rng.random((1, len(cube)))) / OPENING)
    draws = cube.snap(rng.random((8, len(cube))))  # the furthest of many would be a corner
    clearance = np.square(draws[:, None] - rows).sum(axis=-1).min(axis=1)
    return np.asarray(draws[np.argsort(-clearance, kind="stable")])
