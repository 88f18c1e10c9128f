"""The searches that are compared, behind one ask-and-tell interface."""

import math
import warnings
from typing import Protocol

import numpy as np
import optuna
from optuna import distributions

from runner.search.algorithms.encoding import UnitCube
from runner.search.algorithms.samplers import Observation, suggest
from runner.space import Dimension, Point, Space


class Method(Protocol):
    def ask(self) -> Point | None:
        """The next trial, or None to wait until another has finished."""

    def tell(self, trial: int, loss: float) -> None: ...


class Ours:
    def __init__(self, method: str, space: Space, seed: int) -> None:
        self.method, self.space, self.seed = method, space, seed
        self.history: list[Observation] = []

    def ask(self) -> Point | None:
        point = suggest(self.method, self.space, self.seed, self.history)
        assert point is not None
        self.history.append(Observation(point, None))
        return point

    def tell(self, trial: int, loss: float) -> None:
        self.history[trial] = Observation(self.history[trial].params, loss)


class Textbook:
    """Twenty particles in generations, with Clerc and Kennedy's constriction constants."""

    SIZE = 20

    def __init__(self, space: Space, seed: int) -> None:
        self.cube, self.rng = UnitCube(space), np.random.default_rng(seed)
        self.here = self.rng.random((self.SIZE, len(space)))
        self.velocity = (self.rng.random(self.here.shape) - self.here) / 2
        self.best, self.best_loss = self.here.copy(), np.full(self.SIZE, np.inf)
        self.asked = self.told = 0

    def ask(self) -> Point | None:
        if self.asked and self.asked % self.SIZE == 0:
            if self.told < self.asked:
                return None
            own, social = 1.496 * self.rng.random((2, *self.here.shape))
            self.velocity = (
                0.7298 * self.velocity
                + own * (self.best - self.here)
                + social * (self.best[self.best_loss.argmin()] - self.here)
            )
            self.here = np.clip(self.here + self.velocity, 0, 1)
        self.asked += 1
        return self.cube.point(self.here[(self.asked - 1) % self.SIZE])

    def tell(self, trial: int, loss: float) -> None:
        self.told += 1
        particle = trial % self.SIZE
        if loss < self.best_loss[particle]:
            self.best[particle], self.best_loss[particle] = self.here[particle], loss


class Optuna:
    """One live study, as Optuna's own users would run it."""

    def __init__(self, sampler: str, space: Space, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        warnings.filterwarnings("ignore", message="Clip non-finite values")
        self.study = optuna.create_study(
            sampler=optuna.samplers.GPSampler(seed=seed)
            if sampler == "gp"
            else optuna.samplers.TPESampler(seed=seed, multivariate=True, constant_liar=True)
        )
        self.space = space

    def ask(self) -> Point | None:
        params = self.study.ask({name: _distribution(d) for name, d in self.space.items()}).params
        return {
            name: params[name] * d.step if d.step else params[name]
            for name, d in self.space.items()
        }

    def tell(self, trial: int, loss: float) -> None:
        # Optuna ignores a trial marked as failed. Ranked last, it teaches what to avoid.
        self.study.tell(trial, loss if math.isfinite(loss) else math.inf)


def _distribution(d: Dimension) -> distributions.BaseDistribution:
    if d.choices is not None:
        return distributions.CategoricalDistribution(d.choices)
    assert d.low is not None and d.high is not None
    if d.integer or d.step:
        step = d.step or 1
        return distributions.IntDistribution(round(d.low / step), round(d.high / step), log=d.log)
    return distributions.FloatDistribution(d.low, d.high, log=d.log)
