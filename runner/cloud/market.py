"""The offers that match a config's card, provider and filters."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from runner.cloud.cards import cards, sky_names
from runner.cloud.prices import (
    REFERENCE_DATE,
    Wanted,
    catalog_file,
    catalog_offers,
    reference_offers,
)
from runner.cloud.providers import PROVIDERS, set_up
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.errors import InputError
from runner.ledger.records import Offer


@dataclass(frozen=True)
class Market:
    offers: tuple[Offer, ...]
    cards: dict[str, GpuSpec]
    source: str  # "catalog" or "reference"
    dated: str

    @property
    def about(self) -> str:
        name = "SkyPilot's catalog" if self.source == "catalog" else "reference prices"
        return f"{name} of {self.dated}"


def allowed_providers(provider: ProviderSpec) -> list[str]:
    return [provider.name] if provider.name in PROVIDERS else list(provider.allowed or PROVIDERS)


def survey(gpu: GpuSpec, provider: ProviderSpec, prices: str) -> Market:
    """Read from disk only. `auto` takes the catalog if it has one for a cloud that is set up."""
    allowed = allowed_providers(provider)
    listed = [name for name in allowed if catalog_file(name).is_file()]
    if prices == "catalog" and not listed:
        raise InputError(
            f"SkyPilot has no catalog in {catalog_file(allowed[0]).parents[1]}. Set up a cloud "
            "and run task=doctor, which fetches it, or use plan.prices=reference."
        )
    from_catalog = prices == "catalog" or (prices == "auto" and bool({*listed} & {*set_up()}))
    wanted_cards = cards() if gpu.name in ("cheapest", "local") else {gpu.name: gpu}

    offers: list[Offer] = []
    for name in listed if from_catalog else allowed:
        names = {k: v for k, v in sky_names(name, provider).items() if k in wanted_cards}
        wanted = Wanted(name, names, gpu.count, provider.region)
        if names and (gpu.nodes == 1 or PROVIDERS[name].several_nodes):
            offers += catalog_offers(wanted) if from_catalog else reference_offers(wanted)
    whole = (replace(o, nodes=gpu.nodes, usd_per_hour=o.usd_per_hour * gpu.nodes) for o in offers)
    kept = tuple(offer for offer in whole if _passes(offer, provider))
    if not from_catalog:
        return Market(kept, wanted_cards, "reference", REFERENCE_DATE)
    oldest = min(catalog_file(name).stat().st_mtime for name in listed)
    return Market(kept, wanted_cards, "catalog", f"{datetime.fromtimestamp(oldest, UTC):%Y-%m-%d}")


def _passes(offer: Offer, provider: ProviderSpec) -> bool:
    in_market = provider.market in ("any", "spot" if offer.spot else "on_demand")
    highest = provider.max_usd_per_hour
    return in_market and (highest is None or offer.usd_per_hour <= highest)
