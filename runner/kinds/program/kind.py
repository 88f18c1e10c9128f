"""Programs, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.errors import InputError, require
from runner.kinds.base import Finished, Kind, ShouldStop
from runner.kinds.program.arguments import check_commands
from runner.kinds.program.files import pack_program, unpack_program
from runner.signals import stop_at_once
from runner.store.bundle import FOLDER
from runner.store.files import Store

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.job import Job
    from runner.kinds.program.workload import ProgramWorkload
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.predict.predictor import Predictor
    from runner.result import Result, ScoreKind
    from runner.search.search import SearchResult
    from runner.train.spec import ModelSpec

_STAGED = "programs"  # their folder on a rented machine
_UNSTORABLE = re.compile(r"(^|/)\.|/$|\\")  # hidden files, folders, and names with a backslash
log = logging.getLogger(__name__)


class Programs(Kind["ProgramWorkload", "Predictor"]):
    is_loadable = False

    def check(self, job: Job) -> None:
        check_commands(job.model)
        rule = "loss for a program, which reports an objective of its own"
        require(job.search.metric == "loss", "search.metric", job.search.metric, rule)
        rule = "for a program, whose folder only the program itself can use"
        require(job.search.ensemble == 1, "search.ensemble", job.search.ensemble, f"1 {rule}")
        for key in ("refit", "promote"):
            require(not getattr(job, key), key, "true", f"false {rule}")
        for key in ("folds", "seeds") if not job.model.is_judged else ():
            value = getattr(job.judge, key)
            require(value == 1, f"judge.{key}", value, "1 for a program without a predict command")

    def pinned(self, job: Job) -> ModelSpec:
        return replace(job.model, files_sha256=pack_program(job.model, job.store)[1])

    def identity(self, job: Job) -> dict[str, Any]:
        return {"program": [job.model.command, job.model.predict, job.model.files_sha256]}

    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        """Time the program's first epoch on this machine, unless plan.hours is given."""
        work = replace(work, graphs=False)
        if job.plan.hours is not None:
            return work
        from runner.kinds.program.workload import ProgramWorkload

        usage = ProgramWorkload.of(job, bars).measured().usage
        if usage.epoch_seconds is None:
            raise InputError(
                f"The program {job.model.name} gave no score within a minute on this machine, so "
                "its time cannot be estimated. Give plan.hours. To see what it prints, run it here "
                "with gpu=local search=none."
            )
        trial_gb = max(work.trial_gb, usage.gpu_gb)
        return replace(work, trial_gb=trial_gb, program_seconds=usage.epoch_seconds)

    def stage(self, job: Job, workdir: Path) -> None:
        archive, digest = pack_program(job.model, job.store)
        Store.at(workdir / _STAGED).write(f"{digest}.tar", archive)

    def unstage(self, model: ModelSpec, workdir: Path) -> ModelSpec:
        """Unpack the files. Their checksum is dropped, since `model.setup` may change them."""
        files = workdir / _STAGED / str(model.files_sha256)
        if not files.is_dir():
            unpack_program(files.with_suffix(".tar").read_bytes(), files)
        return replace(model, files_folder=str(files), files_sha256=None)

    def score_kind(self, job: Job) -> ScoreKind:
        return "program"

    def workload(
        self, job: Job, bars: Bars, dataset: Dataset, is_new: bool, should_stop: ShouldStop
    ) -> ProgramWorkload:
        from runner.kinds.program.positions import try_predicting
        from runner.kinds.program.workload import ProgramWorkload

        program = ProgramWorkload.of(job, bars)
        if job.search.count == 1:
            return program
        if job.model.predict and is_new:
            with stop_at_once(should_stop):
                try_predicting(program, dataset)
        return program.measured(should_stop)

    def finish(
        self, job: Job, bars: Bars, dataset: Dataset, workload: ProgramWorkload, found: SearchResult
    ) -> Finished:
        from runner.kinds.program.positions import predict_test
        from runner.kinds.program.trial import to_files

        saved, best, predictions = to_files(found.weights), found.best, None
        if job.model.predict:
            predictions = predict_test(workload, best.params, saved, bars, dataset)
        if (last := best.curve[-1]) > min(best.curve):
            log.warning(
                f"The best trial scored {min(best.curve):.5g} at its best and {last:.5g} at its "
                "end. Its folder is as the program left it, so see that it keeps its best weights."
            )
        files = {f"{FOLDER}/{name}": saved[name] for name in saved if not _UNSTORABLE.search(name)}
        return Finished(files, predictions, dataset.splits.test.start)

    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> Predictor:
        raise InputError(
            f"{folder.root} holds a program's own files, in {FOLDER}/, and only that program can "
            "use them. Predicting, promoting, refitting and exporting are for networks."
        )
