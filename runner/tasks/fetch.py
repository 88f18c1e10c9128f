"""task=fetch: bring home what a launch has finished. It never trains."""

from collections.abc import Sequence

from runner.cloud.policy import fetch_usd, unfetched, unspent_usd
from runner.errors import SpotswarmError
from runner.job import Job
from runner.ledger.errors import LedgerError
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.run import folder_of_run
from runner.search.spec import RUN_ID
from runner.store.results import finished
from runner.tasks.follow import follow, latest_launch, settle
from runner.tasks.launch import require_approval
from runner.tasks.output import Output
from runner.tasks.remote import costs_of, why_unfinished
from runner.tasks.summary import deliver


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job in jobs:
        if job.run and RUN_ID.fullmatch(job.run) and not _is_in_ledger(job.run, out):
            deliver(folder_of_run(job.store, job.run), out, cost_usd=None)
        else:
            _fetch(Ledger(), job, out)


def _is_in_ledger(run_id: str, out: Output) -> bool:
    """Another computer may have launched it, and the store alone has all that we need."""
    try:
        return bool(Ledger().of_runs([run_id]))
    except LedgerError as error:
        out.warn(str(error))
        return False


def _fetch(ledger: Ledger, job: Job, out: Output) -> None:
    settle(ledger, latest_launch(ledger, job).name, out)
    launch = latest_launch(ledger, job)
    if launch.leg is None and unfetched(launch):
        launch = _read_volume(ledger, launch, job, out)
    shares = [share for share in launch.runs if job.run in (None, launch.name, share.run_id)]
    costs = costs_of(ledger, [share.run_id for share in shares], launch.store)
    for share in shares:
        folder = folder_of_run(launch.store, share.run_id)
        if launch.outcome == "done" or finished(folder, share.trials):
            deliver(folder, out, costs[share.run_id])
        elif launch.leg is None:
            out.fail(why_unfinished(launch, "closed" if launch.outcome else "held"), share.run_id)
        else:
            waiting = SpotswarmError("It is still running. Repeat its command to follow it.")
            out.fail(waiting, share.run_id)


def _read_volume(ledger: Ledger, launch: Launch, job: Job, out: Output) -> Launch:
    zone = launch.volume and launch.volume.zone
    usd = max(fetch_usd(offer) for offer in launch.offers if offer.zone == zone)
    out.note(f"The results are on a network volume. Reading it takes a machine: up to ${usd:.2f}.")
    require_approval(job, "Rent one?", out)
    lacking = usd + 0.01 - unspent_usd(launch)  # the volume's rent runs on meanwhile
    if lacking > 0:
        ledger.top_up(launch, lacking, job.budget.month_usd)
    return follow(ledger, launch.name, "fetch", out)[0]
