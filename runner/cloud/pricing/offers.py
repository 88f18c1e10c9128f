"""The offers that match a config: live where we use a provider's API, and else from a catalog."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Literal

from runner.cloud.pricing import catalog
from runner.cloud.pricing.billing import usual_disk_usd_per_hour
from runner.cloud.pricing.cards import UNKNOWN_CARD, cards, sky_names
from runner.cloud.pricing.catalog import catalog_file
from runner.cloud.providers import PROVIDERS, SKY_PROVIDERS, sagemaker, set_up
from runner.cloud.providers.market import Listing, SessionError
from runner.cloud.receipts import bad_hosts, receipts_folder
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.errors import InputError, OutageError, RejectedError, SpotswarmError
from runner.ledger.records import HostFilter, Offer, Place

_SAME_PRICE = 1.05  # listings this close in price make one offer, booked at the dearest
_SAME_TRAFFIC_USD = 0.02
_MOST_LIVE_OFFERS = 4  # of one card, market and tier; a marketplace has hundreds


@dataclass(frozen=True)
class Market:
    """The matching offers, and where their prices come from."""

    offers: tuple[Offer, ...]
    cards: dict[str, GpuSpec]
    source: Literal["catalog", "reference"]  # live prices count as a catalog
    dated: str
    about: str
    live: frozenset[str] = frozenset()  # the providers that were asked just now
    failures: Mapping[str, SpotswarmError] = field(default_factory=dict)  # by provider


def allowed_providers(provider: ProviderSpec) -> list[str]:
    named = provider.name in PROVIDERS
    return [provider.name] if named else list(provider.allowed or SKY_PROVIDERS)


def find_offers(gpu: GpuSpec, provider: ProviderSpec, source: str) -> Market:
    """The source `auto` takes current prices once a provider is set up. Downloads no catalog."""
    if provider.host is not None:
        return _own_machine(gpu, provider, provider.host)
    allowed, ready = allowed_providers(provider), set_up()
    live = [name for name in allowed if is_live(name) and name in ready]
    listed = [name for name in allowed if not is_live(name) and catalog_file(name).is_file()]
    if source == "catalog" and not (live or listed):
        raise InputError(
            "There are no current prices. Set up a provider and run task=doctor, which fetches "
            "SkyPilot's catalog, or use plan.prices=reference."
        )
    current = source == "catalog" or (source == "auto" and bool({*live, *listed} & {*ready}))
    wanted = cards() if gpu.name in ("cheapest", "local") else {gpu.name: gpu}

    offers: list[Offer] = []
    failures: dict[str, SpotswarmError] = {}
    for name in [*live, *listed] if current else allowed:
        try:
            offers += _offers_at(name, wanted, gpu, provider, current)
        except (OutageError, SessionError) as error:
            failures[name] = error
        except RejectedError as error:
            failures[name] = RejectedError(f"{error} For a new key, {PROVIDERS[name].sign_in}")
    if not current:
        about = f"reference prices of {catalog.REFERENCE_DATE}"
        return Market(tuple(offers), wanted, "reference", catalog.REFERENCE_DATE, about)
    now = datetime.now(UTC)
    dates = (datetime.fromtimestamp(catalog_file(name).stat().st_mtime, UTC) for name in listed)
    dated = f"{min(dates, default=now):%Y-%m-%d}"
    sources = [f"live prices at {' and '.join(PROVIDERS[n].title for n in live)}"] * bool(live)
    sources += [f"SkyPilot's catalog of {dated}"] * bool(listed)
    about = ", and ".join(sources)
    return Market(tuple(offers), wanted, "catalog", dated, about, frozenset(live), failures)


def repriced(offers: Sequence[Offer]) -> Offer | None:
    """An offer for the same cards at today's price, if that has risen above all of `offers`."""
    old, api = offers[0], PROVIDERS[offers[0].provider].api
    stock = api.stock({old.accelerator: old.host.vram_gb}, old.count, old.host) if api else []
    prices = [each.usd_per_hour for each in stock if not each.spot and each.tier == old.tier]
    if not prices or any(not each.spot and each.usd_per_hour >= min(prices) for each in offers):
        return None
    return replace(old, spot=False, usd_per_hour=min(prices))


def is_live(name: str) -> bool:
    """Whether a provider is asked for its prices, in place of SkyPilot's catalog."""
    return PROVIDERS[name].api is not None or name not in SKY_PROVIDERS


