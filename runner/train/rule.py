"""The rule that turns a forecaster's quantiles into a position."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runner.market.dataset import Dataset
from runner.market.positions import resolve_positions, with_memory
from runner.market.profit import merit

_QUIET_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.97)  # of rows whose signal is too weak to enter on


@dataclass(frozen=True)
class Rule:
    """The signal is the median forecast, as a share of the distance from q10 to q90.

    The forecast of an own target counts from `centre`, that column's mean in training.
    """

    enter: float | None = None  # take a side once the signal is beyond this; None stays flat
    leave: float = 0.0  # keep it until the signal, in its direction, is down to this

    def positions(
        self,
        quantiles: NDArray[np.float32],
        centre: float = 0.0,
        tradable: NDArray[np.bool_] | None = None,
    ) -> NDArray[np.int8]:
        """One for each row of `quantiles` but the first `MEMORY - 1`."""
        signal, held = _signal(quantiles, centre)[:, None], np.array([-1, 0, 1])
        if self.enter is None:
            return resolve_positions(np.zeros((len(signal), len(held)), np.int8))
        kept = np.where(signal * held > self.leave, held, 0)
        wanted = np.where(abs(signal) > self.enter, np.sign(signal), kept)
        return resolve_positions(wanted.astype(np.int8), tradable)


def choose_rule(dataset: Dataset, quantiles: NDArray[np.float32]) -> tuple[Rule, float]:
    """The best rule on validation and its merit, from forecasts at `with_memory` of its rows."""
    rows, centre = dataset.splits.validation, dataset.target.centre if dataset.target else 0.0
    tradable = dataset.features.tradable[with_memory(rows).start : rows.stop]
    strengths = abs(_signal(quantiles, centre))[tradable]
    entries = np.quantile(strengths, _QUIET_SHARES).tolist() if len(strengths) else []
    rules = [Rule(), *(Rule(enter, leave) for enter in entries for leave in (0.0, -enter / 2))]
    merits = (merit(dataset, rows, rule.positions(quantiles, centre, tradable)) for rule in rules)
    return max(zip(rules, merits, strict=True), key=lambda pair: pair[1])


def _signal(quantiles: NDArray[np.float32], centre: float) -> NDArray[np.float64]:
    low, median, high = quantiles.astype(np.float64).T
    signal = np.divide(median - centre, high - low, out=np.zeros(len(median)), where=high > low)
    return np.asarray(signal)
