"""Combines the runs of a sweep: a job's folds end to end, or several jobs as a portfolio."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import Literal

import numpy as np

from runner.report.charts import XY
from runner.result import Equity, Result, Scores

_POINTS = 400
Obstacle = Literal["one_instrument", "synthetic_and_real", "no_common_period"]


@dataclass(frozen=True)
class Fold:
    test: Scores  # of its first seed; all seeds have the same bars
    seeds: list[float]  # the net profit of each
    equity: Equity  # their mean, carrying on from where the fold before ended

    @property
    def net_usd(self) -> float:
        return float(np.mean(self.seeds))


def folds_of(results: Sequence[Result]) -> list[Fold]:
    """Group results into folds, the earliest first. Seeds are averaged, as for the verdict."""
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


@dataclass(frozen=True)
class Curve:
    name: str
    start: str
    end: str
    points: list[XY]  # epoch seconds, and the profit until then


@dataclass(frozen=True)
class Holding:
    """One contract of an instrument. Its runs are rivals, so it earns their mean."""

    instrument: str
    curves: list[Curve]

    @property
    def net_usd(self) -> float:
        return fmean(curve.points[-1][1] for curve in self.curves)


@dataclass(frozen=True)
class Together:
    holdings: list[Holding]
    obstacle: Obstacle | None  # why the holdings cannot be added up
    common: tuple[str, str]  # the latest start and the earliest end

    @property
    def curves(self) -> list[Curve]:
        return [curve for holding in self.holdings for curve in holding.curves]

    @property
    def same_days(self) -> bool:
        return len({(curve.start[:10], curve.end[:10]) for curve in self.curves}) == 1

    def total(self) -> list[XY]:
        """Sum the holdings' profits. A run counts 0 before its test, and its final profit after."""
        ends = [curve.points[at][0] for curve in self.curves for at in (0, -1)]
        times = np.linspace(min(ends), max(ends), _POINTS)
        usd = np.zeros(_POINTS)
        for holding in self.holdings:
            for curve in holding.curves:
                seconds, profit = np.array(curve.points).T
                usd += np.interp(times, seconds, profit, left=0) / len(holding.curves)
        return list(zip(times.tolist(), usd.tolist(), strict=True))


def together(names: Sequence[str], results: Sequence[Result]) -> Together | None:
    """Group the runs by instrument. None unless two were tested and one of them traded."""
    holdings: dict[str, Holding] = {}
    curves, synthetic = [], set()
    for name, result in zip(names, results, strict=True):
        if equity := result["equity"]:
            curve = Curve(name, equity["stamps"][0], equity["stamps"][-1], over_time(equity))
            # Bars that name no instrument can only be told apart by their contents.
            key = result["instrument"] or result["bars_sha256"]
            holding = Holding(result["instrument"] or name, [])
            holdings.setdefault(key, holding).curves.append(curve)
            curves.append(curve)
            synthetic.add(result["synthetic"])
    if len(curves) < 2 or not any(usd for curve in curves for _, usd in curve.points):
        return None
    start, end = max(curve.start for curve in curves), min(curve.end for curve in curves)
    obstacle: Obstacle | None = None
    if len(holdings) == 1:
        obstacle = "one_instrument"
    elif len(synthetic) > 1:
        obstacle = "synthetic_and_real"
    elif start >= end:
        obstacle = "no_common_period"
    return Together(list(holdings.values()), obstacle, (start, end))


def over_time(equity: Equity) -> list[XY]:
    """The model's profit against epoch seconds."""
    return list(zip(map(epoch_s, equity["stamps"]), equity["usd"]["model"], strict=True))


def epoch_s(stamp: str) -> float:
    return datetime.fromisoformat(stamp).timestamp()