def _offers_at(
    name: str, wanted: Mapping[str, GpuSpec], gpu: GpuSpec, spec: ProviderSpec, current: bool
) -> Iterator[Offer]:
    provider = PROVIDERS[name]
    known = sky_names(name, spec)
    names = {key: sold for key, card in wanted.items() if (sold := card.sold_as or known.get(key))}
    if not names or (gpu.nodes > 1 and not provider.several_nodes):
        return
    least = (spec.min_cuda, spec.min_cores, spec.min_reliability, spec.min_download)
    host = HostFilter(0.0, *least, spec.region, secure=spec.tier == "secure")
    if not current:
        found = catalog.reference_listings(name, names, gpu.count)
    elif provider.api:
        memory = {sold: wanted[key].vram_gb or 0.0 for key, sold in names.items()}
        found = provider.api.stock(memory, gpu.count, host, bad_hosts(receipts_folder()))
    elif provider.backend == "sagemaker":
        found = list(_training_jobs(list(names.values()), gpu.count, spec))
    else:
        found = catalog.catalog_listings(name, names.values(), gpu.count, spec.region)

    usual_disk = provider.overhead_usd_per_hour or usual_disk_usd_per_hour(provider.disk_gb)
    groups = defaultdict(list)
    for listing in found:
        if _passes(listing, gpu.nodes, spec):
            groups[listing.accelerator, listing.spot, listing.tier].append(listing)
    for (sold, spot, tier), listings in groups.items():
        key = next(key for key in names if names[key] == sold)
        for band in _merged(listings)[: _MOST_LIVE_OFFERS if provider.api else None]:
            disk = band.disk_usd_per_hour
            yield Offer(
                *(name, key, sold, gpu.count, spot, band.usd_per_hour * gpu.nodes),
                *(provider.billing_seconds, band.places, band.cores, band.ram_gb, gpu.nodes, tier),
                disk_usd_per_hour=usual_disk if disk is None else disk,
                traffic_usd=band.traffic_usd,
                host=replace(host, vram_gb=wanted[key].vram_gb or 0.0),
                role=spec.role,
            )


def _passes(listing: Listing, nodes: int, spec: ProviderSpec) -> bool:
    in_market = spec.market in ("any", "spot" if listing.spot else "on_demand")
    is_cheap = listing.usd_per_hour * nodes <= (spec.max_usd_per_hour or math.inf)
    return in_market and is_cheap and spec.tier in ("any", listing.tier)


def _merged(listings: Sequence[Listing]) -> list[Listing]:
    """Merge listings of nearly the same price, keeping all their places and the worst figures."""

    def hourly(listing: Listing) -> float:
        return listing.usd_per_hour + (listing.disk_usd_per_hour or 0.0)

    left, merged = sorted(listings, key=lambda each: hourly(each) + each.traffic_usd), []
    while left:
        price, traffic = hourly(left[0]) * _SAME_PRICE, left[0].traffic_usd + _SAME_TRAFFIC_USD
        close = [each for each in left if hourly(each) <= price and each.traffic_usd <= traffic]
        left = [each for each in left if each not in close]
        disks = [e.disk_usd_per_hour for e in close if e.disk_usd_per_hour is not None]
        merged.append(
            replace(
                close[0],
                usd_per_hour=max(each.usd_per_hour for each in close),
                places=tuple(dict.fromkeys(place for each in close for place in each.places)),
                cores=min(filter(None, (each.cores for each in close)), default=None),
                ram_gb=min(filter(None, (each.ram_gb for each in close)), default=None),
                disk_usd_per_hour=max(disks, default=None),
                traffic_usd=max(each.traffic_usd for each in close),
            )
        )
    return merged


def _training_jobs(
    accelerators: Sequence[str], count: int, spec: ProviderSpec
) -> Iterator[Listing]:
    """AWS tells a spot job's discount only at its end, so it is listed at the full price."""
    region = spec.region or sagemaker.default_region()
    for accelerator in accelerators:
        instance = sagemaker.INSTANCES.get(accelerator, {}).get(count)
        if instance and (price := spec.usd_per_hour or sagemaker.price_of(instance, region)):
            for spot in (True, False):
                yield Listing(accelerator, spot, price, "secure", (Place(instance, region),))


def _own_machine(gpu: GpuSpec, spec: ProviderSpec, host: str) -> Market:
    """The single offer of an ssh host. Its region is the host, and its instance is our folder."""
    card = UNKNOWN_CARD if gpu.vram_gb is None else gpu
    place, price = Place(spec.folder, host), spec.usd_per_hour or 0.0
    offer = Offer(
        spec.name, card.name, "", gpu.count, False, price, 1, (place,), disk_usd_per_hour=0.0
    )
    today = f"{datetime.now(UTC):%Y-%m-%d}"
    return Market((offer,), {card.name: card}, "catalog", today, "provider.usd_per_hour")
