"""The charts on the pages: what a model earned, how its search went, and its calibration."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from itertools import accumulate, compress, cycle, pairwise

import numpy as np

from runner.judge.score_kinds import UNITS, unit_of
from runner.market.clock import DAY_S
from runner.report.charts import Chart, Series, plot, short_dollars
from runner.report.sweep import Fold, Together, epoch_s, over_time
from runner.result import Equity, ForecastDay, Result, Rivals, Scores, TradeScores

NAMES = {
    "model": "This model",
    "flat": "Flat",
    "buy_and_hold": "Buy and hold",
    "momentum": "30-bar momentum",
    "unconditional": "Unconditional",
    "ewma": "EWMA volatility",
    "linear": "Linear model",
    "trees": "Boosted trees",
}
_TONES = {"flat": "faint", "unconditional": "faint", "model": "main"}
_TONES |= {"buy_and_hold": "second", "ewma": "second", "momentum": "third", "linear": "third"}
_QUANTILES = (10, 50, 90)
_STRATEGIES = ("flat", "momentum", "buy_and_hold", "model")
_PALETTE = ("first", "second", "third", "fourth", "loss", "gain")
_BY_BAR = "bars, by UTC date"  # which leaves out nights and weekends


def equity_chart(equity: Equity, model: str = NAMES["model"]) -> Chart | None:
    names = NAMES | {"model": model}
    series = [
        Series(names[name], list(enumerate(equity["usd"][name])), _TONES[name])
        for name in _STRATEGIES
    ]
    return _dated(series, _BY_BAR, lambda x: epoch_s(equity["stamps"][round(x)]))


def hour_chart(trades: TradeScores) -> Chart | None:
    hours = list(enumerate(trades["by_hour"]))
    series = [
        Series("Loss", [(hour, usd) for hour, usd in hours if usd < 0], "loss", "bars"),
        Series("Gain", [(hour, usd) for hour, usd in hours if usd >= 0], "gain", "bars"),
    ]
    title = f"hour of the day in {trades['zone']}"
    return plot(series, title, "{:02.0f}".format, short_dollars, range(0, 24, 3))


def rivals_chart(rivals: Rivals) -> Chart | None:
    """Plot the new and the promoted model against time, since their bar lengths may differ."""
    series = [
        Series("Promoted model", over_time(rivals["promoted"]["equity"]), "second"),
        Series("New model", over_time(rivals["new"]["equity"]), "main"),
    ]
    return _dated(series, "UTC date")


def folds_chart(folds: Sequence[Fold]) -> Chart | None:
    starts = np.cumsum([0, *(fold.test["bars"] for fold in folds)]).tolist()
    bars: list[float] = []
    for start, fold in zip(starts, folds, strict=False):
        last = start + fold.test["bars"] - 1
        bars += np.linspace(start, last, len(fold.equity["stamps"])).tolist()
    seconds = [epoch_s(stamp) for fold in folds for stamp in fold.equity["stamps"]]
    series = []
    for name in _STRATEGIES:
        usd = (usd for fold in folds for usd in fold.equity["usd"][name])
        series.append(Series(NAMES[name], list(zip(bars, usd, strict=True)), _TONES[name]))
    return _dated(series, _BY_BAR, lambda x: float(np.interp(x, bars, seconds)), starts[1:-1])


def together_chart(together: Together) -> Chart | None:
    """Plot all runs, coloured by run if the palette suffices, and else by instrument."""
    groups = [(curve.name, [curve]) for curve in together.curves]
    if len(groups) > len(_PALETTE):
        groups = [(holding.instrument, holding.curves) for holding in together.holdings]
    toned = zip(groups, cycle(_PALETTE))
    series = [Series(name, c.points, tone) for (name, curves), tone in toned for c in curves]
    total = [] if together.obstacle else [Series("Total", together.total(), "total")]
    return _dated([*reversed(series), *total], "UTC date")


def _dated(
    series: Sequence[Series],
    title: str,
    seconds_at: Callable[[float], float] = float,
    dividers: Sequence[float] = (),
    y_label: Callable[[float], str] = short_dollars,
) -> Chart | None:
    """Plot against dates, with labels whose precision suits the period."""
    xs = [x for each in series for x, _ in each.points]
    first, last = min(xs), max(xs)
    days = (seconds_at(last) - seconds_at(first)) / DAY_S
    form = "%m-%d %H:%M" if days < 8 else "%m-%d" if days < 365 else "%Y-%m"
    shares = (0.1, 0.5, 0.9) if days < 8 else (0.02, 0.26, 0.5, 0.74, 0.98)

    def label(x: float) -> str:
        return datetime.fromtimestamp(seconds_at(x), UTC).strftime(form)

    marks = sorted({first + (last - first) * share for share in shares})
    return plot(series, title, label, y_label, marks, dividers)


def calibration_chart(test: Scores) -> Chart | None:
    series = [Series("Perfect", [(q, 0.0) for q in _QUANTILES], "faint")]
    for name in ("linear", "ewma", "model") if "coverage" in test else ():
        shares = zip(_QUANTILES, test["coverage"][name], strict=True)
        misses = [(q, 100 * share - q) for q, share in shares]
        series += [Series(NAMES[name], misses, _TONES[name], mark) for mark in ("dots", "line")]
    return plot(series, "quantile", "{:g}%".format, lambda y: f"{y:+g}" if y else "0", _QUANTILES)


def day_chart(day: ForecastDay, factor: float) -> Chart | None:
    """The forecast range as a band, and each outcome as a dot. `factor` gives the axis's unit."""
    low, high, outcomes = factor * np.array([day["q10"], day["q90"], day["outcomes"]])
    is_inside = (low <= outcomes) & (outcomes <= high)
    dots = list(enumerate(outcomes))
    series = [
        Series("q10 to q90", [*enumerate(low), *reversed([*enumerate(high)])], "main", "area"),
        Series("Outside", [*compress(dots, ~is_inside)], "second", "dots"),
        Series(f"Inside, {is_inside.mean():.0%}", [*compress(dots, is_inside)], "total", "dots"),
    ]
    return _dated(
        series, _BY_BAR, lambda x: epoch_s(day["stamps"][round(x)]), y_label="{:,g}".format
    )


