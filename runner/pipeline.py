"""Bars, search, judge, bundle: the same steps on this machine and on a rented one."""

import platform
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import torch

from runner.data.dataset import Dataset, make_dataset
from runner.errors import Stopped
from runner.judge.conclusions import judgement
from runner.judge.scores import block_profits, equity_curves, predict_rows, score, variable_weights
from runner.judge.verdict import decide
from runner.predict.causality import require_causal_design, require_causal_weights
from runner.predict.predictor import Predictor
from runner.result import Result, fields_of
from runner.run import RESULTS_VERSION, Run
from runner.search.journal import Journal
from runner.search.monitor import Progress
from runner.search.search import SearchResult, search
from runner.search.workers import Workers
from runner.signals import stop_at_once
from runner.store.bundle import WEIGHTS
from runner.store.claim import ClaimError, attempts, claimed
from runner.store.files import sha256, to_json
from runner.store.results import record_result
from runner.train.workload import NetworkWorkload
from runner.version import __version__


def execute(
    run: Run, workers: Workers, watch: Callable[[Progress], None], should_stop: Callable[[], bool]
) -> None:
    """Take a run from wherever the store has it to its result."""
    job = run.job
    require_causal_design(job.model, job.dataset.horizon)
    dataset = make_dataset(run.bars, job.dataset.horizon)
    workload = NetworkWorkload(job.model, dataset, job.train, job.seed)
    with claimed(run.folder) as claim:
        journal = Journal(run.folder, claim.attempt)

        def must_stop() -> bool:
            return should_stop() or claim.lost.is_set()

        try:
            found = search(workload, job.search, journal, workers, watch, must_stop)
        except Stopped:
            if claim.lost.is_set():
                raise ClaimError(
                    f"Another process took over {run.folder.root} while this one was out of "
                    "touch. Leave the run to it."
                ) from None
            raise
        workload.use_threads(job.search.threads)
        with stop_at_once(should_stop):  # the journal has all that is costly
            predictor = Predictor.fit(job.model, found.best.params, found.weights, dataset)
            files = predictor.to_files()
            result = _judge(run, found, predictor, dataset, sha256(files[WEIGHTS]))
        files["config.json"] = to_json(_config(run, found))
        files["provenance.json"] = to_json(_provenance(run, result))
        record_result(run.folder, result, files)


def _judge(
    run: Run, found: SearchResult, predictor: Predictor, dataset: Dataset, digest: str
) -> Result:
    """The only step that sees the test part."""
    bars, layout, facts = run.bars, found.layout, predictor.facts
    rows, looks = dataset.splits.test, run.job.judge.looks or 1
    predictions = predict_rows(predictor, bars, rows)
    require_causal_weights(predictor, bars, rows, predictions)
    test = score(predictions, dataset, rows)
    profits = block_profits(dataset, rows, predictions["position"]).tolist()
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
        "seed": run.job.seed,
        "search": run.job.search.name,
        "searched": list(run.job.model.space),
        "trials": [asdict(trial) for trial in found.trials],
        "asked": run.job.search.count,
        "last_trained_bar": facts["last_trained_bar"],
        "stays_flat": predictor.stays_flat,
        "int8": facts["int8"],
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
        "weights_sha256": digest,
        "test": test,
        **judgement(decide(profits, test["days"], looks), test, looks, bars.synthetic),
        "variable_weights": variable_weights(predictor, dataset, rows),
        "block_profits": profits,
        "equity": equity_curves(predictions, dataset, rows),
    }


def _config(run: Run, found: SearchResult) -> dict[str, Any]:
    """What decided the model. Where it ran and what it might cost are no part of that."""
    job = run.job.to_dict()
    del job["model"]["code"], job["model"]["defaults"], job["train"]["engine"]
    kept = {key: job[key] for key in ("model", "dataset", "search", "train", "seed")}
    return kept | {"best_params": found.best.params}


def _provenance(run: Run, result: Result) -> dict[str, Any]:
    best = next(trial for trial in result["trials"] if trial["number"] == result["best_trial"])
    kept = ("run_id", "bars_sha256", "synthetic", "device", "finished_at", "verdict", "test")
    return fields_of(result, kept) | {
        "best_epoch": min(best["epochs"], key=lambda epoch: epoch["objective"])["number"],
        "results_version": RESULTS_VERSION,
        "spotswarm": __version__,
        "torch": str(torch.__version__),
        "python": platform.python_version(),
    }
