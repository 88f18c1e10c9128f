"""What networks and trees share as kinds of model: we train both ourselves, on our own features."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from typing import TYPE_CHECKING, Any, TypeVar

from runner.errors import InputError
from runner.kinds.base import Finished, Kind, ShouldStop, W, without_pool
from runner.space import POOL_SHARE, Dimension
from runner.store.bundle import WEIGHTS

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.refit import Trainer
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.predict.native import NativePredictor
    from runner.result import ScoreKind
    from runner.search.search import SearchResult
    from runner.store.files import Store
    from runner.train.spec import ModelSpec

P = TypeVar("P", bound="NativePredictor")
# For a forecaster whose YAML does not name the pool's share.
_SHARE_BY_DEFAULT = {
    "params": 0.8,
    "space": Dimension(choices=(0.0, 0.5, 0.8)),
    "limits": Dimension(0.0, 0.95),
}
_REFIT_BARS = 100 / 70  # all of them, against the training part


class Native(Kind[W, P]):
    @abstractmethod
    def predictor_class(self) -> type[P]: ...

    def forecasts(self, model: ModelSpec) -> bool:
        """Whether it gives quantiles, as all but an agent do."""
        return True

    def checked(self, job: Job, among_others: bool) -> Job:
        """A model has the setting `POOL_SHARE` exactly where its job has a pool."""
        model, dataset = job.model, job.dataset
        if dataset.features or dataset.target:
            job = without_pool(job, among_others, "other markets lack your own columns")
        elif dataset.pool and not self.forecasts(model):
            job = without_pool(job, among_others, "it learns from its own market's profit")
        if job.dataset.pool and POOL_SHARE in model.params:
            return job
        parts: dict[str, Any] = {part: dict(getattr(model, part)) for part in _SHARE_BY_DEFAULT}
        for part, default in _SHARE_BY_DEFAULT.items():
            if job.dataset.pool:
                parts[part][POOL_SHARE] = default
            else:
                parts[part].pop(POOL_SHARE, None)
        return replace(job, model=replace(model, **parts))

    def pinned(self, job: Job) -> ModelSpec:
        """Only by now does a job know which of its keys were typed."""
        has_pool = job.dataset.pool or "dataset.pool" in job.origin.given
        if not has_pool and any(POOL_SHARE in key.split(".") for key in job.origin.typed):
            raise InputError(f"{POOL_SHARE} needs a pool. Add dataset.pool, or leave it out.")
        return job.model

    def identity(self, job: Job) -> dict[str, Any]:
        return {"require_evidence": job.trading.require_evidence}

    def score_kind(self, job: Job) -> ScoreKind:
        if job.search.metric == "loss" and self.forecasts(job.model):
            return "target" if job.dataset.target else "returns"
        return "sharpe" if job.search.metric == "sharpe" else "dollars"

    def finish(
        self, job: Job, bars: Bars, dataset: Dataset, workload: W, found: SearchResult
    ) -> Finished:
        from runner.judge.scores import showing
        from runner.predict.effects import input_effects
        from runner.predict.predictor import predict_rows

        members, rows, withheld = [weights for _, weights in found.kept], dataset.splits.test, None
        # Each further seed of an ensemble chooses its own epoch, whatever the others chose.
        rivals = sum(len(trial.epochs) for trial in found.trials)
        rivals *= prod(len(trial.epochs) for trial, _ in found.kept[1:])
        model = self.predictor_class().assemble(job.model, found.best.params, members, dataset)
        model = model.choose_rule(dataset, rivals, job.trading.require_evidence)
        if trader := model.unrestrained():
            withheld = showing("", predict_rows(trader, bars, rows), dataset, rows)
        return Finished(
            model.to_files(),
            predict_rows(model, bars, rows),
            dataset.splits.validation.start,
            model,
            withheld=withheld,
            input_effects=input_effects(model, dataset) if model.forecasts else None,
        )

    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> P:
        from runner.predict.facts import FACTS, read_facts
        from runner.store.checkpoints import unpack

        if FACTS not in files or WEIGHTS not in files:
            raise InputError(
                f"{folder.root} holds no model. Give a folder such as runs/<id>/bundle."
            )
        stored = (read_facts(files, folder), unpack(files[WEIGHTS]), folder)
        return self.predictor_class().restore(*stored).with_history(files, folder, store)

    @abstractmethod
    def trainer(self, job: Job, dataset: Dataset) -> Trainer:
        """The job's workload, for a refit, which has this machine to itself."""

    def refit(
        self,
        job: Job,
        judged: P,
        files: Mapping[str, bytes],
        bars: Bars,
        folder: Store,
        should_stop: ShouldStop,
    ) -> None:
        from runner.kinds.refit import refit

        refit(self.trainer, job, judged, files, bars, folder, should_stop)


def with_further_training(job: Job, work: WorkEstimate) -> WorkEstimate:
    """Add an ensemble's further seeds, which are never pruned, and the refit."""
    seeds, epochs = job.search.ensemble, job.train.epochs
    each_trial = work.epochs + epochs * (seeds - 1) / work.search.trials
    return replace(work, epochs=each_trial, refit_epochs=job.refit * seeds * epochs * _REFIT_BARS)
