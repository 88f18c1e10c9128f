"""Estimates the expected improvement of a new trial from the trials so far."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.special import erfcx, log_ndtr

from runner.search.algorithms.encoding import Array

_REMEMBERED = 250  # trials of each kind, which bounds the cost of a suggestion
_PESSIMISM = 1.0  # deviations above the mean loss at which we expect an unexplored place
_CAUTION = 3  # a power of the chance to finish: losses tend to fall right up to a cliff
_FITTED = 60  # rows that choose the kernel; the cost grows with the cube of their number
_JITTER = 1e-6  # keeps the covariance of nearly equal rows invertible


class Surrogate:
    """Fitted to rows of the unit cube. A loss is NaN if its trial is `running` or has failed."""

    def __init__(
        self, rows: Array, losses: Array, running: NDArray[np.bool_], unordered: NDArray[np.bool_]
    ) -> None:
        done = np.isfinite(losses)
        failed = ~done & ~running
        scores = warp(losses[done]) - _PESSIMISM
        some = lowest_and_spread(scores, _REMEMBERED)
        self.loss = GaussianProcess(rows[done][some], scores[some], unordered)
        self.ranking = np.full(len(rows), np.inf)  # each trial's score, with its luck taken out
        self.ranking[np.flatnonzero(done)[some]] = self.loss.denoised

        # A made-up loss for a failure would bend the surface, even where it was an accident.
        # A process of their own tells failures that cluster from those that strike anywhere.
        self._success = None
        if failed.any():
            ended = np.flatnonzero(~running)[-_REMEMBERED:]
            self._success = GaussianProcess(rows[ended], np.where(done[ended], 1.0, -1), unordered)
            self._believe(rows[failed], at_best=self.ranking.min())
        self._believe(rows[running], at_best=-math.inf)

    def promise(self, rows: Array) -> Array:
        """The log of each row's expected improvement, discounted for its chance of failing."""
        mean, variance = self.loss.predict(rows)
        z = np.clip((self.loss.denoised.min() - mean) / np.sqrt(variance), -1e4, 20)
        # pdf(z) + z cdf(z), with exp(-z²/2) taken out so that hopeless rows are still ranked.
        rest = 1 / math.sqrt(2 * math.pi) + z / 2 * erfcx(-z / math.sqrt(2))
        promise: Array = np.log(np.sqrt(variance) * rest) - z**2 / 2
        if self._success is not None:
            mean, variance = self._success.predict(rows)
            promise += _CAUTION * log_ndtr(mean / np.sqrt(variance + self._success.noise))
        return promise

    def _believe(self, rows: Array, at_best: float) -> None:
        """Impute the predicted loss for trials without one, so that no new trial goes near them."""
        if len(rows := rows[-_REMEMBERED:]):
            self.loss.learn(rows, np.maximum(self.loss.predict(rows)[0], at_best))


def warp(losses: Array) -> Array:
    """Standard scores in the order of the losses, with the bad outliers pulled in.

    The result does not depend on the losses' unit or origin. They must not all be equal.
    """
    gaps = losses / 2 - losses.min() / 2  # halved, so that no difference overflows
    above = np.log(gaps[gaps > 0])
    quartile, median = np.quantile(above, [0.25, 0.5]) if len(above) else (0, 0)
    typical = min(median, quartile + 2)  # the median itself may be an outlier
    scores = np.zeros(len(losses))
    scores[gaps > 0] = np.tanh(np.logaddexp(0, above - typical) / 4)
    return np.asarray((scores - scores.mean()) / (scores.std() or 1))


class GaussianProcess:
    """Regression in the unit cube, with a prior mean of zero.

    The covariance is the sum of two Matérn-5/2 kernels. The joint one sees all settings at once.
    The separate one adds an effect for each setting alone, so that every trial teaches it about
    every setting: thirty points are dense along an axis, and sparse in a cube.
    """

    def __init__(self, rows: Array, scores: Array, unordered: NDArray[np.bool_]) -> None:
        self._unordered = unordered
        some = lowest_and_spread(scores, _FITTED)
        self._kernel = _fit(self._gaps(rows[some], rows[some]), scores[some])
        self.noise = self._kernel.noise  # the variance of a score about its row's true one
        self._rows, self._scores = rows[:0], scores[:0]
        self.learn(rows, scores)

    def learn(self, rows: Array, scores: Array) -> None:
        """Take in more rows, and keep the kernel."""
        self._rows = np.vstack([self._rows, rows])
        self._scores = np.append(self._scores, scores)
        covariance = self._kernel(self._gaps(self._rows, self._rows))
        self._whitener = _whitener(covariance + (self.noise + _JITTER) * np.eye(len(covariance)))
        self._weights = self._whitener.T @ (self._whitener @ self._scores)
        self.denoised: Array = covariance @ self._weights  # of every row so far

    def predict(self, rows: Array) -> tuple[Array, Array]:
        """The mean and the variance of each row's true score."""
        across = self._kernel(self._gaps(rows, self._rows))
        explained = np.square(across @ self._whitener.T).sum(axis=1)
        variance = self._kernel.joint + self._kernel.separate - explained
        return across @ self._weights, np.maximum(variance, 1e-12)

    def _gaps(self, a: Array, b: Array) -> Array:
        """Squared distances along each axis. Any two choices are equally far apart."""
        gaps: Array = np.square(a[:, None] - b[None])  # (a, b, dims)
        gaps[..., self._unordered] = 0.5 * (gaps[..., self._unordered] > 1e-18)
        return gaps


