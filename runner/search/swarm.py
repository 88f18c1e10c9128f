"""An asynchronous particle swarm whose moves a surrogate chooses."""

import numpy as np

from runner.search.cube import Array, Cube
from runner.search.surrogate import Surrogate, warp

PARTICLES = 5
OPENING = 8
MOVES = 256


def propose(cube: Cube, seed: int, rows: Array, losses: Array, running: Array) -> Array:
    """Rows to try next, the most promising first."""
    rng = np.random.default_rng([seed, len(rows)])
    if len(rows) < OPENING:
        opening = np.random.default_rng(seed)
        strata = opening.random((OPENING, len(cube))).argsort(axis=0)
        return (strata[len(rows)] + rng.random((1, len(cube)))) / OPENING
    done = np.isfinite(losses)
    if len(np.unique(losses[done])) < 2:
        return rng.random((1, len(cube)))
    surrogate = Surrogate(rows[done], warp(losses[done]), cube.unordered)
    surrogate.believe(rows[~done & (running == 0)], floor=0.5)
    surrogate.believe(rows[running == 1])
    ranked = np.where(done, losses, np.inf)
    own = np.arange(len(rows) % PARTICLES, len(rows), PARTICLES)
    here = rows[own[-1]]
    velocity = here - rows[own[-2:][0]]
    personal, leader = rows[own[ranked[own].argmin()]], rows[ranked.argmin()]
    shape = (MOVES, len(cube))
    moves = (
        here
        + rng.uniform(0, 0.7, (MOVES, 1)) * velocity
        + rng.uniform(0, 1.5, shape) * (personal - here)
        + rng.uniform(0, 1.5, shape) * (leader - here)
        + 10 ** rng.uniform(-2, -0.7, (MOVES, 1)) * rng.normal(size=shape)
    )
    moves = 1 - np.abs(moves % 2 - 1)
    inherited = np.where(rng.random(shape) < 0.5, personal, leader)
    mutated = np.where(rng.random(shape) < 0.2, rng.random(shape), inherited)
    moves = cube.snap(np.where(cube.unordered, mutated, moves))
    return moves[np.argsort(-surrogate.promise(moves), kind="stable")]
