"""Charts of what a model earned: over time, by hour, and beside other models."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

import numpy as np

from runner.market.clock import DAY_S
from runner.report.charts import Chart, Series, plot, short_dollars
from runner.report.folds import Fold
from runner.report.names import NAMES, TONES
from runner.report.portfolio import Together, epoch_s, over_time
from runner.result import Equity, Rivals, TradeScores

_STRATEGIES = ("flat", "momentum", "buy_and_hold", "model")
_PALETTE = ("first", "second", "third", "fourth", "loss", "gain")
_BY_BAR = "bars, by UTC date"  # which leaves out nights and weekends


def equity_chart(equity: Equity, model: str = NAMES["model"]) -> Chart | None:
    names = NAMES | {"model": model}
    series = [
        Series(names[name], list(enumerate(equity["usd"][name])), TONES[name])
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
    """By the clock, since the two may trade bars of different lengths."""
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
        series.append(Series(NAMES[name], list(zip(bars, usd, strict=True)), TONES[name]))
    return _dated(series, _BY_BAR, lambda x: float(np.interp(x, bars, seconds)), starts[1:-1])


def together_chart(together: Together) -> Chart | None:
    """A colour for each run; if they are too many, for each instrument; and then for none."""
    groups = [(curve.name, [curve]) for curve in together.curves]
    if len(groups) > len(_PALETTE):
        groups = [(holding.instrument, holding.curves) for holding in together.holdings]
    if len(groups) > len(_PALETTE):
        series = [Series("Each run", curve.points, "faint") for curve in together.curves]
    else:
        toned = zip(groups, _PALETTE, strict=False)
        series = [Series(name, c.points, tone) for (name, curves), tone in toned for c in curves]
    total = [] if together.obstacle else [Series("Total", together.total(), "total")]
    return _dated([*reversed(series), *total], "UTC date")


def _dated(
    series: Sequence[Series],
    title: str,
    seconds_at: Callable[[float], float] = float,
    dividers: Sequence[float] = (),
) -> Chart | None:
    """Dollars against dates that are precise enough to differ, and few enough to fit."""
    xs = [x for each in series for x, _ in each.points]
    first, last = min(xs), max(xs)
    days = (seconds_at(last) - seconds_at(first)) / DAY_S
    form = "%m-%d %H:%M" if days < 8 else "%m-%d" if days < 365 else "%Y-%m"
    shares = (0.1, 0.5, 0.9) if days < 8 else (0.02, 0.26, 0.5, 0.74, 0.98)

    def label(x: float) -> str:
        return datetime.fromtimestamp(seconds_at(x), UTC).strftime(form)

    marks = sorted({first + (last - first) * share for share in shares})
    return plot(series, title, label, short_dollars, marks, dividers)
