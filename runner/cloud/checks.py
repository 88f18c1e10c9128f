"""Calls that tell whether a provider would work, for task=doctor and a launch."""

import time
from collections.abc import Sequence
from dataclasses import replace

from runner.cloud.backends.sagemaker import check_account
from runner.cloud.backends.ssh import check_host
from runner.cloud.keys import bucket_secrets
from runner.cloud.pricing.billing import allowed_seconds
from runner.cloud.pricing.offers import find_offers
from runner.cloud.provider_keys import key_fault
from runner.cloud.providers import PROVIDERS
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.errors import InputError, RejectedError
from runner.ledger.records import Offer, Place


def check_access(spec: ProviderSpec, store: str, image: str | None) -> str | None:
    """Check an ssh host or SageMaker, and say what works. None for any other provider."""
    if spec.host is not None:
        return check_host(Place(spec.folder, spec.host))
    is_sagemaker = spec.name in PROVIDERS and PROVIDERS[spec.name].backend == "sagemaker"
    return check_account(spec, store, image) if is_sagemaker else None


def check_keys(offers: Sequence[Offer], store: str, usd: float, hours: float) -> tuple[Offer, ...]:
    """The offers whose machines can be given all the keys that they need. The first must be one."""
    if fault := key_fault(offers[0].provider):
        raise InputError(fault)
    usable = tuple(offer for offer in offers if not key_fault(offer.provider))
    if offers[0].role is None:  # a machine with a role gets no key
        longest = max(allowed_seconds(offer, usd) for offer in usable) / 3600
        bucket_secrets(store, min(hours, longest))
    return usable


def check_provider(
    name: str, gpu: GpuSpec, spec: ProviderSpec, store: str, image: str | None
) -> str:
    """Check a provider's keys and prices. Says what works, or raises with the cause and fix."""
    provider = PROVIDERS[name]
    said = check_access(spec, store, image)
    if said is None:
        said = _check_skypilot(name)
        spec = replace(spec, name="auto", allowed=(name,)) if spec.name != name else spec
    if provider.owned:
        return said
    market = find_offers(gpu, spec, "catalog")
    if name in market.failures:
        raise market.failures[name]
    if provider.api:
        provider.api.bills(time.time() - 86400)
    if not market.offers:
        return f"{said} It has no offer for gpu={gpu.name} just now."
    best = min(market.offers, key=lambda offer: offer.usd_per_hour)
    return f"{said} Its cheapest offer is {best.label}, at ${best.usd_per_hour:.2f} an hour."


def _check_skypilot(name: str) -> str:
    from runner.cloud.backends.skypilot import client  # it takes seconds

    provider = PROVIDERS[name]
    if provider.api is None:
        client.refresh_catalog(provider.cloud)
    if fault := client.credentials_fault(provider.cloud):
        raise RejectedError(f"{fault}\nFor a new key, {provider.sign_in}")
    if fault := client.drivers_fault():
        raise InputError(fault)
    client.require_key_for_machines(name)
    return "Its credentials work."
