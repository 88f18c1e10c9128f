"""Bars, search, judge, bundle: the same steps on this machine and on a rented one."""

import platform
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from runner.errors import SpotswarmError, Stopped
from runner.events import Caller, RunEnded, RunStarted, Searching
from runner.ingest.pool import pool_use
from runner.judge.conclusions import judgement
from runner.judge.scores import block_profits, equity_curves, score, trading_days
from runner.judge.trades import trade_scores
from runner.judge.verdict import UNJUDGED, decide
from runner.kinds import kind_of
from runner.kinds.base import Finished
from runner.market.bars import Bars, iso
from runner.market.dataset import Dataset, dataset_for
from runner.result import ForecastDay, Result, fields_of
from runner.runs import RESULTS_VERSION, Run
from runner.search.journal import Journal, Trial
from runner.search.members import train_members
from runner.search.monitor import Progress
from runner.search.search import SearchResult, search
from runner.search.workers import Workers
from runner.signals import stop_at_once, stop_on_signals
from runner.store.bundle import model_sha256
from runner.store.claim import ClaimError, attempts, claimed
from runner.store.files import to_json
from runner.store.results import record_result
from runner.train.spec import MEMBER
from runner.version import __version__

_FEWEST_DRAWN, _MOST_DRAWN = 50, 300  # bars in the chart of forecasts


def execute_all(
    runs: Sequence[Run],
    caller: Caller,
    on_end: Callable[[Run, SpotswarmError | None], None],
    stop: threading.Event,
) -> None:
    """A failure goes to `on_end`, and the other runs go on. `stop` or a signal ends them all."""
    with Workers() as workers, stop_on_signals(stop):
        for number, run in enumerate(runs, 1):
            if stop.is_set():
                raise Stopped
            failure = None
            try:
                if not run.is_finished():
                    caller.on_event(RunStarted(run, number, len(runs)))
                    execute(run, workers, lambda now: caller.on_event(Searching(now)), stop.is_set)
            except SpotswarmError as error:
                failure = error
            finally:
                caller.on_event(RunEnded(run))
            on_end(run, failure)


def execute(
    run: Run, workers: Workers, watch: Callable[[Progress], None], should_stop: Callable[[], bool]
) -> None:
    """Take a run from wherever the store has it to its result."""
    job, bars, kind = run.job, run.bars, kind_of(run.job.model)
    dataset = dataset_for(bars, job.dataset, job.search.metric, run.hours)
    workload = kind.workload(job, bars, dataset, not Journal(run.folder).read(), should_stop)
    with claimed(run.folder) as claim:
        journal = Journal(run.folder, claim.attempt)

        def must_stop() -> bool:
            return should_stop() or claim.lost.is_set()

        try:
            found = search(workload, job.search, journal, workers, watch, must_stop)
            if job.search.ensemble > 1:
                fixed = replace(job, model=job.model.fixed_at(found.best.params))
                winner = kind.workload(fixed, bars, dataset, False, should_stop)
                where = (run.folder, found.best, workers, watch, must_stop)
                found = replace(found, kept=found.kept + train_members(winner, job.search, *where))
        except Stopped:
            if claim.lost.is_set():
                raise ClaimError(
                    f"Another process took over {run.folder.root} while this one was out of "
                    "touch. Leave the run to it."
                ) from None
            raise
        with stop_at_once(should_stop):  # the journal has all that is costly
            finished = kind.finish(job, bars, dataset, workload, found)
            result = _result(run, bars, found, finished, dataset)
        files = finished.files | {"config.json": to_json(_config(run, found))}
        files["provenance.json"] = to_json(_provenance(bars, found, result))
        record_result(run.folder, result, files)