def lowest_and_spread(scores: Array, count: int) -> NDArray[np.intp]:
    """The positions of at most `count` scores: half are the lowest, half span the rest."""
    order = np.argsort(scores, kind="stable")
    if len(order) <= count:
        return order
    rest = np.linspace(count // 2, len(order) - 1, count - count // 2).astype(int)
    return np.concatenate([order[: count // 2], order[rest]])


class _Kernel:
    def __init__(self, logs: Array) -> None:
        self.lengths = np.exp(logs[:-4])
        # Three variances, and the separate kernel's lengths as a share of the joint one's.
        self.joint, self.separate, self.noise, self.share = np.exp(logs[-4:]).tolist()

    def __call__(self, gaps: Array) -> Array:
        r, q = self._distances(gaps)
        each = (1 + q + q * q / 3) * np.exp(-q)
        return np.asarray(
            self.joint * (1 + r + r * r / 3) * np.exp(-r) + self.separate * each.mean(axis=-1)
        )

    def misfit(self, gaps: Array, scores: Array) -> tuple[float, Array]:
        """The negative log likelihood of the scores, and its gradient in this kernel's `logs`."""
        count, dims = len(scores), len(self.lengths)
        gaps = gaps.reshape(-1, dims)
        r, q = self._distances(gaps)  # (pairs,), (pairs, dims)
        r_decay, q_decay, q_third = self.joint * np.exp(-r), np.exp(-q), q * q / 3
        joint = (1 + r + r * r / 3) * r_decay
        separate = ((1 + q + q_third) * q_decay) @ np.full(dims, self.separate / dims)
        noise = (self.noise + _JITTER) * np.eye(count)
        whitener = _whitener((joint + separate).reshape(count, count) + noise)
        inverse = whitener.T @ whitener
        weights = inverse @ scores
        misfit = scores @ weights / 2 - np.log(whitener.diagonal()).sum()

        slope = (inverse - np.outer(weights, weights)) / 2  # of the misfit, in each covariance
        pairs = slope.ravel()
        by_joint = 5 / 3 * (pairs * (1 + r) * r_decay) @ gaps / self.lengths**2
        by_separate = self.separate / dims * pairs @ (q_third * (1 + q) * q_decay)
        others = [pairs @ joint, pairs @ separate, self.noise * slope.trace(), by_separate.sum()]
        return float(misfit), np.append(by_joint + by_separate, others)

    def _distances(self, gaps: Array) -> tuple[Array, Array]:
        scales = 5 / self.lengths**2
        return np.sqrt(gaps @ scales), np.sqrt(gaps * (scales / self.share**2))


def _fit(gaps: Array, scores: Array) -> _Kernel:
    """The likeliest kernel under a log-normal prior, which decides most of it at ten trials."""
    dims = gaps.shape[-1]
    length = 0.3 * math.sqrt(dims)  # distances in a cube grow with the root of its dimension
    centre = np.log([*[length] * dims, 1, 1, 0.03, 0.4 / length])
    spread = np.array([*[0.8] * dims, 1, 1.5, 2.5, 0.5])

    def cost(z: Array) -> tuple[float, Array]:
        misfit, gradient = _Kernel(centre + spread * z).misfit(gaps, scores)
        return misfit + float(z @ z) / 2, spread * gradient + z

    limits = {"bounds": [(-4, 4)] * len(centre), "options": {"maxiter": 12, "ftol": 3e-3}}
    best = minimize(cost, np.zeros(len(centre)), jac=True, method="L-BFGS-B", **limits)
    # Rounded, so that a last digit that differs between processors rarely changes a trial.
    return _Kernel(centre + spread * best.x.round(3))


def _whitener(covariance: Array) -> Array:
    """The inverse of the Cholesky factor."""
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0])
