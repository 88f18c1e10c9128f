"""Brings finished runs home, has them judged together, and draws their reports."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from runner.errors import SpotswarmError
from runner.judge.conclusions import conclude, pool
from runner.judge.looks import Look, note_look
from runner.ledger.lookup import rentals_of
from runner.report.pages import run_page, sweep_page
from runner.result import Delivered, FollowUp, fields_of, total_cost
from runner.runs import Run
from runner.store.files import Store, sha256
from runner.store.promotions import Promotions, names
from runner.store.results import BUNDLE, fetch_result, revise_verdict
from runner.study import Study, recounted
from runner.workflow.tracking import track

HOME = "runs"  # where the results from a bucket are put
REPORT = "report.html"
log = logging.getLogger(__name__)


def conclude_study(
    study: Study, sweep: Sequence[Study], costs: Mapping[str, float | None], fresh: bool
) -> tuple[Delivered, SpotswarmError | None]:
    """Give a job whose runs have finished its verdict, its refit, its promotion and its report.

    It is `fresh` unless all had finished before this command. If the refit or the promotion
    fails, the result stands, and is returned with that error.
    """
    results = [collect(run.folder, costs.get(run.id, 0.0)) for run in study.runs]
    first, result = study.runs[0], results[0]
    # Its own look is in the store by now, so of two commands at once the later counts both.
    looks = recounted(study, sweep) if fresh else study.looks
    suspects = first.bars.suspects if study.job.dataset.features else []
    if revised := conclude(results, study.job.judge, looks, fresh, suspects):
        revise_verdict(first.folder, revised)
        result = collect(first.folder, total_cost(results))
    for remark in result.get("remarks", ()):
        log.warning(f"{study.job.label}: {remark}" if len(sweep) > 1 else remark)
    own = result | {"cost_usd": results[0]["cost_usd"]}  # not its study's total
    track(study.job.tracking.mlflow, [own, *results[1:]])
    week, error = _follow_up(first)
    if week:
        result = cast(Delivered, result | week)
        _write_report(result)
    if len(results) > 1:
        # The list of runs shows the first one's own verdict, and not the pooled one.
        results[0] = cast(Delivered, results[0] | week)
        results[0]["verdict"] = pool(results[:1], first.job.judge.looks or 1, suspects).verdict
        result["report"] = str(write_sweep(results, headline=result["verdict_text"]))
        keys = ("run_id", "seed", "test", "verdict")
        result["evidence"] = [fields_of(each, keys) for each in results]
    if not fresh:
        log.info(f"{study.job.label} had already finished, as run {first.id}.")
        result["resumed"] = True
    return result, error


def collect(folder: Store, cost_usd: float | None) -> Delivered:
    """Verify a finished run, bring it home from a bucket, and write its report."""
    home = Store.at(HOME) / folder.name if folder.remote else folder
    if folder.remote and (home / "journal").list():
        home = Store.at(HOME) / "fetched" / folder.name  # beside a local search of the same id
    result = fetch_result(folder, home)
    if test := result["test"]:
        look = Look(folder.name, result["asked"], test["start"], test["end"], result["synthetic"])
        note_look(folder.parent, look)
    places = {"bundle": (home / BUNDLE).root, "report": (home / REPORT).root}
    here = cast(Delivered, {**result, **places, "cost_usd": cost_usd, "evidence": []})
    _write_report(here)
    return here


def _write_report(result: Delivered) -> None:
    page = run_page(result, rentals_of(result["run_id"]))
    Store.at(result["bundle"]).parent.write(REPORT, page.encode(errors="replace"))


def _follow_up(run: Run) -> tuple[FollowUp, SpotswarmError | None]:
    """Empty unless the job asks for a refit or a promotion, or has a promoted model."""
    job, store, name = run.job, Store.at(run.job.store), run.promoted_as
    if not (job.refit or job.promote or name in names(store)):
        return {}, None
    from runner.workflow.follow_up import follow_up  # torch takes seconds to import

    # The job fixes the name. Taken from the bundle, it would be a rented machine's choice.
    return follow_up(replace(run, job=replace(job, name=name)), Promotions(store, name))


def write_sweep(
    results: Sequence[Delivered],
    unfinished: Sequence[str] = (),
    headline: str | None = None,
    overrides: Sequence[Sequence[str]] = (),
) -> Path:
    ids = " ".join(result["run_id"] for result in results)
    page = Path(results[0]["bundle"]).parents[1] / "sweeps" / f"{sha256(ids.encode())[:11]}.html"
    links = [os.path.relpath(result["report"], page.parent) for result in results]
    text = sweep_page(results, links, unfinished, headline, overrides)
    Store.at(page.parent).write(page.name, text.encode(errors="replace"))
    return page
