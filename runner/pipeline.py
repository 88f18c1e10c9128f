"""Bars, search, judge, bundle: the same steps on this machine and on a rented one."""

import logging
import platform
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

import pyarrow as pa
import torch

from runner.errors import Stopped
from runner.job import Job
from runner.judge.conclusions import judgement
from runner.judge.scores import block_profits, equity_curves, score, variable_weights
from runner.judge.trades import trade_scores
from runner.judge.verdict import UNJUDGED, decide
from runner.market.bars import iso
from runner.market.dataset import Dataset, dataset_for
from runner.predict.causality import require_causal_design, require_causal_weights
from runner.predict.predictor import Predictor, predict_rows
from runner.program.files import for_bundle
from runner.program.positions import causal_positions, try_predicting
from runner.program.trial import to_files
from runner.program.workload import ProgramWorkload, table_for
from runner.result import Result, ScoreKind, fields_of
from runner.runs import RESULTS_VERSION, Run
from runner.search.journal import Journal
from runner.search.members import train_members
from runner.search.monitor import Progress
from runner.search.search import SearchResult, search
from runner.search.workers import Workers
from runner.signals import stop_at_once
from runner.store.bundle import model_sha256
from runner.store.claim import ClaimError, attempts, claimed
from runner.store.files import to_json
from runner.store.results import record_result
from runner.train.registry import is_forecaster
from runner.train.spec import MEMBER
from runner.train.workload import NetworkWorkload
from runner.version import __version__

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finished:
    """The best trial, made into a bundle's files and tried on the test part."""

    files: dict[str, bytes]
    predictions: pa.Table | None  # for the test part, which nothing before has seen
    predictor: Predictor | None = None  # None for a program


def execute(
    run: Run, workers: Workers, watch: Callable[[Progress], None], should_stop: Callable[[], bool]
) -> None:
    """Take a run from wherever the store has it to its result."""
    job = run.job
    dataset = dataset_for(run.bars, job.dataset, job.search.metric, run.hours)
    workload = _workload(run, dataset, should_stop)
    with claimed(run.folder) as claim:
        journal = Journal(run.folder, claim.attempt)

        def must_stop() -> bool:
            return should_stop() or claim.lost.is_set()

        try:
            found = search(workload, job.search, journal, workers, watch, must_stop)
            if isinstance(workload, NetworkWorkload):
                winner = replace(workload, model=job.model.fixed_at(found.best.params))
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
            if isinstance(workload, ProgramWorkload):
                finished = _finish_program(run, found, workload, dataset)
            else:
                finished = _finish_network(run, found, workload, dataset)
            result = _result(run, found, finished, dataset)
        files = finished.files | {"config.json": to_json(_config(run, found))}
        files["provenance.json"] = to_json(_provenance(run, found, result))
        record_result(run.folder, result, files)


def score_kind(job: Job) -> ScoreKind:
    """What the objectives of its trials are."""
    if job.model.command:
        return "program"
    if job.search.metric == "loss" and is_forecaster(job.model):
        return "target" if job.dataset.target else "returns"
    return "sharpe" if job.search.metric == "sharpe" else "dollars"


def _workload(
    run: Run, dataset: Dataset, should_stop: Callable[[], bool]
) -> NetworkWorkload | ProgramWorkload:
    job = run.job
    if job.model.command:
        program = ProgramWorkload.of(job, run.bars)
        if job.search.count == 1:
            return program
        if job.model.predict and not Journal(run.folder).read():
            with stop_at_once(should_stop):
                try_predicting(program, _without_target(program.bars, dataset), dataset.splits)
        return program.measured(should_stop)
    require_causal_design(job.model, job.dataset)
    return NetworkWorkload(job.model, dataset, job.train, job.seed)


def _finish_network(
    run: Run, found: SearchResult, workload: NetworkWorkload, dataset: Dataset
) -> Finished:
    workload.use_threads(run.job.search.threads)
    members = [weights for _, weights in found.kept[1:]]
    predictor = Predictor.fit(run.job.model, found.best.params, found.weights, dataset, members)
    bars, rows = run.bars, dataset.splits.test
    predictions = predict_rows(predictor, bars, rows)
    require_causal_weights(predictor, bars, rows, predictions)
    return Finished(predictor.to_files(), predictions, predictor)