def _result(
    run: Run, bars: Bars, found: SearchResult, finished: Finished, dataset: Dataset
) -> Result:
    job, layout, predictor = run.job, found.layout, finished.predictor
    rows, looks = dataset.splits.test, job.judge.looks or 1
    test, equity, trades, profits, judged = None, None, None, [], UNJUDGED
    if (predictions := finished.predictions) is not None:
        test, equity = score(predictions, dataset, rows), equity_curves(predictions, dataset, rows)
        trades = trade_scores(dataset, rows, predictions["position"])
        profits = block_profits(dataset, rows, predictions["position"]).tolist()
        verdict = decide(profits, test["days"], looks, job.dataset.features, bars.suspects)
        judged = judgement(verdict, test, looks, bars.synthetic)
    return {
        "run_id": run.id,
        "model": job.model.name,
        "dataset": job.dataset.name,
        "instrument": bars.instrument,
        "synthetic": bars.synthetic,
        "bars": len(bars),
        "bars_sha256": replace(bars, pool=()).digest(),
        "side_usd": bars.terms.side_usd,
        "warnings": list(bars.warnings),
        "remarks": [*_failures(found.trials), *finished.remarks],
        "features": list(job.dataset.features),
        "seed": job.seed,
        "search": job.search.name,
        "searched": list(job.model.space),
        "score": kind_of(job.model).score_kind(job),
        "trials": [asdict(trial) for trial in found.trials],
        "asked": job.search.count,
        "last_trained_bar": iso(bars.stamps()[finished.trained_rows - 1]),
        "stays_flat": predictor.stays_flat,
        "int8": predictor.facts["int8"],
        "best_trial": found.best.number,
        "exhausted": found.exhausted,
        "resumed": found.resumed,
        "device": layout.device,
        "engine": found.engine,
        "gpu_utilisation": found.gpu_utilisation,
        "cards": len(layout.cards),
        "vram_gb": min((card.total_gb for card in layout.cards), default=None),
        "steps_per_second": found.steps_per_second,
        "parallel": layout.packing.parallel,
        "parallel_limit": layout.packing.limit,
        "attempts": [
            {"host": a.host, "began": a.began, "seen": a.seen, "released": a.released}
            for a in attempts(run.folder)
        ],
        "finished_at": time.time(),
        "weights_sha256": model_sha256(finished.files),
        "test": test,
        **judged,
        "variable_weights": finished.variable_weights,
        "input_effects": finished.input_effects,
        "forecast_day": _forecast_day(finished.predictions, dataset),
        "pool": pool_use(bars, job.dataset),
        "block_profits": profits,
        "equity": equity,
        "trades": trades,
        "rule": predictor.facts["rule"],
        "significance": predictor.facts.get("significance"),
        "withheld": finished.withheld,
        "trading": asdict(dataset.hours),
        "ensemble": [min(trial.curve) for trial, _ in found.kept if trial.curve],
    }


def _forecast_day(predictions: pa.Table | None, dataset: Dataset) -> ForecastDay | None:
    """Always the test's last day, so that no choice of a day can flatter the model."""
    if predictions is None or "q10" not in predictions.column_names:
        return None
    rows = dataset.splits.test
    outcomes, stamps = dataset.outcomes(rows), dataset.features.stamps[rows.start : rows.stop]
    count = max(len(rows) // trading_days(dataset, rows), _FEWEST_DRAWN)
    shown = np.flatnonzero(~np.isnan(outcomes))[-count :: -(-count // _MOST_DRAWN)]
    low, high = (np.asarray(predictions[name])[shown].tolist() for name in ("q10", "q90"))
    times = [iso(stamp) for stamp in stamps[shown]]
    return {"stamps": times, "q10": low, "q90": high, "outcomes": outcomes[shown].tolist()}


def _failures(trials: Sequence[Trial]) -> list[str]:
    failed = [trial for trial in trials if trial.status not in ("done", "pruned")]
    if 2 * len(failed) <= len(trials):
        return []
    said = f"{len(failed)} of {len(trials)} trials failed, so the search had little to choose from."
    return [said + next((f" The first error: {t.error}" for t in failed if t.error), "")]


def _config(run: Run, found: SearchResult) -> dict[str, Any]:
    """What decided the model. Where it ran and what it might cost are no part of that."""
    job = run.job.to_dict()
    del job["train"]["engine"]
    for key in ("code", "modules", "files_folder", "is_staged", "defaults"):
        del job["model"][key]
    kept = {key: job[key] for key in ("model", "dataset", "search", "train", "trading", "seed")}
    return kept | {"best_params": found.best.params}


def _provenance(bars: Bars, found: SearchResult, result: Result) -> dict[str, Any]:
    best = [t.curve.index(min(t.curve)) + 1 if t.curve else None for t, _ in found.kept]
    numbers = (trial.params.get(MEMBER, 0) for trial, _ in found.kept)
    kept = ("run_id", "bars_sha256", "synthetic", "device", "finished_at", "verdict", "test")
    return fields_of(result, (*kept, "verdict_text")) | {
        "last_bar": iso(bars.stamps()[-1]),
        "suspects": bars.suspects,
        "best_epoch": best[0],
        "members": list(zip(numbers, best, strict=True)),  # each with its best epoch, for a refit
        "results_version": RESULTS_VERSION,
        "spotswarm": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
