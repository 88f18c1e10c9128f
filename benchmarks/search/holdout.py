"""Functions that only confirm a result. Never choose the swarm's constants by them."""

import math

import numpy as np

from benchmarks.search.problems import Problem, in_box, off_centre
from runner.search.algorithms.encoding import Array
from runner.space import Dimension, Point


def _turned(x: Array) -> Array:
    """Moved off the centre and rotated, so that no setting can be tuned alone."""
    order = np.arange(len(x))
    cosines = np.cos(math.pi * np.outer(order + 0.5, order + 0.5) / len(x))
    return np.asarray(math.sqrt(2 / len(x)) * cosines @ (x + off_centre(len(x))))


def _goldstein_price(point: Array) -> float:
    x, y = point
    a = 1 + (x + y + 1) ** 2 * (19 - 14 * x + 3 * x**2 - 14 * y + 6 * x * y + 3 * y**2)
    b = 30 + (2 * x - 3 * y) ** 2 * (18 - 32 * x + 12 * x**2 + 48 * y - 36 * x * y + 27 * y**2)
    return float(a * b - 3)


def _ellipsoid(x: Array) -> float:
    return float(np.logspace(0, 2, len(x)) @ _turned(x) ** 2)


def _rastrigin(x: Array) -> float:
    z = 5.12 * _turned(x)
    return float((z**2 + 10 - 10 * np.cos(2 * math.pi * z)).sum())


def _terraces(x: Array) -> float:
    return float(np.floor(6 * np.abs(x - off_centre(len(x)))).sum())


def _idle_agent(x: Array) -> float:
    """Over half of the box ties, like agents that never trade; some of the rest does far worse."""
    if x[0] + x[1] > -0.2:
        return 1.0
    return float(((x - np.array([-0.7, -0.3, 0.6, -0.5])) ** 2).sum() ** 2)


def _three_matter(x: Array) -> float:
    return float(np.abs(_turned(x[[2, 7, 9]])).sum())


def _on_bounds(x: Array) -> float:
    return float(x[0] + (1 - x[1]) ** 2 + math.sqrt(x[2]) + 4 * ((x[3:] - 0.8) ** 2).sum())


def _bowl(x: Array) -> float:
    return float((_turned(x) ** 2).sum())


_SWITCHES = {
    **{f"switch{i}": Dimension(choices=tuple("abcde"[: i + 2])) for i in range(4)},
    "count": Dimension(1, 200, log=True, integer=True),
    "share": Dimension(0, 1),
}


def _switches(point: Point) -> float:
    picks = ["abcde".index(str(point[f"switch{i}"])) for i in range(4)]
    costs = ([0.5, 0], [0, 0.8, 0.3], [0.6, 0.2, 0, 1], [0.4, 0.9, 0.1, 0, 0.7])
    return (
        sum(cost[pick] for cost, pick in zip(costs, picks, strict=True))
        + 3 * (float(point["share"]) - (0.15, 0.5, 0.9)[picks[1]]) ** 2
        + 0.3 * abs(math.log(float(point["count"]) / 70))
    )


HOLDOUT = (
    in_box("goldstein-price-2", 2, -2, 2, _goldstein_price),
    in_box("rotated-rastrigin-3", 3, -1, 1, _rastrigin),
    in_box("idle-agent-4", 4, -1, 1, _idle_agent),
    in_box("terraces-5", 5, -1, 1, _terraces),
    in_box("on-bounds-5", 5, 0, 1, _on_bounds),
    Problem("switches-6", _SWITCHES, _switches),
    in_box("rotated-ellipsoid-8", 8, -1, 1, _ellipsoid),
    in_box("three-of-12", 12, -1, 1, _three_matter),
    in_box("bowl-12", 12, -1, 1, _bowl),
)
