"""Trees, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from runner.errors import InputError
from runner.kinds.base import ShouldStop
from runner.kinds.native import Native, with_further_training
from runner.kinds.trees import SETTINGS
from runner.space import POOL_SHARE

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.trees.predictor import TreePredictor
    from runner.kinds.trees.workload import TreeWorkload
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.result import Exported, Result

_VERSION = 1  # raise it whenever the same settings would grow other trees


class Trees(Native["TreeWorkload", "TreePredictor"]):
    def predictor_class(self) -> type[TreePredictor]:
        from runner.kinds.trees.predictor import TreePredictor

        return TreePredictor

    def checked(self, job: Job, among_others: bool) -> Job:
        if job.model.params.keys() - {POOL_SHARE} != {*SETTINGS}:
            raise InputError(f"The trees' settings are {', '.join(SETTINGS)}. Give just those.")
        if among_others:  # a network's steps would be far too many rounds
            job = replace(job, train=replace(job.train, steps_per_epoch=None))
        return super().checked(job, among_others)

    def identity(self, job: Job) -> dict[str, Any]:
        return super().identity(job) | {"trees": _VERSION}

    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        """Like a program's, its epoch is timed here, and no card is taken to be quicker."""
        work = replace(with_further_training(job, work), graphs=False, trial_gb=0.0)
        if job.plan.hours is not None:
            return work
        from runner.market.dataset import dataset_for

        workload = self.trainer(job, dataset_for(bars, job.dataset, job.search.metric))
        return replace(work, program_seconds=workload.epoch_seconds())

    def workload(
        self, job: Job, bars: Bars, dataset: Dataset, is_new: bool, should_stop: ShouldStop
    ) -> TreeWorkload:
        return self.trainer(job, dataset)

    def trainer(self, job: Job, dataset: Dataset) -> TreeWorkload:
        from runner.kinds.trees.workload import TreeWorkload

        return TreeWorkload(job.model, dataset, replace(job.train, engine="eager"), job.seed)

    def export(self, model: TreePredictor, bars: Bars | None) -> Exported:
        from runner.kinds.portable.files import export
        from runner.kinds.trees.export import corrections

        return export(model, bars, [lambda rows: corrections(model.forest, rows)], model.weights)
