"""Offers, from SkyPilot's catalog on disk or from the reference prices that ship with us."""

import csv
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from runner.cloud.providers import PROVIDERS
from runner.ledger.records import Offer, Place

REFERENCE_DATE = "October 2025"
_SAME_PRICE = 1.05  # places this close in price make one offer, booked at the dearest
_MOST_PLACES = 6  # in one offer: SkyPilot tries each in turn
_MOST_PRICES = 3  # of one card in one market
_GCP_HOSTS = {"A100": "a2-highgpu-{}g", "A100-80GB": "a2-ultragpu-{}g", "H100": "a3-highgpu-{}g"}

Row = dict[str, str]


@dataclass(frozen=True)
class Wanted:
    """What to look for at one provider."""

    provider: str
    cards: Mapping[str, str]  # our name and SkyPilot's
    count: int
    region: str | None = None


def reference_offers(wanted: Wanted) -> list[Offer]:
    rows = csv.DictReader((files("runner.cloud") / "prices.csv").read_text().splitlines())
    step = PROVIDERS[wanted.provider].billing_seconds
    return [
        Offer(wanted.provider, gpu, wanted.cards[gpu], wanted.count, spot, price, step)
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
    carded = [
        row
        for row in rows
        if row["AcceleratorName"] == accelerator
        and _number(row["AcceleratorCount"]) == wanted.count
        and row.get("Arch") != "arm64"
    ]
    if wanted.provider != "gcp":
        yield from carded
        return
    # GCP prices the card and its host separately.
    general = f"n1-standard-{8 if wanted.count <= 2 else 8 * wanted.count}"
    host = _GCP_HOSTS.get(accelerator, general).format(wanted.count)
    hosts = {row["AvailabilityZone"]: row for row in rows if row["InstanceType"] == host}
    for card in carded:
        if machine := hosts.get(card["AvailabilityZone"]):
            yield machine | {key: _sum(card[key], machine[key]) for key in ("Price", "SpotPrice")}


def _by_price(rows: list[Row], gpu: str, spot: bool, wanted: Wanted) -> list[Offer]:
    priced: dict[Place, tuple[float, Row]] = {}
    for row in rows:
        # Elsewhere SkyPilot picks the zone, so a region costs what its dearest zone does.
        zone = row["AvailabilityZone"] if wanted.provider == "runpod" else None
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
        offers.append(
            Offer(
                wanted.provider,
                gpu,
                wanted.cards[gpu],
                wanted.count,
                spot,
                price,
                PROVIDERS[wanted.provider].billing_seconds,
                tuple(places),
                cores=int(_number(row["vCPUs"]) or 0) or None,
                ram_gb=_number(row["MemoryGiB"]),
            )
        )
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
