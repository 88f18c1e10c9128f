"""The runs that one job asks for: one, or one for each walk-forward fold and seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from runner.data.bars import Bars, iso
from runner.data.splits import bars_needed, split
from runner.errors import InputError
from runner.job import Job
from runner.judge.looks import Look, count_looks, read_looks
from runner.judge.spec import JudgeSpec
from runner.run import Run
from runner.store.files import Store


@dataclass(frozen=True)
class Study:
    job: Job
    runs: tuple[Run, ...]  # the first has all bars and the job's own seed: it gives the bundle
    looks: int = 1  # how many runs, itself included, have been judged on its test period

    @classmethod
    def of(cls, job: Job, bars: Bars) -> "Study":
        """Each fold ends where the test part of the one before begins, so no test bar repeats."""
        runs: list[Run] = []
        horizon, single = job.dataset.horizon, JudgeSpec(looks=job.judge.looks)
        for fold in range(job.judge.folds):
            if fold and len(bars) < bars_needed(horizon):
                raise InputError(
                    f"The bars are too short for judge.folds={job.judge.folds}. "
                    f"Use at most {fold}, or export a longer period."
                )
            seeds = ((job.seed + n) % 2**31 for n in range(job.judge.seeds))
            runs += [Run.of(replace(job, seed=seed, judge=single), bars) for seed in seeds]
            bars = replace(bars, table=bars.table.slice(0, split(len(bars), horizon).test.start))
        return cls(job, tuple(runs))

    @property
    def label(self) -> str:
        return self.job.label


def with_looks(studies: Sequence[Study]) -> list[Study]:
    """Tell each run how many have had a go at its test period: in the store, and in this sweep.

    This is settled before anything runs, so that a verdict depends neither on the order of a
    sweep nor on where it runs.
    """
    stores = {Store.at(study.job.store) for study in studies}
    known = {look for store in stores for look in read_looks(store)}
    known |= {_look(run) for study in studies for run in study.runs}
    return [_counted(study, known) for study in studies]


def _counted(study: Study, known: set[Look]) -> Study:
    def told(run: Run) -> Run:
        judge = JudgeSpec(looks=_looks(run.job, _look(run), known))
        return replace(run, job=replace(run.job, judge=judge))

    own = [_look(run) for run in study.runs]
    whole = replace(own[0], start=own[-1].start)
    return Study(study.job, tuple(map(told, study.runs)), _looks(study.job, whole, known - {*own}))


def _looks(job: Job, look: Look, others: Iterable[Look]) -> int:
    return job.judge.looks or count_looks(look, others)


def _look(run: Run) -> Look:
    rows, stamps = split(len(run.bars), run.job.dataset.horizon).test, run.bars.stamps()
    start, end = iso(stamps[rows[0]]), iso(stamps[rows[-1]])
    return Look(run.id, run.job.search.count, start, end, run.bars.synthetic)
