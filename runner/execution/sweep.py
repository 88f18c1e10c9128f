"""Takes a command's jobs to their results: it reads their bars, places them and delivers them."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec

from runner.console.output import Output
from runner.errors import InputError, SpotswarmError, require
from runner.execution.announce import announce_budget
from runner.execution.datasets import dataset_reader
from runner.execution.delivery import Summary
from runner.execution.placement import Placement, reason_to_stay, rental_options
from runner.job import Job
from runner.ledger.home import has_ledger
from runner.market.bars import Bars
from runner.runs import Run
from runner.store.files import Store
from runner.store.promotions import Promotions
from runner.study import Study, with_looks


def run_studies(studies: Sequence[Study], out: Output) -> bool:
    """Run what is unfinished and deliver all. Returns whether there is news to tell."""
    studies = with_looks(studies)
    # Jobs that differ only in their number of trials are one run: its longest search serves all.
    runs = [run for study in studies for run in study.runs]
    longest = {run.folder: run for run in sorted(runs, key=lambda run: run.job.search.count)}
    distinct = [longest[folder] for folder in dict.fromkeys(run.folder for run in runs)]
    done = {run.folder: run for run in distinct if run.is_finished()}
    todo = [run for run in distinct if run.folder not in done]
    summary = Summary(studies, out, earlier={run.id for run in done.values()})
    try:
        summary.add_costs(_settled_costs(list(done.values()), out))
        if todo:
            _run_where_placed(todo, summary, out)
    except SpotswarmError as error:
        out.fail(error)
    summary.close()
    announce_budget(studies[0].job.budget.month_usd)
    # A command that was killed before its promotion has only that left to do.
    return bool(todo) or any(study.job.promote for study in studies)


def load_studies(jobs: Sequence[Job], out: Output) -> list[Study]:
    """Read the bars of every job, and report all that is wrong, before any of them starts."""
    if any(job.promote for job in jobs):
        require_own_names(jobs)
    studies, bars_of = [], dataset_reader(jobs, out.warn)
    for job, guard in out.each(jobs):
        with guard:
            studies.append(study_of(job, bars_of(job.dataset)))
    promoting = [study.runs[0] for study in studies if study.job.promote]
    places = [(Store.at(run.job.store), run.promoted_as) for run in promoting]
    for _, name in (place for place in places if places.count(place) > 1):
        raise InputError(
            f"Several of these jobs would be promoted as {name}. List them in an experiment, each "
            "with a name= of its own, or promote one of them with task=promote."
        )
    return studies


def require_own_names(jobs: Sequence[Job]) -> None:
    """Refuse a `name` that could not be promoted to, before anything is trained."""
    named = [Promotions(Store.at(job.store), job.name) for job in jobs if job.name is not None]
    for each in named:
        rule = "left out for several jobs, each of which has its own"
        require(named.count(each) == 1, "name", each.name, rule)


def study_of(job: Job, source: Callable[[], Bars]) -> Study:
    """The runs that a job asks for, once it is known that its search can run."""
    if job.search.name == "tpe" and find_spec("optuna") is None:
        raise InputError("search=tpe needs Optuna. Install it with: pip install optuna")
    return Study.of(job, source)


def _run_where_placed(runs: list[Run], summary: Summary, out: Output) -> None:
    placement = place(runs, out)
    summary.add_costs(placement.cost_usd)
    summary.detached = placement.detached
    if placement.here:
        summary.add_costs(_settled_costs(runs, out))  # of machines that did a part of the work
        from runner.execution.local import run_locally  # torch takes seconds to import

        run_locally(runs, out, on_finished=summary.show_finished, on_failure=summary.failed)


def place(runs: Sequence[Run], out: Output) -> Placement:
    """Decide where the runs go and, unless that is here, see them through on a rental."""
    jobs = [run.job for run in runs]
    reasons = [reason_to_stay(job) for job in jobs]
    if None not in reasons:  # no job has to be rented
        for reason in filter(None, dict.fromkeys(reasons)):
            out.note(reason)
        if jobs[0].detach:
            out.warn("detach=true is for rented machines. This command stays in the foreground.")
        return Placement(here=True)
    if any(rental_options(job) != rental_options(jobs[0]) for job in jobs):
        raise InputError(
            "The jobs of one command share one machine, so they must agree on gpu, provider, "
            "budget and store. Run those that differ as commands of their own."
        )
    from runner.execution.rental import run_remotely  # the ledger and SkyPilot are slow to import

    networks = (job for job in jobs if not job.model.command)
    for job in (job for job in networks if job.model.code or job.dataset.target):
        from runner.predict.causality import require_causal_design  # so is torch

        require_causal_design(job.model, job.dataset)  # before any money is spent
    return run_remotely(runs, out)


def _settled_costs(runs: Sequence[Run], out: Output) -> dict[str, float | None]:
    """What finished runs have cost. A launch that finished them unattended is closed first."""
    if not runs or not has_ledger():
        return {}
    from runner.execution.rental import reconcile_runs  # the ledger is slow to import

    return reconcile_runs(runs, out)
