"""Brings home what a launch has finished, and concludes its jobs as their command would have."""

import logging
from dataclasses import replace

from runner.cloud.policy import unfetched
from runner.cloud.supervisor import State
from runner.errors import LedgerError, SpotswarmError
from runner.events import Caller, Fetched, Outcome
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import costs_of, latest_launch
from runner.ledger.records import Launch
from runner.renting.monitor import monitor, reconcile
from runner.renting.rental import read_kept, why_unfinished
from runner.result import Delivered
from runner.runs import run_folder
from runner.search.spec import RUN_ID
from runner.store.results import finished
from runner.study import Study
from runner.workflow import pending
from runner.workflow.conclude import collect
from runner.workflow.sweep import Sweep
from runner.workflow.tracking import track

log = logging.getLogger(__name__)


def fetch(job: Job, caller: Caller) -> Outcome:
    """Deliver each finished run of the launch that `job.run` names, and report the others."""
    if job.run and RUN_ID.fullmatch(job.run) and not _is_in_ledger(job.run):
        sweep = Sweep(caller)
        _deliver(collect(run_folder(job.store, job.run), None), job, sweep)
        return sweep.close()
    ledger = Ledger()
    reconcile(ledger, latest_launch(ledger, job.run).name, caller)
    launch = latest_launch(ledger, job.run)
    if launch.active is None and unfetched(launch):
        launch = read_kept(ledger, launch, job, caller)
    shares = [share for share in launch.runs if job.run in (None, launch.name, share.run_id)]
    studies = _to_conclude(launch, {share.run_id for share in shares})
    if job.tracking.mlflow:
        studies = [replace(s, job=replace(s.job, tracking=job.tracking)) for s in studies]
    sweep = Sweep(caller, [study.job for study in studies], studies)
    sweep.outcome.is_news = bool(studies)
    sweep.costs |= costs_of(ledger, [share.run_id for share in launch.runs], launch.store)
    concluded = {run.id for study in sweep.studies for run in study.runs}
    for share in (share for share in shares if share.run_id not in concluded):
        folder = run_folder(launch.store, share.run_id)
        if launch.outcome == "done" or finished(folder, share.trials):
            _deliver(collect(folder, sweep.costs[share.run_id]), job, sweep)
        elif launch.active is None:
            sweep.fail(why_unfinished(launch, "closed" if launch.outcome else "held"), share.run_id)
        else:
            waiting = SpotswarmError("It is still running. Repeat its command to follow it.")
            sweep.fail(waiting, share.run_id)
    return sweep.close()


def attend(job: Job, caller: Caller) -> Outcome:
    """See through the launch that `job.run` names, which nobody else is watching, and fetch it."""
    assert job.run is not None
    launch, state = monitor(Ledger(), job.run, "finish", caller)
    if state == "held":
        raise why_unfinished(launch, state)
    return fetch(job, caller) if state == "closed" and launch.outcome != "cancelled" else Outcome()


def cancel_launch(name: str, caller: Caller, discard: bool = False) -> tuple[Launch, State]:
    """End a launch now. With `discard`, also the disk on which its results are waiting."""
    ledger = Ledger()
    ledger.ask_to_cancel(name)
    pending.forget_launch(name)  # so that nothing of it is promoted later
    return monitor(ledger, name, "discard" if discard else "cancel", caller)


def _to_conclude(launch: Launch, run_ids: set[str]) -> list[Study]:
    """The launch's finished jobs among these runs, once no machine can still be refitting them."""
    if launch.active and not launch.active.ending:
        return []
    studies = (each for each in pending.studies_of(launch.name) if each.runs[0].id in run_ids)
    return [study for study in studies if all(run.is_finished() for run in study.runs)]


def _deliver(result: Delivered, job: Job, sweep: Sweep) -> None:
    track(job.tracking.mlflow, [result])
    sweep.outcome.results.append(result)
    sweep.caller.on_event(Fetched(result))


def _is_in_ledger(run_id: str) -> bool:
    """Another computer may have launched it, and the store alone has all that we need."""
    try:
        return bool(Ledger().of_runs([run_id]))
    except LedgerError as error:
        log.warning(str(error))
        return False
