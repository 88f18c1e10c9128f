"""Networks, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

import socket
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from math import inf
from statistics import fmean
from typing import TYPE_CHECKING, Any

from runner.cloud.pricing.cards import card_called
from runner.kinds.base import Finished, ShouldStop
from runner.kinds.native import Native, with_further_training

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.network.predictor import NetworkPredictor
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.result import Exported, Result
    from runner.search.search import SearchResult
    from runner.train.spec import ModelSpec
    from runner.train.workload import NetworkWorkload


class Networks(Native["NetworkWorkload", "NetworkPredictor"]):
    def predictor_class(self) -> type[NetworkPredictor]:
        from runner.kinds.network.predictor import NetworkPredictor

        return NetworkPredictor

    def forecasts(self, model: ModelSpec) -> bool:
        if model.code is None:  # composing a job need not wait for torch
            return "lookback" in model.params
        from runner.train.registry import is_forecaster

        return is_forecaster(model)

    def preflight(self, job: Job) -> None:
        if job.model.code or job.dataset.target:
            from runner.kinds.network.causality import require_causal_design

            require_causal_design(job.model, job.dataset)

    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        work = with_further_training(job, work)
        if job.plan.hours is None:
            from runner.market.dataset import dataset_for
            from runner.train.epoch_work import measure_epoch

            epoch = measure_epoch(job.model, dataset_for(bars, job.dataset), job.train)
            refit = work.refit_epochs + job.refit * job.search.ensemble * epoch.pool_epochs
            work = replace(
                work, work=epoch, epochs=work.epochs + epoch.pool_epochs, refit_epochs=refit
            )
        measured = _seconds_per_trial(job, bars, work.epochs, past)
        return replace(work, graphs=job.train.engine_on("cuda") == "graphs", measured=measured)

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
        from runner.kinds.network.causality import require_causal_weights
        from runner.kinds.network.predictor import NetworkPredictor

        workload.use_threads(job.search.threads)
        finished, rows = super().finish(job, bars, dataset, workload, found), dataset.splits.test
        model = finished.predictor
        assert isinstance(model, NetworkPredictor)
        require_causal_weights(model, bars, rows, finished.predictions)
        return replace(finished, variable_weights=model.variable_weights(dataset, rows))

    def register(self, job: Job, facts: Mapping[str, Any]) -> None:
        from runner.train.registry import check_model

        check_model(job.model)

    def trainer(self, job: Job, dataset: Dataset) -> NetworkWorkload:
        from runner.train.workload import NetworkWorkload

        workload = NetworkWorkload(job.model, dataset, job.train, job.seed)
        workload.use_threads(job.search.threads)
        return workload

    def export(self, model: NetworkPredictor, bars: Bars | None) -> Exported:
        from runner.kinds.network.export import cores, named_weights
        from runner.kinds.portable.files import export

        return export(model, bars, cores(model), dict(named_weights(model)))


def _seconds_per_trial(
    job: Job, bars: Bars, epochs: float, records: Sequence[Result]
) -> dict[str, float]:
    """By the latest similar run on each card, and on this machine, which is called `local`."""
    from runner.market.dataset import EPOCH_BARS

    measured, searched = {}, job.search.count > 1
    longest = EPOCH_BARS / 0.7 if job.dataset.feature_set == "full" else inf
    for record in records:
        speed = record.get("steps_per_second")
        alike = record["model"] == job.model.name and (record["asked"] > 1) == searched
        engine = job.train.engine_on("cuda" if record.get("cards") else "cpu")
        if not (speed and alike and record["engine"] == engine):
            continue
        trials = [trial for trial in record["trials"] if trial["steps"] and trial["epochs"]]
        ends = [[0, *(epoch["step"] for epoch in trial["epochs"])] for trial in trials]
        per_epoch = fmean(each[-1] - each[-2] for each in ends)  # a first one includes the pool
        longer = min(len(bars), longest) / min(record["bars"], longest)
        steps = job.train.steps_per_epoch or per_epoch * longer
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
