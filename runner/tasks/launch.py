"""From runs to their results on a rented machine: plan, ask, reserve, stage, follow."""

import secrets
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runner.cloud.controller import create_settings
from runner.cloud.keys import bucket_secrets, foreign_keys
from runner.cloud.market import allowed_providers
from runner.cloud.plan import SWITCHED_OFF, Quote
from runner.cloud.prices import catalog_file
from runner.cloud.providers import PROVIDERS, set_up
from runner.cloud.stage import stage
from runner.errors import InputError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, Offer, Share
from runner.run import Run
from runner.store.files import Store
from runner.tasks.estimate import efforts_of
from runner.tasks.follow import lock_of, settle
from runner.tasks.output import Output
from runner.tasks.proposal import Proposal

PREFIX = "swarm-"
_CATALOG_SECONDS = 7 * 3600


def open_launch(ledger: Ledger, runs: Sequence[Run], out: Output) -> Launch:
    """Everything up to the moment of renting. Whatever can refuse the command does so here."""
    job = runs[0].job
    if not shutil.which("rsync"):
        raise InputError("SkyPilot needs rsync, which is not installed. Install it, and repeat.")
    require_writable(Store.at(job.store))
    if "AWS_SESSION_TOKEN" in bucket_secrets(job.store):
        out.warn("The bucket's keys are temporary. The machine ends itself if they expire.")
    refresh_catalogs(job, out)
    for other in ledger.open_launches():
        settle(ledger, other.name, out)  # it may hold money that it no longer needs

    proposal = Proposal.of(runs, efforts_of(runs), "catalog")
    pick = _approved(ledger, proposal, out)
    offers = _with_skypilot(proposal, out)

    from runner.cloud.outside import adopt_all
    from runner.cloud.site import workspace_of

    adopt_all(ledger)
    card = proposal.market.cards[pick.offer.gpu]
    hours = [effort.hours_on(pick.offer, card) for effort in proposal.efforts]
    launch = Launch(
        name=PREFIX + secrets.token_hex(4),
        created=time.time(),
        store=Store.at(job.store).root,
        runs=tuple(
            Share(run.id, run.job.model.name, run.job.search.count, own / sum(hours))
            for run, own in zip(runs, hours, strict=True)
        ),
        offers=offers,
        reserved_usd=proposal.plan.limits.usd,
        hours=proposal.plan.limits.hours,
        volume_gb=job.provider.volume_gb,
        keep_alive=job.keep_alive,
        image=job.image,
    )
    try:
        stage(workspace_of(launch.name) / "workdir", runs)
        # Held from here on, or another process would take the new launch for abandoned.
        lock_of(launch.name).acquire()
        ledger.reserve(launch, job.budget.month_usd, pick.needs_usd)
    except BaseException:
        shutil.rmtree(workspace_of(launch.name), ignore_errors=True)
        raise
    return launch


def agrees(question: str, out: Output) -> bool | None:
    """None if there is nobody to ask."""
    if not sys.stdin.isatty():
        return None
    out.progress.print(f"{question} [y/N] ", end="")
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def require_approval(job: Job, question: str, out: Output) -> None:
    answer = job.approve or agrees(question, out)
    if answer is None:
        raise InputError("Nothing was rented: there is no terminal to ask on. Add approve=true.")
    if not answer:
        raise InputError("Nothing was rented. To run it on this machine, add provider=local.")


def require_writable(store: Store) -> None:
    """By a conditional write, which a run's claim needs and not every server has."""
    name = f"probe-{secrets.token_hex(4)}"
    store.create_record(name, 1, name)
    try:
        if store.read_record(name, 1) != name:
            raise InputError(f"{store.root} does not give back what is written. Use another store.")
    finally:
        store.delete(name)


def refresh_catalogs(job: Job, out: Output) -> None:
    for name in sorted({*allowed_providers(job.provider)} & {*set_up()}):
        file = catalog_file(name)
        if not file.exists() or time.time() > file.stat().st_mtime + _CATALOG_SECONDS:
            from runner.cloud import skypilot

            out.note(f"Fetching SkyPilot's prices for {PROVIDERS[name].title}.")
            skypilot.refresh_catalog(PROVIDERS[name].cloud)


def _approved(ledger: Ledger, proposal: Proposal, out: Output) -> Quote:
    job, plan = proposal.job, proposal.plan
    if plan.shown is not None:
        out.note(proposal.view(plan.shown))
    if not plan.launchable:
        obstacles = {quote.obstacle for quote in plan.quotes} - {"not set up", SWITCHED_OFF}
        cause = " or ".join(sorted(filter(None, obstacles))) or "none that is set up offers it"
        raise InputError(
            f"No cloud can run this on gpu={job.gpu.name}: {cause}. Change the card, the store "
            "or the filters under provider, or add provider=local to run it here."
        )
    if plan.pick is None:
        least = min(plan.launchable, key=lambda quote: quote.needs_usd)
        raise ledger.refusal(proposal.refusal(least))
    offers = plan.fallbacks()
    for provider in sorted({offer.provider for offer in offers if offer.keeping == "laptop"}):
        out.warn(f"At {provider}, with no bucket, this computer must stay awake until the end.")
    for file in sorted({f for offer in offers for f in foreign_keys(Path.home(), offer.provider)}):
        out.warn(
            f"SkyPilot copies {file} to any machine. Set-up removes it where it is not needed."
        )
    require_approval(job, f"Rent, for at most ${plan.worst_case_usd:.2f}?", out)
    return plan.pick


def _with_skypilot(proposal: Proposal, out: Output) -> tuple[Offer, ...]:
    """The plan's offers, less what the running SkyPilot turns out not to allow."""
    offers = proposal.plan.fallbacks()
    if any(offer.managed for offer in offers):
        create_settings()
    out.note("Starting SkyPilot. Keep this computer awake until the machine is up.")
    from runner.cloud import skypilot

    skypilot.require_accepted([offer.provider for offer in offers])
    if any(offer.managed for offer in offers) and not skypilot.has_local_controller():
        out.warn(
            "SkyPilot's server was started without its local controller, so only this command "
            "replaces a preempted machine. `sky api stop` puts that right for the next one."
        )
        return tuple(replace(offer, managed=False) for offer in offers)
    return offers
