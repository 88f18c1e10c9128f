"""A Gaussian process that guesses a trial's loss from the trials around it."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import erfcx, ndtr

from runner.search.cube import Array

_FIT_TRIALS = 80


def warp(losses: Array) -> Array:
    """Standard scores that keep the order of the losses but tame the bad outliers."""
    gaps = losses / np.abs(losses).max()
    gaps = gaps - gaps.min()
    typical = np.median(gaps[gaps > 0])
    scores = np.log(gaps + 0.5 * typical)
    return np.asarray((scores - scores.mean()) / scores.std())


class Surrogate:
    def __init__(self, rows: Array, scores: Array, unordered: NDArray[np.bool_]) -> None:
        self.unordered = unordered
        some = np.argsort(scores, kind="stable")[
            np.linspace(0, len(rows) - 1, min(len(rows), _FIT_TRIALS)).astype(int)
        ]
        gaps = self._gaps(rows[some], rows[some])
        dims = rows.shape[1]
        centre = np.array([math.log(0.3 * math.sqrt(dims))] * dims + [0.0, -5.0])
        spread = np.array([0.8] * dims + [1.0, 2.5])
        fit = minimize(
            _misfit, centre, (gaps, scores[some], centre, spread), "L-BFGS-B", jac=True,
            bounds=[(-4, 4)] * dims + [(-3, 4), (-12, 1)], options={"maxiter": 15, "ftol": 1e-3},
        )  # fmt: skip
        logs = fit.x.round(3)
        self.weights = np.exp(-2 * logs[:-2])
        self.signal, self.noise = np.exp(logs[-2:])
        self._condition(rows, scores)

    def believe(self, rows: Array, floor: float = -math.inf) -> None:
        if len(rows):
            guesses = np.maximum(self.predict(rows)[0], floor)
            self._condition(np.vstack([self.rows, rows]), np.append(self.scores, guesses))

    def predict(self, rows: Array) -> tuple[Array, Array]:
        across = self._kernel(rows, self.rows)
        variance = self.signal - np.square(across @ self.whiten.T).sum(axis=1)
        return across @ self.alpha, np.sqrt(np.maximum(variance, 1e-12))

    def promise(self, rows: Array) -> Array:
        mean, deviation = self.predict(rows)
        z = (self.best - mean) / deviation
        low = np.clip(z, -1e4, 0)
        tail = -0.5 * low**2 + np.log(0.3989422804014327 + 0.5 * low * erfcx(-low / math.sqrt(2)))
        high = np.maximum(z, 0)
        body = np.log(high * ndtr(high) + 0.3989422804014327 * np.exp(-0.5 * high**2))
        return np.asarray(np.log(deviation) + np.where(z < 0, tail, body))

    def _condition(self, rows: Array, scores: Array) -> None:
        self.rows, self.scores = rows, scores
        kernel = self._kernel(rows, rows)
        self.whiten = _whitener(kernel + self.noise * np.eye(len(rows)))
        self.alpha = self.whiten.T @ (self.whiten @ scores)
        self.best = (kernel @ self.alpha).min()

    def _gaps(self, a: Array, b: Array) -> Array:
        gaps = np.square(a[:, None] - b[None])
        gaps[..., self.unordered] = 0.5 * (gaps[..., self.unordered] > 1e-18)
        return gaps

    def _kernel(self, a: Array, b: Array) -> Array:
        r = np.sqrt(5 * self._gaps(a, b) @ self.weights)
        return np.asarray(self.signal * (1 + r + r * r / 3) * np.exp(-r))


def _whitener(covariance: Array) -> Array:
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0])


def _misfit(
    logs: Array, gaps: Array, scores: Array, centre: Array, spread: Array
) -> tuple[float, Array]:
    weights, (signal, noise) = np.exp(-2 * logs[:-2]), np.exp(logs[-2:])
    r = np.sqrt(5 * gaps @ weights)
    decay = signal * np.exp(-r)
    kernel = (1 + r + r * r / 3) * decay
    whiten = _whitener(kernel + noise * np.eye(len(scores)))
    inverse = whiten.T @ whiten
    alpha = inverse @ scores
    pull = 0.5 * (inverse - np.outer(alpha, alpha))
    lengths = 5 / 3 * weights * np.tensordot(pull * (1 + r) * decay, gaps)
    gradient = np.append(lengths, [(pull * kernel).sum(), noise * pull.trace()])
    z = (logs - centre) / spread
    misfit = 0.5 * scores @ alpha - np.log(whiten.diagonal()).sum() + 0.5 * z @ z
    return float(misfit), gradient + z / spread
