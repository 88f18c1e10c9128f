"""Networks, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import prod
from statistics import fmean
from typing import TYPE_CHECKING, Any

from runner.cloud.pricing.cards import card_called
from runner.kinds.base import Finished, Kind, ShouldStop
from runner.store.files import Store

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.network.predictor import NetworkPredictor
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.result import Exported, Result, ScoreKind
    from runner.search.search import SearchResult
    from runner.train.workload import NetworkWorkload

_REFIT_BARS = 100 / 70  # all of them, against the training part


class Networks(Kind["NetworkWorkload", "NetworkPredictor"]):
    def identity(self, job: Job) -> dict[str, Any]:
        return {"require_evidence": job.trading.require_evidence}

    def preflight(self, job: Job) -> None:
        if job.model.code or job.dataset.target:
            from runner.kinds.network.causality import require_causal_design

            require_causal_design(job.model, job.dataset)

    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        if job.plan.hours is None:
            from runner.market.dataset import dataset_for
            from runner.train.epoch_work import measure_epoch

            dataset = dataset_for(bars, job.dataset)
            work = replace(work, work=measure_epoch(job.model, dataset, job.train))
        # An ensemble's further seeds are never pruned.
        epochs = work.epochs + job.train.epochs * (job.search.ensemble - 1) / work.search.trials
        return replace(
            work,
            epochs=epochs,
            graphs=job.train.engine_on("cuda") == "graphs",
            measured=_seconds_per_trial(job, bars, epochs, past),
            refit_epochs=job.refit * job.search.ensemble * job.train.epochs * _REFIT_BARS,
        )

    def score_kind(self, job: Job) -> ScoreKind:
        from runner.train.registry import is_forecaster

        if job.search.metric == "loss" and is_forecaster(job.model):
            return "target" if job.dataset.target else "returns"
        return "sharpe" if job.search.metric == "sharpe" else "dollars"

    def workload(
        self, job: Job, bars: Bars, dataset: Dataset, is_new: bool, should_stop: ShouldStop
    ) -> NetworkWorkload:
        from runner.kinds.network.causality import require_causal_design
        from runner.train.workload import NetworkWorkload

        require_causal_design(job.model, job.dataset)
        return NetworkWorkload(job.model, dataset, job.train, job.seed)

    def finish(
        self, job: Job, bars: Bars, dataset: Dataset, workload: NetworkWorkload, found: SearchResult
    ) -> Finished:
        from runner.judge.scores import showing
        from runner.kinds.network.causality import require_causal_weights
        from runner.kinds.network.predictor import NetworkPredictor
        from runner.predict.predictor import predict_rows

        workload.use_threads(job.search.threads)
        others, splits = found.kept[1:], dataset.splits
        # Each further seed of an ensemble chooses its own epoch, whatever the others chose.
        rivals = sum(len(t.epochs) for t in found.trials) * prod(len(t.epochs) for t, _ in others)
        best = (job.model, found.best.params, found.weights, dataset, [each for _, each in others])
        model = NetworkPredictor.fit(*best, rivals, job.trading.require_evidence)
        predictions, withheld = predict_rows(model, bars, splits.test), None
        require_causal_weights(model, bars, splits.test, predictions)
        if trader := model.unrestrained():
            withheld = showing("", predict_rows(trader, bars, splits.test), dataset, splits.test)
        files, weights = model.to_files(), model.variable_weights(dataset, splits.test)
        return Finished(files, predictions, splits.validation.start, model, weights, withheld)

    def register(self, job: Job, facts: Mapping[str, Any]) -> None:
        from runner.train.registry import check_model

        check_model(job.model)

    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> NetworkPredictor:
        from runner.kinds.network.predictor import from_files

        return from_files(files, folder, store)

    def refit(
        self,
        job: Job,
        judged: NetworkPredictor,
        files: Mapping[str, bytes],
        bars: Bars,
        folder: Store,
        should_stop: ShouldStop,
    ) -> None:
        from runner.kinds.network.refit import refit

        refit(judged, files, bars, job.train.engine, job.search.threads, folder, should_stop)

    def export(self, model: NetworkPredictor, bars: Bars | None) -> Exported:
        from runner.kinds.network.portable.files import export

        return export(model, bars)


def _seconds_per_trial(
    job: Job, bars: Bars, epochs: float, records: Sequence[Result]
) -> dict[str, float]:
    """By the latest similar run on each card, and on this machine, which is called `local`."""
    measured, searched = {}, job.search.count > 1
    for record in records:
        speed = record.get("steps_per_second")
        alike = record["model"] == job.model.name and (record["asked"] > 1) == searched
        engine = job.train.engine_on("cuda" if record.get("cards") else "cpu")
        if not (speed and alike and record["engine"] == engine):
            continue
        trials = [trial for trial in record["trials"] if trial["steps"] and trial["epochs"]]
        per_epoch = fmean(trial["epochs"][0]["step"] for trial in trials)
        steps = job.train.steps_per_epoch or per_epoch * len(bars) / record["bars"]
        # A setting that the search does not vary, such as a larger batch, may differ from then.
        fixed = {k: v for k, v in job.model.params.items() if k not in job.model.space}
        cost = partial(job.model.step_cost, on_gpu=record["device"] != "cpu")
        dearer = fmean(cost(t["params"] | fixed) / cost(t["params"]) for t in trials)
        seconds = epochs * steps * dearer / speed
        if record["attempts"][-1]["host"] == socket.gethostname():
            measured["local"] = seconds
        if card := card_called(record["device"], record["vram_gb"]):
            measured[card.name] = seconds * record["cards"]
    return measured