def learning_chart(result: Result) -> Chart | None:
    series, shown = [], unit_of(result).shown
    for trial in sorted(result["trials"], key=lambda t: t["number"] == result["best_trial"]):
        best = trial["number"] == result["best_trial"]
        name, tone = ("Best trial", "main") if best else ("Other trials", "faint")
        points = [(epoch["number"], shown(epoch["objective"])) for epoch in trial["epochs"]]
        series += [Series(name, points[-1:], tone, "dots"), Series(name, points, tone)]
    return plot(series, "epoch", y_label=_score_label(result))


def progress_chart(result: Result) -> Chart | None:
    unit = unit_of(result)

    def scores(status: str) -> list[tuple[float, float]]:
        trials = (trial for trial in result["trials"] if trial["status"] == status)
        return [(trial["number"], unit.shown(trial["objective"])) for trial in trials]

    done, better = scores("done"), max if unit.better == "higher" else min
    best = list(accumulate(done, lambda a, b: (b[0], better(a[1], b[1]))))
    steps = [p for a, b in pairwise(best) for p in (a, (b[0], a[1]))]
    steps += [best[-1], (result["trials"][-1]["number"], best[-1][1])]
    series = [
        Series("Stopped early", scores("pruned"), "faint", "dots"),
        Series("Trained to its end", done, "second", "dots"),
        Series("Best so far", steps, "main"),
    ]
    return plot(series, "trial", y_label=_score_label(result))


def _score_label(result: Result) -> Callable[[float], str]:
    """Choose a short format for the run's scores on an axis."""
    return short_dollars if unit_of(result) is UNITS["dollars"] else "{:.7g}".format
