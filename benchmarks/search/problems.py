"""The eight functions on which the swarm is scored.

Rosenbrock's, Ackley's and Levy's functions are moved: the centre of their usual boxes is a fine
answer, which rewards any search that drifts there.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from runner.search.algorithms.encoding import Array
from runner.space import Dimension, Point, Space


@dataclass(frozen=True)
class Problem:
    name: str
    space: Space
    regret: Callable[[Point], float]  # the loss above the known minimum; NaN where a trial fails


def in_box(name: str, dims: int, low: float, high: float, f: Callable[[Array], float]) -> Problem:
    space = {f"x{i:02}": Dimension(low, high) for i in range(dims)}
    return Problem(name, space, lambda point: float(f(np.array([point[key] for key in space]))))


def branin(unit: Array) -> float:
    x, y = 15 * unit[0] - 5, 15 * unit[1]
    valley = y - 5.1 * (x / (2 * math.pi)) ** 2 + 5 * x / math.pi - 6
    return float(valley**2 + (10 - 1.25 / math.pi) * (math.cos(x) + 1))


_DEPTHS = np.array([1, 1.2, 3, 3.2])
_STEEPNESS = np.array(
    [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
)
_WELLS = 1e-4 * np.array(
    [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
)


def hartmann(x: Array) -> float:
    return float(3.32237 - _DEPTHS @ np.exp(-(_STEEPNESS * (x - _WELLS) ** 2).sum(axis=1)))


def rosenbrock(x: Array) -> float:
    return float((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum())


def ackley(x: Array) -> float:
    funnel = 20 * math.exp(-0.2 * math.sqrt((x**2).mean()))
    return 20 + math.e - funnel - math.exp(np.cos(2 * math.pi * x).mean())


def styblinski_tang(x: Array) -> float:
    return float(((x**4 - 16 * x**2 + 5 * x) / 2 + 39.166166).sum())


def levy(x: Array) -> float:
    """Zero at the origin."""
    w = x / 4
    inner = w[:-1] ** 2 * (1 + 10 * np.sin(math.pi * w[:-1] + 1) ** 2)
    last = w[-1] ** 2 * (1 + math.sin(2 * math.pi * w[-1]) ** 2)
    return float(math.sin(math.pi * w[0]) ** 2 + inner.sum() + last)


def off_centre(dims: int) -> Array:
    """A point whose coordinates lie as far from 0 as uniform ones from -1 to 1 do, on average."""
    return np.linspace(0.2, 0.8, dims) * (-1) ** np.arange(dims)


_NETWORK = {
    "rate": Dimension(1e-5, 1e-1, log=True),
    "decay": Dimension(1e-6, 1e-1, log=True),
    "dropout": Dimension(0, 0.6),
    "layers": Dimension(1, 8, integer=True),
    "width": Dimension(32, 512, log=True, integer=True, step=16),
    "activation": Dimension(choices=("relu", "gelu", "tanh", "silu")),
    "optimiser": Dimension(choices=("sgd", "adam", "rmsprop")),
}


def _network(point: Point) -> float:
    """Shaped like a network's settings: the best rate depends on the optimiser and the depth."""
    penalty, best_rate = {"sgd": (0.3, -1.5), "adam": (0, -3.6), "rmsprop": (0.15, -3)}[
        str(point["optimiser"])
    ]
    depth = math.log2(float(point["layers"]) / 3)
    return (
        penalty
        + {"relu": 0.1, "gelu": 0, "tanh": 0.4, "silu": 0.05}[str(point["activation"])]
        + 0.5 * (math.log10(float(point["rate"])) - best_rate + 0.2 * depth) ** 2
        + 0.04 * (math.log10(float(point["decay"])) + 2) ** 2
        + 3 * (float(point["dropout"]) - 0.1) ** 2
        + 0.15 * depth**2
        + 0.08 * math.log2(float(point["width"]) / 256) ** 2
    )


def _cliff(x: Array) -> float:
    """Like a learning rate: best just short of diverging. A third of the box fails."""
    if x[0] + 0.5 * x[1] > 0.92:
        return math.nan
    return float(np.array([4, 2, 1, 1]) @ (x - np.array([0.72, 0.25, 0.8, 0.15])) ** 2)


SCORED = (
    in_box("branin-2", 2, 0, 1, branin),
    in_box("hartmann-6", 6, 0, 1, hartmann),
    in_box("rosenbrock-4", 4, -2.048, 2.048, lambda x: rosenbrock(x - 2.048 * off_centre(4) + 1)),
    in_box("ackley-5", 5, -32.768, 32.768, lambda x: ackley(x - 32.768 * off_centre(5))),
    Problem("mixed-7", _NETWORK, _network),
    in_box("styblinski-tang-5", 5, -5, 5, styblinski_tang),
    in_box("levy-10", 10, -10, 10, lambda x: levy(x - 10 * off_centre(10))),
    in_box("failing-4", 4, 0, 1, _cliff),
)
