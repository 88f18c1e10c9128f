"""Takes a command's jobs to their results: it reads their bars, places them and concludes them."""

from collections.abc import Sequence

from runner.errors import InputError, SpotswarmError
from runner.events import Caller, Detached, Outcome
from runner.job import Job
from runner.kinds import kind_of
from runner.renting.placement import must_rent, stays_on_cpu
from runner.runs import Run
from runner.store.files import Store
from runner.store.results import check_out_failed
from runner.study import Study, dataset_reader, with_looks
from runner.workflow import pending
from runner.workflow.choose import require_own_names
from runner.workflow.sweep import Sweep


def run(jobs: Sequence[Job], caller: Caller) -> Outcome:
    """Train, judge and deliver the jobs, and refit and promote those that ask for it."""
    studies, refused = load_studies(jobs)
    if not refused:
        return run_studies(studies, caller)
    sweep = Sweep(caller, jobs)
    for number, error in refused.items():
        sweep.fail_job(number, error)
    return sweep.close()


def load_studies(jobs: Sequence[Job]) -> tuple[list[Study], dict[int, SpotswarmError]]:
    """Read the bars of every job before any starts. Returns each error too, by its job's number."""
    if any(job.run or job.bundle for job in jobs):
        raise InputError(
            "A command that trains takes no run= or bundle=. Say what to do with that model, as "
            "with task=promote or task=export."
        )
    if any(job.promote for job in jobs):
        require_own_names(jobs)
    studies, refused, bars_of = [], {}, dataset_reader(jobs)
    for number, job in enumerate(jobs):
        try:
            studies.append(Study.of(job, bars_of(job.dataset)))
        except SpotswarmError as error:
            refused[number] = error
    promoting = [study.runs[0] for study in studies if study.job.promote]
    places = [(Store.at(each.job.store), each.promoted_as) for each in promoting]
    for _, name in (place for place in places if places.count(place) > 1):
        raise InputError(
            f"Several of these jobs would be promoted as {name}. List them in an experiment, each "
            "with a name= of its own, or promote one of them with task=promote."
        )
    return studies, refused


def run_studies(studies: Sequence[Study], caller: Caller) -> Outcome:
    """`run`, for jobs whose bars have been read."""
    studies = with_looks(studies)
    # Jobs that differ only in their number of trials are one run: its longest search serves all.
    runs = [each for study in studies for each in study.runs]
    longest = {each.folder: each for each in sorted(runs, key=lambda run: run.job.search.count)}
    distinct = [longest[folder] for folder in dict.fromkeys(each.folder for each in runs)]
    done = {each.folder: each for each in distinct if each.is_finished()}
    todo = [each for each in distinct if each.folder not in done]
    sweep = Sweep(caller, [study.job for study in studies], studies, {r.id for r in done.values()})
    # A command that was killed before its promotion has only that left to do.
    sweep.outcome.is_news = bool(todo) or any(study.job.promote for study in studies)
    try:
        sweep.add_costs(list(done.values()))
        rentable = [each for each in todo if not stays_on_cpu(each.job)] or todo
        rents = todo and must_rent([each.job for each in rentable])
        place = _run_rented(rentable, sweep) if rents else None
        if place not in (None, "here"):
            todo = [each for each in todo if each not in rentable]
        # A background job begins with the whole command, and would try a failed rental again.
        if any(each.job.detach for each in todo) and place not in ("here", "failed"):
            sweep.detached = True
            caller.on_event(Detached(None, [each.id for each in todo]))
        elif todo:
            _run_here(todo, sweep)
    except SpotswarmError as error:
        sweep.fail(error)
    return sweep.close()


def _run_here(runs: Sequence[Run], sweep: Sweep) -> None:
    from runner.workflow.pipeline import execute_all  # torch takes seconds to import

    sweep.add_costs(runs)  # of machines that did a part of the work
    execute_all(runs, sweep.caller, sweep.run_ended, sweep.caller.stop)


def _run_rented(runs: Sequence[Run], sweep: Sweep) -> str:
    """Returns what `run_remotely` does, or "failed"."""
    from runner.renting.rental import run_remotely  # the ledger and SkyPilot are slow to import

    for each in runs:
        kind_of(each.job.model).preflight(each.job)
    ids = {each.id for each in runs}
    rented = [study for study in sweep.studies if any(each.id in ids for each in study.runs)]
    place = "failed"
    try:
        place = run_remotely(runs, sweep.caller, lambda launch: pending.save(launch, rented))
    except SpotswarmError as error:  # what did finish is delivered all the same
        sweep.fail(error)
    sweep.detached = place == "detached"
    if place in ("finished", "failed"):
        sweep.add_costs(runs, reconciling=False)
        for each in runs:
            check_out_failed(each.folder)
    return place
