"""The pages of a run, a sweep and a backtest. They have no script, and load nothing."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import zip_longest
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from runner.judge.score_kinds import unit_of
from runner.judge.significance import trading_text
from runner.judge.verdict import dollars, in_brief
from runner.report import figures
from runner.report.figures import NAMES
from runner.report.importance import FEWEST_TRIALS, importance, pool_text
from runner.report.sweep import folds_of, together
from runner.result import Backtest, Result
from runner.wording import counted


def run_page(result: Result, rentals: Sequence[Mapping[str, Any]] = ()) -> str:
    """Render one run's report.

    Each of `rentals` has `label`, `began` and `ended` (epoch seconds), `outcome` and `usd`.
    `result` may have the keys of a `FollowUp` as well.
    """
    return _render(
        "run.html",
        run=result,
        test=result["test"],
        unit=unit_of(result),
        trading_text=trading_text(result),
        best=next(t for t in result["trials"] if t["number"] == result["best_trial"]),
        importance=importance(result["trials"], result["searched"]),
        pool_text=pool_text(result),
        fewest_trials=FEWEST_TRIALS,
        timeline=_timeline(result, rentals),
    )


def sweep_page(
    results: Sequence[Result],
    links: Sequence[str],
    unfinished: Sequence[str] = (),
    headline: str | None = None,
    overrides: Sequence[Sequence[str]] = (),
) -> str:
    """Render a sweep. `links` are the paths of the runs' pages, and `overrides` label the runs.

    With a `headline`, the results are the folds and seeds of one job, and that is their verdict.
    """
    rows: list[dict[str, Any]] = []
    for result, link, own in zip_longest(results, links, overrides, fillvalue=None):
        assert result and link
        name = " ".join([result["model"], "on", result["instrument"] or result["dataset"]])
        row = {"run": result, "name": " ".join([name, *(own or ())])}
        rows.append(row | {"link": quote(PurePath(link).as_posix())})
    # Jobs that compete for one name have the same live model.
    lives = (live for row in rows if (live := row["run"].get("live")))
    return _render(
        "sweep.html",
        rows=rows,
        unfinished=unfinished,
        headline=headline or _count_of_edges(results),
        synthetic=any(result["synthetic"] for result in results),
        lives=list({(live["name"], live["text"]): live for live in lives}.values()),
        pooled=bool(headline),
        folds=folds_of(results) if headline else None,
        together=None if headline else together([row["name"] for row in rows], results),
    )


def backtest_page(backtest: Backtest) -> str:
    """How a stored model did on some bars, and which of them it had learnt from."""
    return _render("backtest.html", run=backtest, test=backtest["test"])


def _count_of_edges(results: Sequence[Result]) -> str:
    """A program that writes no positions is not judged, so it is evidence neither way."""
    verdicts = [result["verdict"] for result in results if result["verdict"]]
    edges, unjudged = verdicts.count("edge"), len(results) - len(verdicts)
    found = f"Evidence of an edge in {edges} of" if edges else "No evidence of an edge in any of"
    judged = f"{found} {counted(len(verdicts), 'judged run')}." * bool(verdicts)
    others = f" {counted(unjudged, 'run')} gave no positions to judge." * bool(unjudged)
    return (judged + others).strip()


def _timeline(result: Result, rentals: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Where and when a run ran, as bars on one time axis."""
    spans = rentals or _attempts(result)
    first = min(span["began"] for span in spans)
    whole = max(1e-3, max(span["ended"] for span in spans) - first)
    bars = ((span, span["began"] - first, max(0, span["ended"] - span["began"])) for span in spans)
    return [{**span, "left": 100 * at / whole, "width": 100 * n / whole} for span, at, n in bars]


def _attempts(result: Result) -> list[dict[str, Any]]:
    """Make the timeline's spans from a run's claims, for a run that rented nothing."""
    *earlier, last = result["attempts"] or [{"host": "", "began": result["finished_at"]}]
    spans = [(a, a["seen"], "stopped" if a["released"] else "killed") for a in earlier]
    spans.append((last, result["finished_at"], "finished"))
    return [
        {"label": a["host"], "began": a["began"], "ended": ended, "outcome": outcome, "usd": None}
        for a, ended, outcome in spans
    ]


def _render(name: str, **values: object) -> str:
    return _templates().get_template(name).render(values)


@cache
def _templates() -> Environment:
    loader = PackageLoader("runner.report", ".")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    templates.trim_blocks = templates.lstrip_blocks = True
    templates.filters |= {
        "dollars": dollars,
        "commas": "{:,.0f}".format,
        "title_of": NAMES.__getitem__,
        "moment": lambda seconds: f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}",
        "minute": lambda stamp: stamp[:16].replace("T", " "),
        "in_brief": in_brief,
    }
    templates.globals["figures"] = figures
    return templates