def _finish_program(
    run: Run, found: SearchResult, workload: ProgramWorkload, dataset: Dataset
) -> Finished:
    saved, predictions = to_files(found.weights), None
    if run.job.model.is_judged:
        bars = _without_target(table_for(run.bars), dataset)
        positions = causal_positions(workload, found.best.params, saved, bars, dataset.splits.test)
        predictions = pa.table({"position": positions})
    if (last := found.best.curve[-1]) > min(found.best.curve):
        log.warning(
            f"The best trial scored {min(found.best.curve):.5g} at its best and {last:.5g} at its "
            "end. Its folder is as the program left it, so see that it keeps its best weights."
        )
    return Finished(for_bundle(saved), predictions)


def _without_target(bars: pa.Table, dataset: Dataset) -> pa.Table:
    return bars.drop_columns([dataset.target.name] if dataset.target else [])


def _result(run: Run, found: SearchResult, finished: Finished, dataset: Dataset) -> Result:
    bars, layout, predictor = run.bars, found.layout, finished.predictor
    rows, looks = dataset.splits.test, run.job.judge.looks or 1
    test, equity, trades, profits, judged = None, None, None, [], UNJUDGED
    if (predictions := finished.predictions) is not None:
        test, equity = score(predictions, dataset, rows), equity_curves(predictions, dataset, rows)
        trades = trade_scores(dataset, rows, predictions["position"])
        profits = block_profits(dataset, rows, predictions["position"]).tolist()
        verdict = decide(profits, test["days"], looks)
        judged = judgement(verdict, test, looks, bars.synthetic, bars.warnings)
    # A program is given the validation part too.
    unseen = dataset.splits.validation if predictor else dataset.splits.test
    return {
        "run_id": run.id,
        "model": run.job.model.name,
        "dataset": run.job.dataset.name,
        "instrument": bars.instrument,
        "synthetic": bars.synthetic,
        "bars": len(bars),
        "bars_sha256": bars.digest(),
        "side_usd": bars.terms.side_usd,
        "warnings": list(bars.warnings),
        "features": list(run.job.dataset.features),
        "seed": run.job.seed,
        "search": run.job.search.name,
        "searched": list(run.job.model.space),
        "score": score_kind(run.job),
        "trials": [asdict(trial) for trial in found.trials],
        "asked": run.job.search.count,
        "last_trained_bar": iso(bars.stamps()[unseen.start - 1]),
        "stays_flat": bool(predictor and predictor.stays_flat),
        "int8": predictor.facts["int8"] if predictor else None,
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
        "variable_weights": variable_weights(predictor, dataset, rows) if predictor else None,
        "block_profits": profits,
        "equity": equity,
        "trades": trades,
        "rule": predictor.facts["rule"] if predictor else None,
        "trading": asdict(dataset.hours),
        "ensemble": [min(trial.curve) for trial, _ in found.kept],
    }


def _config(run: Run, found: SearchResult) -> dict[str, Any]:
    """What decided the model. Where it ran and what it might cost are no part of that."""
    job = run.job.to_dict()
    del job["train"]["engine"]
    for key in ("code", "modules", "files_folder", "defaults"):
        del job["model"][key]
    kept = {key: job[key] for key in ("model", "dataset", "search", "train", "trading", "seed")}
    return kept | {"best_params": found.best.params}


def _provenance(run: Run, found: SearchResult, result: Result) -> dict[str, Any]:
    best = [min(t.epochs, key=lambda epoch: epoch["objective"])["number"] for t, _ in found.kept]
    numbers = (trial.params.get(MEMBER, 0) for trial, _ in found.kept)
    kept = ("run_id", "bars_sha256", "synthetic", "device", "finished_at", "verdict", "test")
    return fields_of(result, (*kept, "verdict_text")) | {
        "best_epoch": best[0],
        "members": list(zip(numbers, best, strict=True)),  # each with its best epoch, for a refit
        "results_version": RESULTS_VERSION,
        "spotswarm": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
