"""Decides whether a job runs here or on a rented machine. Unlike `rental.py`, it imports fast."""

import logging
from collections.abc import Sequence

from runner.cloud.pricing.cards import has_card
from runner.cloud.pricing.offers import allowed_providers, find_offers
from runner.cloud.providers import PROVIDERS, set_up
from runner.errors import InputError
from runner.job import Job

log = logging.getLogger(__name__)


def rental_options(job: Job) -> tuple[object, ...]:
    """What jobs must agree on to share a machine."""
    chosen = (stays_on_cpu(job), job.gpu, job.provider, job.budget, job.store, job.image)
    return (*chosen, job.detach, job.keep_alive, job.approve, job.plan.prices, job.plan.write)


def must_rent(jobs: Sequence[Job]) -> bool:
    """Whether a command's jobs go to a rented machine. If they stay here, it says why."""
    reasons = [_reason_to_stay(job) for job in jobs]
    if None not in reasons:
        for reason in filter(None, dict.fromkeys(reasons)):
            log.info(reason)
        return False
    if any(rental_options(job) != rental_options(jobs[0]) for job in jobs):
        raise InputError(
            "The jobs of one command share one machine, so they must agree on gpu, provider, "
            "budget and store. Run those that differ as commands of their own."
        )
    return True


def stays_on_cpu(job: Job) -> str | None:
    """The note for a job that has no use for a GPU, unless it names a provider."""
    if job.model.uses_gpu or job.provider.name != "auto":
        return None
    said = f"model={job.model.name} trains on a CPU, so it runs here, for free."
    return f"{said} To rent a machine all the same, name a provider and a card."


def would_rent(job: Job) -> bool:
    return _reason_to_stay(job) is None


def _reason_to_stay(job: Job) -> str | None:
    """None if the job must be rented. Otherwise a note for the user, or "" if none is needed."""
    gpu, provider = job.gpu, job.provider
    if provider.name == "local" or (gpu.name, provider.name) == ("local", "auto"):
        return ""
    if note := stays_on_cpu(job):
        return note
    if gpu.name == "local" and provider.host is None:
        return f"gpu=local never rents, so this runs here. For {provider.name}, add gpu=cheapest."
    if provider.name != "auto":
        if step := PROVIDERS[provider.name].lacks():
            title = PROVIDERS[provider.name].title
            raise InputError(f"{title} is not set up on this machine. To set it up, {step}")
        return None
    if has_card(gpu):
        return f"This machine has the {gpu.name}, so nothing is rented."
    allowed = allowed_providers(provider)
    if {*allowed} & {*set_up()}:
        return None
    return (
        f"{_reference_price(job)}\nNo cloud is set up, so this runs here instead, for free. "
        "task=doctor shows how to set one up."
    )


def _reference_price(job: Job) -> str:
    market = find_offers(job.gpu, job.provider, "reference")
    offers = sorted(market.offers, key=lambda offer: offer.usd_per_hour)[:3]
    if not offers:
        return f"The {market.about} have no offer for gpu={job.gpu.name}."
    prices = "; ".join(f"${offer.usd_per_hour:.2f} an hour for {offer.label}" for offer in offers)
    return f"Renting would cost {prices} ({market.about})."
