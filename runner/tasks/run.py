"""task=run: check every job, place them, run them, and show what came of each."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec

from runner.data.bars import Bars
from runner.data.load import load_bars
from runner.data.spec import DatasetSpec
from runner.errors import InputError, SpotswarmError
from runner.job import Job
from runner.run import Run
from runner.study import Study, with_looks
from runner.tasks.announce import announce_budget, announce_results
from runner.tasks.output import Output
from runner.tasks.rent import rent, settled_costs
from runner.tasks.summary import Summary


def execute(jobs: Sequence[Job], out: Output) -> None:
    studies = checked(jobs, out)
    if out.exit_code:
        return
    if carry_out(studies, out):
        announce_results(out)


def carry_out(studies: Sequence[Study], out: Output) -> bool:
    """Whether anything was left to do."""
    studies = with_looks(studies)
    # Jobs that differ only in their number of trials are one run: its longest search serves all.
    runs = [run for study in studies for run in study.runs]
    longest = {run.folder: run for run in sorted(runs, key=lambda run: run.job.search.count)}
    distinct = [longest[folder] for folder in dict.fromkeys(run.folder for run in runs)]
    done = {run.folder: run for run in distinct if run.is_finished()}
    todo = [run for run in distinct if run.folder not in done]
    summary = Summary(studies, out, earlier={run.id for run in done.values()})
    try:
        summary.add_costs(settled_costs(list(done.values()), out))
        if todo:
            _place(todo, summary, out)
    except SpotswarmError as error:
        out.fail(error)
    summary.close()
    announce_budget(studies[0].job.budget.month_usd)
    return bool(todo)


def checked(jobs: Sequence[Job], out: Output) -> list[Study]:
    """Read the bars of every job, and report all that is wrong, before any of them starts."""

    @cache
    def bars_of(dataset: DatasetSpec) -> Bars:
        bars = load_bars(dataset)
        for warning in bars.warnings:
            out.warn(warning if len(jobs) == 1 else f"{dataset.name}: {warning}")
        return bars

    studies = []
    for job, guard in out.each(jobs):
        with guard:
            studies.append(study_of(job, bars_of(job.dataset)))
    return studies


def study_of(job: Job, bars: Bars) -> Study:
    if job.search.name == "tpe" and find_spec("optuna") is None:
        raise InputError("search=tpe needs Optuna. Install it with: pip install optuna")
    return Study.of(job, bars)


def _place(runs: list[Run], summary: Summary, out: Output) -> None:
    placement = rent(runs, out)
    summary.add_costs(placement.cost_usd)
    summary.detached = placement.detached
    if placement.here:
        from runner.tasks.here import run_here  # torch takes seconds to import

        run_here(
            runs, out, on_finished=lambda run: summary.show_finished(), on_failure=summary.failed
        )
