"""The runs that one job asks for: one, or one for each walk-forward fold and seed."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec

from runner.errors import InputError
from runner.ingest.load import load_bars
from runner.ingest.pool import PoolReader, tell_use
from runner.job import Job
from runner.judge.looks import Look, count_looks, read_looks
from runner.judge.spec import JudgeSpec
from runner.market.bars import Bars, iso
from runner.market.shelf import Shelf
from runner.market.spec import DatasetSpec
from runner.market.splits import bars_needed, split_bars
from runner.runs import Run
from runner.store.files import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    job: Job
    runs: tuple[Run, ...]  # the first has all bars and the job's own seed: it gives the bundle
    periods: tuple[Look, ...]  # each run's own look at its test period
    looks: int = 1  # how many runs, itself included, have been judged on its test period

    @classmethod
    def of(cls, job: Job, source: Callable[[], Bars]) -> "Study":
        """Each fold ends where the test part of the one before begins, so no test bar repeats."""
        if job.search.name == "tpe" and find_spec("optuna") is None:
            raise InputError("search=tpe needs Optuna. Install it with: pip install optuna")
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
                periods.append(_look(run, bars))
                runs.append(replace(run, source=partial(first_bars, len(bars), source)))
            bars = first_bars(split_bars(bars, job.dataset).test.start, source)
        return cls(job, tuple(runs), tuple(periods))


def dataset_reader(
    jobs: Sequence[Job], quiet: bool = False
) -> Callable[[DatasetSpec], Callable[[], Bars]]:
    """Reads each dataset of the jobs once, with its pool. Of several, none stays in memory."""
    shelf, several = Shelf(), len({job.dataset for job in jobs}) > 1
    pools = PoolReader(shelf)

    @cache
    def read(dataset: DatasetSpec) -> Callable[[], Bars]:
        bars = pools.added_to(load_bars(dataset), dataset)
        if not quiet:
            label = f"{dataset.path or dataset.name}: " * (len(jobs) > 1)
            for warning in bars.warnings:
                log.warning(label + warning)
            tell_use(bars, dataset, label)
        return shelf.put(bars) if several else lambda: bars

    return read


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


def first_bars(count: int, source: Callable[[], Bars]) -> Bars:
    bars = source()
    return replace(bars, table=bars.table.slice(0, count))


def _counted(study: Study, known: set[Look]) -> Study:
    def told(run: Run, look: Look) -> Run:
        judge = JudgeSpec(looks=study.job.judge.looks or count_looks(look, known))
        return replace(run, job=replace(run.job, judge=judge))

    own = study.periods
    whole = replace(own[0], start=own[-1].start)
    runs = tuple(map(told, study.runs, own))
    return replace(
        study, runs=runs, looks=study.job.judge.looks or count_looks(whole, known - {*own})
    )


def _look(run: Run, bars: Bars) -> Look:
    rows, stamps = split_bars(bars, run.job.dataset).test, bars.stamps()
    start, end = iso(stamps[rows[0]]), iso(stamps[rows[-1]])
    return Look(run.id, run.job.search.count, start, end, bars.synthetic)
