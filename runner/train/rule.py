"""The rule that turns a forecast into a position, and whether a model may trade at all."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runner.market.dataset import Dataset
from runner.market.positions import resolve_positions, with_memory
from runner.market.profit import gross_profit, merit, net_profit
from runner.result import Significance

_QUIET_SHARES = (0.2, 0.4, 0.6, 0.8, 0.9, 0.97)  # of rows whose signal is too weak to enter on
_LEVEL = 0.025  # the chance that any of the tries passes by luck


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


# The positions on validation under each rule. An agent's one candidate is None, its own policy.
Candidates = Mapping[Rule | None, NDArray[np.int8]]


def candidate_rules(dataset: Dataset, quantiles: NDArray[np.float32]) -> Candidates:
    """A forecaster's candidates, from its forecasts at `with_memory` of the validation rows."""
    rows, centre = dataset.splits.validation, dataset.target.centre if dataset.target else 0.0
    tradable = dataset.features.tradable[with_memory(rows).start : rows.stop]
    strengths = abs(_signal(quantiles, centre))[tradable]
    entries = np.quantile(strengths, _QUIET_SHARES).tolist() if len(strengths) else [0.0]
    rules = (Rule(enter, leave) for enter in entries for leave in (0.0, -enter / 2))
    return {rule: rule.positions(quantiles, centre, tradable) for rule in rules}


def best_merit(dataset: Dataset, quantiles: NDArray[np.float32]) -> float:
    """The merit of the best rule on validation, or 0 for staying flat."""
    candidates = candidate_rules(dataset, quantiles).values()
    return max(0.0, *(merit(dataset, dataset.splits.validation, each) for each in candidates))


def choose_rule(
    dataset: Dataset, candidates: Candidates, rivals: int, require_evidence: bool
) -> tuple[dict[str, Any] | None, Significance]:
    """The rule to trade by, as a bundle holds it, and the test of the best candidate.

    The weights were chosen among `rivals` on the same validation bars, so each of those counts as
    a try of each rule (a Bonferroni correction). Where a position foretells nothing, the bars'
    gross profits are uncorrelated, so the root of their squares is their sum's standard deviation.
    """
    rows, tries = dataset.splits.validation, rivals * len(candidates)
    deviations = -NormalDist().inv_cdf(_LEVEL / tries)
    tests: list[Significance] = [
        {
            "rule": asdict(rule) if rule else None,
            "tries": tries,
            "net_usd": float(net_profit(dataset, rows, held).sum()),
            "luck_usd": deviations * float(np.linalg.norm(gross_profit(dataset, rows, held))),
        }
        for rule, held in sorted(candidates.items(), key=lambda c: -merit(dataset, rows, c[1]))
    ]
    for test in tests:
        if test["net_usd"] > (test["luck_usd"] if require_evidence else 0):
            return test["rule"], test
    return asdict(Rule()), tests[0]


def _signal(quantiles: NDArray[np.float32], centre: float) -> NDArray[np.float64]:
    low, median, high = quantiles.astype(np.float64).T
    signal = np.divide(median - centre, high - low, out=np.zeros(len(median)), where=high > low)
    return np.asarray(signal)
