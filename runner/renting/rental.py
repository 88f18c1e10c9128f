"""Finishes a command's runs on rented machines, attaching to their launch if one is open."""

import logging
from collections.abc import Callable, Sequence
from typing import Literal

from runner.cloud.policy import can_afford_fetch, fetch_usd, spare_usd
from runner.cloud.pricing.offers import repriced
from runner.cloud.providers import PROVIDERS
from runner.cloud.supervisor import State
from runner.errors import BudgetError, OutageError, SpotswarmError
from runner.events import Caller, Detached
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import costs_of
from runner.ledger.records import Launch
from runner.renting.launch import open_launch, require_approval
from runner.renting.monitor import AT_REST, monitor, reconcile
from runner.runs import Run
from runner.store.files import Store
from runner.wording import marked

log = logging.getLogger(__name__)


def run_remotely(
    runs: Sequence[Run], caller: Caller, on_launch: Callable[[str], None]
) -> Literal["finished", "detached", "here"]:
    """Rent until the runs are finished. With "here", the user has chosen this machine after all.

    `on_launch` gets the name of each launch that is approved or attached to, before it rents.
    """
    ledger, job = Ledger(), runs[0].job
    ids, store = [run.id for run in runs], Store.at(job.store).root
    until: tuple[State, ...] = (*AT_REST, "working") if job.detach else AT_REST
    todo = list(runs)
    while todo:
        launches = ledger.of_runs(ids, store)
        earlier = next((e for e in launches if not e.outcome or e.name == caller.launch), None)
        if earlier and earlier.keep_alive and earlier.active and earlier.active.ending:
            monitor(ledger, earlier.name, "cancel", caller)
            continue
        if earlier:
            log.info(f"Attaching to {earlier.name}, which this run is already part of.")
        name = (earlier or open_launch(ledger, todo, caller)).name
        on_launch(name)
        launch, state = monitor(ledger, name, "finish", caller, until)
        if state == "working":
            _leave(launch, todo, caller)
            return "detached"
        todo = [run for run in todo if not run.is_finished()]
        if state == "kept":
            log.info(
                "The machine is kept, and ends after 10 idle minutes. To log in: sky status && ssh "
                f"{launch.name_of(launch.submissions[-1])}\n"
                f"To end it now: spotswarm task=cancel run={name}"
            )
        # What an earlier command left undone gets a launch of its own, with today's limits.
        is_anothers = earlier and name != caller.launch
        if todo and not (is_anothers and launch.outcome in ("done", "stopped", "interrupted")):
            question = "No cloud has a machine for this. Run it here instead?"
            if launch.outcome == "unavailable" and caller.approve(question):
                return "here"
            raise why_unfinished(launch, state)
    return "finished"


def costs_of_runs(runs: Sequence[Run], caller: Caller, reconciling: bool) -> dict[str, float]:
    """What each run has cost. `reconciling` first closes launches that have ended unattended."""
    ledger, costs = Ledger(), dict[str, float]()
    for run in runs:
        store = Store.at(run.job.store).root
        for launch in ledger.of_runs([run.id], store) if reconciling else ():
            reconcile(ledger, launch.name, caller)
        costs |= costs_of(ledger, [run.id], store)
    return costs


def read_kept(ledger: Ledger, launch: Launch, job: Job, caller: Caller) -> Launch:
    """Rent or start a machine, to copy home the results that wait on a volume or a disk."""
    if stopped := launch.stopped:
        offers, today = [launch.offer_of(stopped)], None
    else:
        zone = launch.volume and launch.volume.zone
        offers = [offer for offer in launch.offers if offer.zone == zone]
        today = repriced(offers)
    usd = max(map(fetch_usd, [*offers, *filter(None, [today])]))
    takes = "starting it" if stopped else "a machine"
    log.info(f"The results are on {launch.kept_on}. Reading it takes {takes}: up to ${usd:.2f}.")
    require_approval(job, "Start it?" if stopped else "Rent one?", caller)
    if today:
        ledger.add_offer(launch, today)
    lacking = usd + 0.01 - spare_usd(launch)  # the rent runs on meanwhile
    if lacking > 0:
        ledger.top_up(launch, lacking, job.budget.month_usd)
    return monitor(ledger, launch.name, "fetch", caller)[0]


def why_unfinished(launch: Launch, state: State) -> SpotswarmError:
    """The error, with its fix, for a launch that ended before its runs did."""
    if state == "held" and not can_afford_fetch(launch):
        return BudgetError(
            f"Results are waiting on {launch.kept_on}, and what is left of the reservation may not "
            f"cover reading it. To see the price and decide: spotswarm task=fetch run={launch.name}"
        )
    if state == "held":
        return OutageError(
            f"Results are waiting on {launch.kept_on}, which could not be read just now. Try "
            f"later: spotswarm task=fetch run={launch.name}\nTo give them up and train on from "
            f"what has come home, run `spotswarm task=cancel run={launch.name} approve=true`, and "
            "repeat the command."
        )
    match launch.outcome:
        case "stopped":
            return BudgetError(
                f"The run stopped at its limit of ${launch.reserved_usd:.2f} or "
                f"{launch.hours:.2f} hours, and its checkpoints are kept. Raise budget.run_usd, "
                "budget.month_usd or budget.hours, and repeat the command to carry on."
            )
        case "unavailable":
            asked = {
                PROVIDERS[launch.offer_of(each).provider].quotas for each in launch.submissions
            }
            text = (
                "No cloud has a working machine for this within the budget. Try later or with "
                "gpu=cheapest, or add provider=local to carry on here."
            )
            return OutageError("\n".join([text, *sorted(filter(None, asked))]))
        case "cancelled" | "interrupted":
            return SpotswarmError(f"The run was {launch.outcome}. Repeat its command to carry on.")
    said = next((s.error for s in launch.submissions if s.ending == "failed" and s.error), None)
    return SpotswarmError(
        "The job failed on the rented machine, and is not retried. "
        f"For its log: spotswarm task=logs run={launch.name}"
        + (f"\n{marked(said)}" if said else "")
    )


def _leave(launch: Launch, runs: Sequence[Run], caller: Caller) -> None:
    shared = {share.run_id for share in launch.runs}
    for job in (run.job for run in runs if run.id not in shared):
        log.warning(f"{job.label} is no part of {launch.name}. Repeat the command once that ends.")
    caller.on_event(Detached(launch, [run.id for run in runs if run.id in shared]))
