"""task=fetch: bring home what a launch has finished. It never trains."""

from collections.abc import Sequence

from runner.cloud.policy import fetch_usd, unfetched, unspent_usd
from runner.errors import SpotswarmError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch
from runner.store.files import Store
from runner.store.results import finished
from runner.tasks.follow import follow, latest_launch, settle
from runner.tasks.launch import require_approval
from runner.tasks.output import Output
from runner.tasks.remote import costs_of, why_unfinished
from runner.tasks.summary import deliver


def execute(jobs: Sequence[Job], out: Output) -> None:
    ledger = Ledger()
    for job in jobs:
        if job.run and not ledger.launch(job.run) and not ledger.of_runs([job.run]):
            deliver(Store.at(job.store) / job.run, out)  # another computer may have launched it
        else:
            _fetch(ledger, job, out)


def _fetch(ledger: Ledger, job: Job, out: Output) -> None:
    settle(ledger, latest_launch(ledger, job).name, out)
    launch = latest_launch(ledger, job)
    if launch.leg is None and unfetched(launch):
        launch = _read_volume(ledger, launch, job, out)
    shares = [share for share in launch.runs if job.run in (None, launch.name, share.run_id)]
    costs = costs_of(ledger, [share.run_id for share in shares], launch.store)
    for share in shares:
        folder = Store.at(launch.store) / share.run_id
        if finished(folder, share.trials):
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
