"""Decides where a command's runs execute, and rents a machine for them if they need one."""

from collections.abc import Sequence

from runner.cloud.cards import has_card
from runner.cloud.market import allowed_providers, survey
from runner.cloud.providers import PROVIDERS, set_up
from runner.errors import InputError
from runner.job import Job
from runner.ledger.home import has_ledger
from runner.run import Run
from runner.tasks.output import Output
from runner.tasks.placement import Placement, terms_of


def rent(runs: Sequence[Run], out: Output) -> Placement:
    """Unless the placement is `here` or `detached`, finished runs are in their folders."""
    jobs = [run.job for run in runs]
    reasons = [_reason_to_stay(job) for job in jobs]
    if None not in reasons:
        for reason in filter(None, dict.fromkeys(reasons)):
            out.note(reason)
        if jobs[0].detach:
            out.warn("detach=true is for rented machines. This command stays in the foreground.")
        return Placement(here=True)
    if any(terms_of(job) != terms_of(jobs[0]) for job in jobs):
        raise InputError(
            "The jobs of one command share one machine, so they must agree on gpu, provider, "
            "budget and store. Run those that differ as commands of their own."
        )
    from runner.tasks.remote import run_remotely  # the ledger and SkyPilot are slow to import

    return run_remotely(runs, out)


def would_rent(job: Job) -> bool:
    return _reason_to_stay(job) is None


def settled_costs(runs: Sequence[Run], out: Output) -> dict[str, float | None]:
    """What finished runs have cost. A launch that finished them unattended is closed first."""
    if not runs or not has_ledger():
        return {}
    from runner.tasks.remote import settle_runs  # the ledger is slow to import

    return settle_runs(runs, out)


def _reason_to_stay(job: Job) -> str | None:
    """What to tell the user, perhaps nothing, if the job runs here. None if it must be rented."""
    gpu, provider = job.gpu, job.provider
    if provider.name == "local" or (gpu.name, provider.name) == ("local", "auto"):
        return ""
    if gpu.name == "local":
        return f"gpu=local never rents, so this runs here. For {provider.name}, add gpu=cheapest."
    if provider.name != "auto":
        if refusal := PROVIDERS[provider.name].refusal:
            raise InputError(refusal)
        if step := PROVIDERS[provider.name].lacks():
            title = PROVIDERS[provider.name].title
            raise InputError(f"{title} is not set up on this machine. To set it up, {step}")
        return None
    if has_card(gpu):
        return f"This machine has the {gpu.name}, so nothing is rented."
    allowed = allowed_providers(provider)
    if {*allowed} & {*set_up()}:
        return None
    keyed = (PROVIDERS[name] for name in allowed if PROVIDERS[name].has_key())
    if refusal := next((each.refusal for each in keyed if each.refusal), None):
        raise InputError(f"{refusal} To run it on this machine, add provider=local.")
    return (
        f"{_reference_price(job)}\nNo cloud is set up, so this runs here instead, for free. "
        "task=doctor shows how to set one up."
    )


def _reference_price(job: Job) -> str:
    market = survey(job.gpu, job.provider, "reference")
    possible = (offer for offer in market.offers if not PROVIDERS[offer.provider].refusal)
    offers = sorted(possible, key=lambda offer: offer.usd_per_hour)[:3]
    if not offers:
        return f"The {market.about} have no offer for gpu={job.gpu.name}."
    prices = "; ".join(f"${offer.usd_per_hour:.2f} an hour for {offer.label}" for offer in offers)
    return f"Renting would cost {prices} ({market.about})."
