"""The page of a run and the page of a sweep. They have no script, and load nothing."""

from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from itertools import accumulate, pairwise, zip_longest
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from runner.judge.score_kinds import UNITS, unit_of
from runner.judge.verdict import dollars, in_brief
from runner.report.charts import Chart, Series, plot
from runner.report.importance import FEWEST_TRIALS, importance
from runner.result import Result, Scores

_NAMES = {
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


def run_page(result: Result, rentals: Sequence[Mapping[str, Any]] = ()) -> str:
    """Each of `rentals` has `label`, `began` and `ended` (epoch seconds), `outcome` and `usd`."""
    return _render(
        "run.html",
        run=result,
        test=result["test"],
        unit=unit_of(result),
        equity=_equity(result),
        calibration=result["test"] and _calibration(result["test"]),
        learning=_learning(result),
        progress=_progress(result),
        importance=importance(result["trials"], result["searched"]),
        fewest_trials=FEWEST_TRIALS,
        timeline=_timeline(rentals or _attempts(result)),
    )


def sweep_page(
    results: Sequence[Result],
    links: Sequence[str],
    unfinished: Sequence[str] = (),
    headline: str | None = None,
    overrides: Sequence[Sequence[str]] = (),
) -> str:
    """`links` are the relative paths of the runs' own pages, and `overrides` tell them apart."""
    rows = []
    for result, link, own in zip_longest(results, links, overrides, fillvalue=None):
        assert result and link
        name = f"{result['model']} on {result['instrument'] or result['dataset']}"
        row = {"run": result, "name": " ".join([name, *(own or ())]), "equity": _equity(result)}
        rows.append(row | {"link": quote(PurePath(link).as_posix())})
    edges = sum(result["verdict"] == "edge" for result in results)
    count = f"Evidence of an edge in {edges} of" if edges else "No evidence of an edge in any of"
    headline = headline or f"{count} {len(results)} finished runs."
    synthetic = any(result["synthetic"] for result in results)
    page = {"rows": rows, "unfinished": unfinished, "headline": headline, "synthetic": synthetic}
    return _render("sweep.html", **page)


def _render(name: str, **values: object) -> str:
    loader = PackageLoader("runner.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.trim_blocks = templates.lstrip_blocks = True
    templates.filters |= {"dollars": dollars, "title_of": _NAMES.__getitem__, "moment": _moment}
    templates.filters["in_brief"] = in_brief
    return templates.get_template(name).render(values)


def _equity(result: Result) -> Chart | None:
    if result["equity"] is None or result["test"] is None:
        return None
    stamps, curves = result["equity"]["stamps"], result["equity"]["usd"]
    series = [
        Series(_NAMES[name], list(enumerate(curves[name])), _TONES[name])
        for name in ("flat", "momentum", "buy_and_hold", "model")
    ]
    marks = [round((len(stamps) - 1) * n / 4) for n in range(5)]
    part = slice(5, 10) if result["test"]["days"] < 250 else slice(0, 7)
    return plot(series, "test bars, by UTC date", lambda x: stamps[int(x)][part], _brief, marks)


def _brief(usd: float) -> str:
    size = f"{abs(usd) / 1000:g}k" if abs(usd) >= 1000 else f"{abs(usd):g}"
    return f"{'-' if usd < 0 else ''}${size}"


def _score_label(result: Result) -> Callable[[float], str]:
    """Short enough to fit beside an axis."""
    unit = unit_of(result)
    return _brief if unit is UNITS["dollars"] else lambda score: f"{unit.factor * score:.7g}"


def _calibration(test: Scores) -> Chart | None:
    series = [Series("Perfect", [(q, 0.0) for q in _QUANTILES], "faint")]
    for name in ("linear", "ewma", "model") if "coverage" in test else ():
        shares = zip(_QUANTILES, test["coverage"][name], strict=True)
        misses = [(q, 100 * share - q) for q, share in shares]
        series += [Series(_NAMES[name], misses, _TONES[name], mark) for mark in ("dots", "line")]
    return plot(series, "quantile", "{:g}%".format, lambda y: f"{y:+g}" if y else "0", _QUANTILES)


def _learning(result: Result) -> Chart | None:
    series = []
    for trial in sorted(result["trials"], key=lambda t: t["number"] == result["best_trial"]):
        best = trial["number"] == result["best_trial"]
        name, tone = ("Best trial", "main") if best else ("Other trials", "faint")
        points = [(epoch["number"], epoch["objective"]) for epoch in trial["epochs"]]
        series += [Series(name, points[-1:], tone, "dots"), Series(name, points, tone)]
    return plot(series, "epoch", y_label=_score_label(result))


def _progress(result: Result) -> Chart | None:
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


def _attempts(result: Result) -> list[dict[str, Any]]:
    """A run that rented nothing has only its claims to show where it ran."""
    *earlier, last = result["attempts"] or [{"host": "", "began": result["finished_at"]}]
    spans = [(a, a["seen"], "stopped" if a["released"] else "killed") for a in earlier]
    spans.append((last, result["finished_at"], "finished"))
    return [
        {"label": a["host"], "began": a["began"], "ended": ended, "outcome": outcome, "usd": None}
        for a, ended, outcome in spans
    ]


def _timeline(spans: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    first = min(span["began"] for span in spans)
    whole = max(1e-3, max(span["ended"] for span in spans) - first)
    bars = ((span, span["began"] - first, max(0, span["ended"] - span["began"])) for span in spans)
    return [{**span, "left": 100 * at / whole, "width": 100 * n / whole} for span, at, n in bars]


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M")
