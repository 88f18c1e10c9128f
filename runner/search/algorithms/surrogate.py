"""Estimates the expected improvement of a new trial from the trials so far."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import erfcx, log_ndtr

from runner.search.algorithms.encoding import Array
from runner.search.algorithms.gaussian import GaussianProcess, lowest_and_spread

_REMEMBERED = 250  # trials of each kind, which bounds the cost of a suggestion
_PESSIMISM = 1.0  # deviations above the mean loss at which we expect an unexplored place
_CAUTION = 3  # a power of the chance to finish: losses tend to fall right up to a cliff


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
