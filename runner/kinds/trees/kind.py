"""Trees, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from runner.kinds.base import ShouldStop
from runner.kinds.native import Native, with_further_training

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.trees.predictor import TreePredictor
    from runner.kinds.trees.workload import TreeWorkload
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.result import Exported, Result
    from runner.store.files import Store

_VERSION = 1  # raise it whenever the same settings would grow other trees


class Trees(Native["TreeWorkload", "TreePredictor"]):
    def predictor_class(self) -> type[TreePredictor]:
        from runner.kinds.trees.predictor import TreePredictor

        return TreePredictor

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

    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> TreePredictor:
        return self.predictor_class().from_files(files, folder).with_history(files, folder, store)

    def export(self, model: TreePredictor, bars: Bars | None) -> Exported:
        from runner.kinds.portable.files import export
        from runner.kinds.trees.export import corrections

        return export(model, bars, [lambda rows: corrections(model.forest, rows)], model.weights)
