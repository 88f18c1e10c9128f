"""Programs, as a kind of model. `kinds/base.py` says when each method is called."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.errors import InputError, TrialError, UnsuitedError, require
from runner.job import Job
from runner.kinds.base import Finished, Kind, ShouldStop, without_pool
from runner.kinds.program import library, source
from runner.kinds.program.arguments import check_commands, named_paths, places, require_portable
from runner.signals import stop_at_once
from runner.store.files import Store, sha256, to_json
from runner.wording import listed

if TYPE_CHECKING:
    from runner.cloud.pricing.work import WorkEstimate
    from runner.kinds.program.predictor import ProgramPredictor
    from runner.kinds.program.workload import ProgramWorkload
    from runner.market.bars import Bars
    from runner.market.dataset import Dataset
    from runner.result import Exported, Result, ScoreKind
    from runner.search.search import SearchResult
    from runner.train.spec import ModelSpec

_STAGED = "programs"  # their folder on a rented machine


class Programs(Kind["ProgramWorkload", "ProgramPredictor"]):
    has_export = False

    def checked(self, job: Job, among_others: bool) -> Job:
        check_commands(job.model)
        job = without_pool(job, among_others, "a program gets only its own bars")
        model, given = job.model, places(job.model.command)
        is_judged = model.predict and job.trading.require_evidence
        if is_judged and (model.outputs or "dir" in given) and not given & {"bars", "bars_csv"}:
            raise InputError(
                f"The command in {model.name}.yaml gets no bars from us, so it may learn from "
                "those that it is tested on. Give it {bars} or {bars_csv}."
            )
        judge = job.judge if job.model.predict else replace(job.judge, folds=1, seeds=1)
        if among_others:
            return replace(job, search=replace(job.search, metric="loss", ensemble=1), judge=judge)
        rule = "loss for a program, which reports an objective of its own"
        require(job.search.metric == "loss", "search.metric", job.search.metric, rule)
        rule = "for a program, whose files only the program itself can use"
        require(job.search.ensemble == 1, "search.ensemble", job.search.ensemble, f"1 {rule}")
        for key in ("folds", "seeds"):
            value, rule = getattr(job.judge, key), "1 for a program without a predict command"
            require(value == getattr(judge, key), f"judge.{key}", value, rule)
        return job

    def pinned(self, job: Job) -> ModelSpec:
        return library.add(job)

    def identity(self, job: Job) -> dict[str, Any]:
        model = job.model
        return {
            "program": [model.command, model.predict, model.files_sha256],
            **{key: getattr(model, key) for key in ("build", "score", "maximize", "outputs")},
            "require_evidence": bool(model.predict) and job.trading.require_evidence,
        }

    def preflight(self, job: Job) -> None:
        require_portable(job, source.root_of(job.model))

    def estimate(
        self, job: Job, bars: Bars, work: WorkEstimate, past: Sequence[Result]
    ) -> WorkEstimate:
        """Build the files that would travel, and time an epoch, unless plan.hours is given."""
        sent, withheld = source.contents(library.source_of(job.model), job.model)
        work = replace(work, graphs=False, sent=sent, withheld=withheld)
        if job.gpu.name != "local":
            self.preflight(job)
        if job.plan.hours is not None:
            return work
        if job.provider.host:  # the user's own machine needs no price, and may alone have the tools
            return replace(work, hours=job.budget.hours / 10, is_guess=True)
        from runner.kinds.program.workload import ProgramWorkload

        workload = ProgramWorkload.of(job, bars, travels=True)
        try:
            usage = workload.measured().usage
        except TrialError as error:
            fix = "If only the rented machine can build it, give plan.hours."
            raise InputError(f"{error}\n{fix}") from None
        seconds = usage.epoch_seconds or (usage.whole_seconds or 0) / job.train.epochs
        if not seconds:
            lacks = f" It would travel without {listed(list(withheld))}." * bool(withheld)
            raise InputError(
                f"The program {job.model.name} gave no score within a minute on this machine, so "
                "its time cannot be estimated. Give plan.hours. To see what it prints, run it here "
                f"with gpu=local search=none.{lacks}"
            )
        work = replace(work, refit_epochs=job.refit * job.train.epochs, program_seconds=seconds)
        trial_gb = max(work.trial_gb, usage.gpu_gb)
        return replace(work, trial_gb=trial_gb, build_seconds=workload.program.build())

    def stage(self, job: Job, workdir: Path) -> None:
        archive = source.without_private(library.source_of(job.model), job.model)
        Store.at(workdir / _STAGED).write(f"{_staged_name(job.model)}.tar", archive)

    def unstage(self, model: ModelSpec, workdir: Path) -> ModelSpec:
        files = workdir / _STAGED / _staged_name(model)
        if not files.is_dir():
            source.unpack(Path(f"{files}.tar").read_bytes(), files)
        return replace(model, files_folder=str(files), is_staged=True)

    def score_kind(self, job: Job) -> ScoreKind:
        return "program_gain" if job.model.maximize else "program"

    def workload(
        self, job: Job, bars: Bars, dataset: Dataset, is_new: bool, should_stop: ShouldStop
    ) -> ProgramWorkload:
        from runner.kinds.program.predictor import try_predicting
        from runner.kinds.program.workload import ProgramWorkload

        workload = ProgramWorkload.of(job, bars)
        workload.program.build(should_stop)
        if job.search.count == 1:
            return workload
        workload = workload.measured(should_stop)
        if job.model.predict and is_new:
            with stop_at_once(should_stop):
                try_predicting(workload, dataset)
        return workload

    def finish(
        self, job: Job, bars: Bars, dataset: Dataset, workload: ProgramWorkload, found: SearchResult
    ) -> Finished:
        from runner.kinds.program.finish import finish

        return finish(job, bars, dataset, workload, found)

    def register(self, job: Job, facts: Mapping[str, Any]) -> None:
        if job.model.files_sha256:  # it is known already
            return
        with suppress(InputError):  # the bundle may need another state of it, or none
            _, checksums = source.Source.of(job).pack()
            pinned = replace(job.model, files_sha256=sha256(to_json(checksums)))
            if library.key_of(replace(job, model=pinned)) == facts.get("program", {}).get("key"):
                library.add(job)

    def load(self, files: Mapping[str, bytes], folder: Store, store: Store) -> ProgramPredictor:
        from runner.kinds.program.predictor import ProgramPredictor

        return ProgramPredictor.from_files(files, folder, store)

    def refit(
        self,
        job: Job,
        judged: ProgramPredictor,
        files: Mapping[str, bytes],
        bars: Bars,
        folder: Store,
        should_stop: ShouldStop,
    ) -> None:
        from runner.kinds.program.finish import refit

        refit(job, judged, files, bars, folder, should_stop)

    def export(self, model: ProgramPredictor, bars: Bars | None) -> Exported:
        raise UnsuitedError(
            f"{model.facts['model']} is a program, which has no export. Its bundle holds its own "
            "files, in folder/ and outputs/."
        )


def _staged_name(model: ModelSpec) -> str:
    """Each program has a folder of its own, since it decides which private files travel."""
    deciding = [model.files_sha256, named_paths(model), model.include, model.outputs, model.setup]
    return sha256(to_json(deciding))[:16]
