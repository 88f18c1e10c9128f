"""What SkyPilot's catalogs on disk list, and what our reference prices do."""

import csv
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from pathlib import Path

from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.base import Provider, Row
from runner.cloud.providers.market import Listing
from runner.ledger.records import Place

CATALOG_HOURS = 7  # as often as SkyPilot refreshes those that it refreshes at all
REFERENCE_DATE = "October 2025"


def reference_listings(provider: str, sold_as: Mapping[str, str], count: int) -> list[Listing]:
    """Listings from our reference prices. They name no region, so they cannot be launched."""
    lines = (files("runner.cloud.pricing") / "prices.csv").read_text().splitlines()
    return [
        Listing(accelerator, spot, price, "secure" if row["tier"] == "secure" else "community", ())
        for gpu, accelerator in sold_as.items()
        for row in csv.DictReader(lines)
        if (row["provider"], row["gpu"], int(row["gpus"])) == (provider, gpu, count)
        for spot, column in ((True, "spot_usd_per_hour"), (False, "on_demand_usd_per_hour"))
        if (price := _number(row[column]))
    ]


def catalog_file(provider: str) -> Path:
    runtime = Path(os.environ.get("SKY_RUNTIME_DIR", "~")).expanduser()
    return runtime / ".sky/catalogs/v8" / PROVIDERS[provider].cloud / "vms.csv"


def catalog_listings(
    name: str, accelerators: Iterable[str], count: int, region: str | None
) -> list[Listing]:
    """For each card and market, the cheapest instance in each region that the account can use."""
    provider = PROVIDERS[name]
    with catalog_file(name).open(newline="", encoding="utf-8") as file:
        rows: list[Row] = [r for r in csv.DictReader(file, restval="") if _lies_in(r, region)]
    if provider.usable:
        rows = list(filter(provider.usable(catalog_file(name)), rows))
    listings = []
    for accelerator in accelerators:
        matching = list(_machines(rows, accelerator, count, provider))
        for spot in (True, False) if provider.spot else (False,):
            listings += _cheapest(matching, accelerator, spot)
    return listings


def _machines(rows: list[Row], accelerator: str, count: int, provider: Provider) -> Iterator[Row]:
    named = (r for r in rows if r["AcceleratorName"] == accelerator and r.get("Arch") != "arm64")
    carded = [row for row in named if _number(row["AcceleratorCount"]) == count]
    if provider.host_of is None:
        yield from carded
        return
    host = provider.host_of(accelerator, count)
    hosts = {row["AvailabilityZone"]: row for row in rows if host and row["InstanceType"] == host}
    for card in carded:
        if machine := hosts.get(card["AvailabilityZone"]):
            yield {**machine, **{k: _sum(card[k], machine[k]) for k in ("Price", "SpotPrice")}}


def _cheapest(rows: list[Row], accelerator: str, spot: bool) -> list[Listing]:
    priced: dict[Place, Listing] = {}
    for row in rows:
        # SkyPilot picks the zone, so a region costs what its dearest zone does.
        place, price = Place(row["InstanceType"], row["Region"]), _price(row, spot)
        if price and (place not in priced or price > priced[place].usd_per_hour):
            cores, ram_gb = int(_number(row["vCPUs"]) or 0) or None, _number(row["MemoryGiB"])
            priced[place] = Listing(accelerator, spot, price, "secure", (place,), cores, ram_gb)
    cheapest: dict[str, Listing] = {}
    for place in sorted(priced, key=lambda place: priced[place].usd_per_hour):
        cheapest.setdefault(place.region, priced[place])
    return list(cheapest.values())


def _price(row: Row, spot: bool) -> float | None:
    """An empty spot price means no spot. A zero means unknown, so on-demand's stands in."""
    if spot and not row["SpotPrice"]:
        return None
    return (_number(row["SpotPrice"]) if spot else None) or _number(row["Price"])


def _lies_in(row: Row, region: str | None) -> bool:
    names = (row["Region"], row.get("AvailabilityZone", ""))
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
