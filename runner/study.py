"""The runs that one job asks for: one, or one for each walk-forward fold and seed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from runner.errors import InputError
from runner.job import Job
from runner.judge.looks import Look, count_looks, read_looks
from runner.judge.spec import JudgeSpec
from runner.market.bars import Bars, iso
from runner.market.splits import bars_needed, split_bars
from runner.runs import Run
from runner.store.files import Store


@dataclass(frozen=True)
class Study:
    job: Job
    runs: tuple[Run, ...]  # the first has all bars and the job's own seed: it gives the bundle
    periods: tuple[Look, ...]  # each run's own look at its test period
    looks: int = 1  # how many runs, itself included, have been judged on its test period

    @classmethod
    def of(cls, job: Job, source: Callable[[], Bars]) -> "Study":
        """Each fold ends where the test part of the one before begins, so no test bar repeats."""
        bars, runs, periods = source(), list[Run](), list[Look]()
        horizon, single = job.dataset.horizon, JudgeSpec(looks=job.judge.looks)
        for fold in range(job.judge.folds):
            if fold and len(bars) < bars_needed(horizon):
                raise InputError(
                    f"The bars are too short for judge.folds={job.judge.folds}. "
                    f"Use at most {fold}, or export a longer period."
                )
            for seed in ((job.seed + n) % 2**31 for n in range(job.judge.seeds)):
                # Only the first run gives the job's bundle, so no other is refitted.
                own = replace(job, seed=seed, judge=single, refit=job.refit and not runs)
                run = Run.of(own, bars)
                periods.append(_look(run))
                runs.append(replace(run, source=partial(_first, len(bars), source)))
            bars = _first(split_bars(bars, job.dataset).test.start, source)
        return cls(job, tuple(runs), tuple(periods))

    @property
    def overrides(self) -> tuple[str, ...]:
        return self.job.overrides

    @property
    def label(self) -> str:
        return self.job.label


def with_looks(studies: Sequence[Study]) -> list[Study]:
    """Tell each run how many have had a go at its test period: in the store, and in this sweep.

    The whole sweep counts from the start, so that a verdict depends neither on the order of its
    jobs nor on where it runs.
    """
    known = _known(studies)
    return [_counted(study, known) for study in studies]


def recounted(study: Study, sweep: Sequence[Study]) -> int:
    """A study's looks now. Another command may have been judged since this one began."""
    return _counted(study, _known(sweep)).looks


def _known(studies: Sequence[Study]) -> set[Look]:
    stores = {Store.at(study.job.store) for study in studies}
    stored = {look for store in stores for look in read_looks(store)}
    return stored.union(*(study.periods for study in studies if study.job.model.is_judged))


def _first(count: int, source: Callable[[], Bars]) -> Bars:
    bars = source()
    return replace(bars, table=bars.table.slice(0, count))


def _counted(study: Study, known: set[Look]) -> Study:
    def told(run: Run, look: Look) -> Run:
        judge = JudgeSpec(looks=_looks(study.job, look, known))
        return replace(run, job=replace(run.job, judge=judge))

    own = study.periods
    whole = replace(own[0], start=own[-1].start)
    runs = tuple(map(told, study.runs, own))
    return replace(study, runs=runs, looks=_looks(study.job, whole, known - {*own}))


def _looks(job: Job, look: Look, others: Iterable[Look]) -> int:
    return job.judge.looks or count_looks(look, others)


def _look(run: Run) -> Look:
    rows, stamps = split_bars(run.bars, run.job.dataset).test, run.bars.stamps()
    start, end = iso(stamps[rows[0]]), iso(stamps[rows[-1]])
    return Look(run.id, run.job.search.count, start, end, run.bars.synthetic)
