"""One search on simulated workers, and how searches are scored."""

import heapq
import math
from collections import deque
from collections.abc import Iterable
from statistics import geometric_mean

import numpy as np

from benchmarks.search.methods import Method, Ours
from benchmarks.search.problems import Problem
from runner.search.order import lag_of

TRIALS = 30
WORKERS = 3
REGRET_FLOOR = 1e-4
RATIO_FLOOR = 0.1


def race(
    method: Method,
    problem: Problem,
    seed: int,
    noise: float,
    trials: int = TRIALS,
    workers: int = WORKERS,
) -> float:
    """The true regret of the trial that looked best, which is the one that a user would keep.

    For a given seed, every method meets the same durations and the same noise. The durations
    stand for a real search's logical clock, so our methods get results as `runner.search.order` has
    them, some a little late. The others get each result at once.
    """
    durations, luck = durations_of(problem, seed, trials)
    errors = noise * luck
    running: list[tuple[float, int]] = []
    regrets: list[float] = []
    now, ended = 0.0, deque[int]()
    lag = lag_of(workers) if isinstance(method, Ours) else 0
    while running or len(regrets) < trials:
        free = len(running) < workers and len(regrets) < trials
        if free and (point := method.ask()) is not None:
            heapq.heappush(running, (now + durations[len(regrets)], len(regrets)))
            regrets.append(problem.regret(point))
        else:
            now, trial = heapq.heappop(running)
            ended.append(trial)
            while len(ended) > (lag if len(regrets) < trials else 0):
                trial = ended.popleft()
                method.tell(trial, float(regrets[trial] + errors[trial]))
    if np.isnan(regrets).all():
        return math.inf
    return max(regrets[np.nanargmin(regrets + errors)], REGRET_FLOOR)


def durations_of(problem: Problem, seed: int, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """Each trial's duration, and its noise in standard deviations."""
    rng = np.random.default_rng([seed, *problem.name.encode()])
    return rng.lognormal(0, 0.5, trials), rng.normal(0, 1, trials)


def score(ratios: Iterable[float]) -> float:
    """The floor keeps one easy function from carrying the mean."""
    return geometric_mean(max(ratio, RATIO_FLOOR) for ratio in ratios)
