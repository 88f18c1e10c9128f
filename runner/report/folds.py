"""Walk-forward folds, one after the other: what retraining before each would have earned."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.result import Equity, Result, Scores


@dataclass(frozen=True)
class Fold:
    test: Scores  # of its first seed; all seeds have the same bars
    seeds: list[float]  # the net profit of each
    equity: Equity  # their mean, carrying on from where the fold before ended

    @property
    def net_usd(self) -> float:
        return float(np.mean(self.seeds))


def folds_of(results: Sequence[Result]) -> list[Fold]:
    """The earliest first. Seeds are averaged, as they are for the verdict."""
    by_start: dict[str, list[tuple[Scores, Equity]]] = {}
    for result in results:
        if (test := result["test"]) and (equity := result["equity"]):
            by_start.setdefault(test["start"], []).append((test, equity))
    folds: list[Fold] = []
    for start in sorted(by_start):
        tests, curves = zip(*by_start[start], strict=True)
        usd = {}
        for name in curves[0]["usd"]:
            before = folds[-1].equity["usd"][name][-1] if folds else 0.0
            usd[name] = (before + np.mean([each["usd"][name] for each in curves], axis=0)).tolist()
        profits = [each["net_pnl_usd"] for each in tests]
        folds.append(Fold(tests[0], profits, {"stamps": curves[0]["stamps"], "usd": usd}))
    return folds
