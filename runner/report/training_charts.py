"""Charts of how a search went, and of how well its forecasts are calibrated."""

from collections.abc import Callable
from itertools import accumulate, pairwise

from runner.judge.score_kinds import UNITS, unit_of
from runner.report.charts import Chart, Series, plot, short_dollars
from runner.report.names import NAMES, TONES
from runner.result import Result, Scores

_QUANTILES = (10, 50, 90)


def calibration_chart(test: Scores) -> Chart | None:
    series = [Series("Perfect", [(q, 0.0) for q in _QUANTILES], "faint")]
    for name in ("linear", "ewma", "model") if "coverage" in test else ():
        shares = zip(_QUANTILES, test["coverage"][name], strict=True)
        misses = [(q, 100 * share - q) for q, share in shares]
        series += [Series(NAMES[name], misses, TONES[name], mark) for mark in ("dots", "line")]
    return plot(series, "quantile", "{:g}%".format, lambda y: f"{y:+g}" if y else "0", _QUANTILES)


def learning_chart(result: Result) -> Chart | None:
    series = []
    for trial in sorted(result["trials"], key=lambda t: t["number"] == result["best_trial"]):
        best = trial["number"] == result["best_trial"]
        name, tone = ("Best trial", "main") if best else ("Other trials", "faint")
        points = [(epoch["number"], epoch["objective"]) for epoch in trial["epochs"]]
        series += [Series(name, points[-1:], tone, "dots"), Series(name, points, tone)]
    return plot(series, "epoch", y_label=_score_label(result))


def progress_chart(result: Result) -> Chart | None:
    def scores(status: str) -> list[tuple[float, float]]:
        return [(t["number"], t["objective"]) for t in result["trials"] if t["status"] == status]

    done = scores("done")
    best = list(accumulate(done, lambda a, b: (b[0], min(a[1], b[1]))))
    steps = [p for a, b in pairwise(best) for p in (a, (b[0], a[1]))]
    steps += [best[-1], (result["trials"][-1]["number"], best[-1][1])]
    series = [
        Series("Stopped early", scores("pruned"), "faint", "dots"),
        Series("Trained to its end", done, "second", "dots"),
        Series("Best so far", steps, "main"),
    ]
    return plot(series, "trial", y_label=_score_label(result))


def _score_label(result: Result) -> Callable[[float], str]:
    """Short enough to fit beside an axis."""
    unit = unit_of(result)
    return short_dollars if unit is UNITS["dollars"] else lambda score: f"{unit.factor * score:.7g}"
