"""Opens a launch: it plans, asks the user, stages the code and reserves the money."""

import logging
import secrets
import shutil
import time
from collections.abc import Sequence

from runner.cloud.backends import backend_for
from runner.cloud.checks import check_access, check_keys
from runner.cloud.pricing.cards import cards
from runner.cloud.pricing.catalog import CATALOG_HOURS, catalog_file
from runner.cloud.pricing.offers import allowed_providers, is_live
from runner.cloud.pricing.plan import NOT_SET_UP, Proposal, Quote
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS, set_up
from runner.cloud.workdir import workspace_of
from runner.errors import InputError
from runner.events import Caller, Planned, Reserving, question_of
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, RunShare
from runner.renting.monitor import lock_of, reconcile, settle_bills
from runner.renting.planning import estimate_work, market_of, propose
from runner.renting.staging import stage
from runner.runs import Run
from runner.store.files import Store

PREFIX = "swarm-"
log = logging.getLogger(__name__)


def open_launch(ledger: Ledger, runs: Sequence[Run], caller: Caller) -> Launch:
    """Do every check that can refuse the command, then stage the code and reserve the money."""
    job = runs[0].job
    allowed = allowed_providers(job.provider)
    uses_skypilot = allowed[0] in SKY_PROVIDERS
    if uses_skypilot and not shutil.which("rsync"):
        raise InputError("SkyPilot needs rsync, which is not installed. Install it, and repeat.")
    check_access(job.provider, job.store, job.image)
    require_writable(Store.at(job.store))
    _refresh_catalogs(job)
    for other in ledger.open_launches():
        reconcile(ledger, other.name, caller)  # it may hold money that it no longer needs
    settle_bills(ledger)

    proposal = propose(runs, estimate_work(runs), market_of(job, "catalog"))
    pick, plan = _show_pick(ledger, job, proposal, caller), proposal.plan
    offers = check_keys(plan.fallbacks(), job.store, plan.limits.usd, plan.limits.hours)
    if question := question_of(plan):
        require_approval(job, question, caller)
    if uses_skypilot:
        log.info("Starting SkyPilot.")
    offers = backend_for(offers).prepare(ledger, offers)
    card = proposal.market.cards[pick.offer.gpu]
    hours = [estimate.hours_on(pick.offer, card) for estimate in proposal.estimates]
    launch = Launch(
        name=PREFIX + secrets.token_hex(4),
        created=time.time(),
        store=Store.at(job.store).root,
        runs=tuple(
            RunShare(run.id, run.job.model.name, run.job.search.count, own / sum(hours))
            for run, own in zip(runs, hours, strict=True)
        ),
        offers=offers,
        reserved_usd=plan.limits.usd,
        hours=plan.limits.hours,
        volume_gb=job.provider.volume_gb,
        keep_alive=job.keep_alive and uses_skypilot,
        image=job.image,
    )
    try:
        stage(workspace_of(launch.name) / "workdir", runs)
        # Held from here on, or another process would take the new launch for abandoned.
        lock_of(launch.name).acquire()
        caller.on_event(Reserving(launch))
        ledger.reserve(launch, job.budget.month_usd, pick.needs_usd)
    except BaseException:
        shutil.rmtree(workspace_of(launch.name), ignore_errors=True)
        raise
    return launch


def require_approval(job: Job, question: str, caller: Caller) -> None:
    """Refuse unless approve=true is given, or the user says yes."""
    answer = job.approve or caller.approve(question)
    if answer is None:
        raise InputError("Nothing was rented: there is no terminal to ask on. Add approve=true.")
    if not answer:
        raise InputError("Nothing was rented. To run it on this machine, add provider=local.")


def require_writable(store: Store) -> None:
    """Test the store with a conditional write, which claims need and some servers lack."""
    name = f"probe-{secrets.token_hex(4)}"
    store.create_record(name, 1, name)
    try:
        if store.read_record(name, 1) != name:
            raise InputError(f"{store.root} does not give back what is written. Use another store.")
    finally:
        store.delete(name)


def _refresh_catalogs(job: Job) -> None:
    for name in sorted({*allowed_providers(job.provider)} & {*set_up()}):
        if is_live(name):
            continue
        file = catalog_file(name)
        if not file.exists() or time.time() > file.stat().st_mtime + CATALOG_HOURS * 3600:
            from runner.cloud.backends.skypilot import client

            log.info(f"Fetching SkyPilot's prices for {PROVIDERS[name].title}.")
            client.refresh_catalog(PROVIDERS[name].cloud)


def _show_pick(ledger: Ledger, job: Job, proposal: Proposal, caller: Caller) -> Quote:
    """Show the plan, and return its pick. Raises with the cause if it has none."""
    plan = proposal.plan
    if plan.shown is not None:
        caller.on_event(Planned(proposal, plan.shown))
    if not plan.launchable:
        if failure := next(iter(proposal.market.failures.values()), None):
            raise failure
        obstacles = {quote.obstacle for quote in plan.quotes} - {NOT_SET_UP}
        if not obstacles and job.gpu.name not in (*cards(), "cheapest") and not job.gpu.sold_as:
            obstacles = {
                "no provider knows that name, so set gpu.sold_as to SkyPilot's name for it"
            }
        cause = " or ".join(sorted(filter(None, obstacles))) or "none that is set up offers it"
        raise InputError(
            f"No cloud can run this on gpu={job.gpu.name}: {cause}. Change the card, the store "
            "or the filters under provider, or add provider=local to run it here."
        )
    if plan.pick is None:
        raise ledger.refusal(proposal.refusal())
    return plan.pick
