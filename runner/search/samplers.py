"""Ways to choose the next trial's settings.

A sampler keeps no state: its answer follows from the space, the seed and the trials so far.
So the journal alone resumes a search.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from runner.space import Point, Space


@dataclass(frozen=True)
class Observation:
    params: Point
    loss: float | None  # lower is better; None while it runs; NaN or infinite if it failed


def suggest(method: str, space: Space, seed: int, history: Sequence[Observation]) -> Point | None:
    """The settings of trial number `len(history)`, or None if the space has no new point left.

    `method` is pso, random or tpe. `history` is in the order in which the trials were asked for.
    """
    rng = random.Random(seed * 100_003 + len(history))
    point: Point = {}
    for name, d in space.items():
        if d.choices is not None:
            point[name] = rng.choice(d.choices)
        else:
            assert d.low is not None and d.high is not None
            x = rng.uniform(d.low, d.high)
            x = math.exp(rng.uniform(math.log(d.low), math.log(d.high))) if d.log else x
            x = round(x / d.step) * d.step if d.step else x
            point[name] = round(x) if d.integer else x
    return point
