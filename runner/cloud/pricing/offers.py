"""The offers that match a config, from SkyPilot's catalog on disk or from our reference prices."""

import csv
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path

from runner.cloud.pricing.cards import cards, sky_names
from runner.cloud.providers import PROVIDERS, set_up
from runner.cloud.spec import GpuSpec, ProviderSpec
from runner.errors import InputError
from runner.ledger.records import Offer, Place

REFERENCE_DATE = "October 2025"
_SAME_PRICE = 1.05  # places this close in price make one offer, booked at the dearest
_MOST_PLACES = 6  # in one offer: SkyPilot tries each in turn
_MOST_PRICES = 3  # of one card in one market

Row = dict[str, str]
CATALOG_HOURS = 7  # as often as SkyPilot refreshes those that it refreshes at all


@dataclass(frozen=True)
class Market:
    """The matching offers, and where their prices come from."""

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


def find_offers(gpu: GpuSpec, provider: ProviderSpec, source: str) -> Market:
    """Read from disk only. `auto` takes the catalog if it has one for a cloud that is set up."""
    allowed = allowed_providers(provider)
    listed = [name for name in allowed if catalog_file(name).is_file()]
    if source == "catalog" and not listed:
        raise InputError(
            f"SkyPilot has no catalog in {catalog_file(allowed[0]).parents[1]}. Set up a cloud "
            "and run task=doctor, which fetches it, or use plan.prices=reference."
        )
    from_catalog = source == "catalog" or (source == "auto" and bool({*listed} & {*set_up()}))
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


@dataclass(frozen=True)
class Wanted:
    """What to look for at one provider."""

    provider: str
    cards: Mapping[str, str]  # our name and SkyPilot's
    count: int
    region: str | None = None

    def offer(self, gpu: str, spot: bool, price: float) -> Offer:
        step = PROVIDERS[self.provider].billing_seconds
        return Offer(self.provider, gpu, self.cards[gpu], self.count, spot, price, step)


def reference_offers(wanted: Wanted) -> list[Offer]:
    rows = csv.DictReader((files("runner.cloud.pricing") / "prices.csv").read_text().splitlines())
    return [
        wanted.offer(gpu, spot, price)
        for row in rows
        if (row["provider"], int(row["gpus"])) == (wanted.provider, wanted.count)
        and (gpu := row["gpu"]) in wanted.cards
        for spot, column in ((True, "spot_usd_per_hour"), (False, "on_demand_usd_per_hour"))
        if (price := _number(row[column]))
    ]


def catalog_file(provider: str) -> Path:
    runtime = Path(os.environ.get("SKY_RUNTIME_DIR", "~")).expanduser()
    return runtime / ".sky/catalogs/v8" / PROVIDERS[provider].cloud / "vms.csv"


def catalog_offers(wanted: Wanted) -> list[Offer]:
    """Each offer names its places, because SkyPilot's own price filter lets dearer regions in."""
    with catalog_file(wanted.provider).open(newline="", encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file, restval="") if _lies_in(row, wanted.region)]
    markets = (True, False) if PROVIDERS[wanted.provider].spot else (False,)
    offers = []
    for gpu, accelerator in wanted.cards.items():
        matching = list(_machines(rows, accelerator, wanted))
        for spot in markets:
            offers += _by_price(matching, gpu, spot, wanted)[:_MOST_PRICES]
    return offers


def _machines(rows: list[Row], accelerator: str, wanted: Wanted) -> Iterator[Row]:
    named = (r for r in rows if r["AcceleratorName"] == accelerator and r.get("Arch") != "arm64")
    carded = [row for row in named if _number(row["AcceleratorCount"]) == wanted.count]
    if (host_of := PROVIDERS[wanted.provider].host_of) is None:
        yield from carded
        return
    host = host_of(accelerator, wanted.count)
    hosts = {row["AvailabilityZone"]: row for row in rows if row["InstanceType"] == host}
    for card in carded:
        if machine := hosts.get(card["AvailabilityZone"]):
            yield machine | {key: _sum(card[key], machine[key]) for key in ("Price", "SpotPrice")}


def _by_price(rows: list[Row], gpu: str, spot: bool, wanted: Wanted) -> list[Offer]:
    priced: dict[Place, tuple[float, Row]] = {}
    for row in rows:
        # Where SkyPilot picks the zone, a region costs what its dearest zone does.
        zone = row["AvailabilityZone"] if PROVIDERS[wanted.provider].choose_zone else None
        place = Place(row["InstanceType"], row["Region"], zone)
        price = _price(row, spot)
        if price and price > priced.get(place, (0.0, row))[0]:
            priced[place] = (price, row)

    offers = []
    left = sorted(priced, key=lambda place: priced[place][0])
    while left:
        close = [place for place in left if priced[place][0] <= priced[left[0]][0] * _SAME_PRICE]
        left, places = left[len(close) :], close[:_MOST_PLACES]
        price, row = priced[places[-1]]
        cores, ram_gb = int(_number(row["vCPUs"]) or 0) or None, _number(row["MemoryGiB"])
        offer = wanted.offer(gpu, spot, price)
        offers.append(replace(offer, places=tuple(places), cores=cores, ram_gb=ram_gb))
    return offers


def _price(row: Row, spot: bool) -> float | None:
    """An empty spot price means no spot. A zero means unknown, so on-demand's stands in."""
    if spot and not row["SpotPrice"]:
        return None
    return (_number(row["SpotPrice"]) if spot else None) or _number(row["Price"])


def _lies_in(row: Row, region: str | None) -> bool:
    """Vast's regions read "Germany, DE, EU", and any one part will do."""
    names = [row["Region"], *row["Region"].split(", "), row.get("AvailabilityZone", "")]
    return region is None or region.lower() in map(str.lower, names)


def _sum(card: str, host: str) -> str:
    # Some hosts cost 0, their card's price covering both.
    return str(float(card) + float(host)) if card and host else ""


def _number(text: str) -> float | None:
    try:
        value = float(text)
    except ValueError:
        return None
    return value if 0 < value < math.inf else None
