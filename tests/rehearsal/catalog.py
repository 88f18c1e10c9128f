"""The cards that the stand-in rents out, and SkyPilot's catalog of them. Prices are invented."""

import csv
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Card:
    name: str
    runpod_id: str
    memory_gb: int
    spot_usd_per_hour: float
    on_demand_usd_per_hour: float


CARDS = (
    Card("RTX4090", "NVIDIA GeForce RTX 4090", 24, 0.30, 0.60),
    Card("RTX3090", "NVIDIA GeForce RTX 3090", 24, 0.20, 0.45),
)
COUNTS = (1, 2)

# SkyPilot tries to download any catalog that is missing, so these get an empty one.
OTHER_CLOUDS = ("aws", "azure", "do", "gcp", "lambda", "paperspace", "vast")


def write(home: Path) -> None:
    offers = [_offer(card, count) for card in CARDS for count in COUNTS]
    header = list(offers[0])
    tables = {
        "runpod/vms.csv": [header, *(offer.values() for offer in offers)],
        "common/accelerators.csv": [
            ("AcceleratorName", "Clouds"),
            *((card.name, ["RunPod"]) for card in CARDS),
        ],
        "common/metadata.csv": [
            ("GPU", "MemoryGB", "Manufacturer"),
            *((card.name, card.memory_gb, "NVIDIA") for card in CARDS),
        ],
    } | {f"{cloud}/vms.csv": [header] for cloud in OTHER_CLOUDS}
    for name, rows in tables.items():
        path = home / ".sky/catalogs/v8" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _offer(card: Card, count: int) -> dict[str, object]:
    # Gigabytes under the name of mebibytes: RunPod's real catalog has the same mistake.
    gpu = {"Name": card.name, "Count": count, "MemoryInfo": {"SizeInMiB": card.memory_gb}}
    return {
        "InstanceType": f"{count}x_{card.name}_SECURE",
        "AcceleratorName": card.name,
        "AcceleratorCount": float(count),
        "vCPUs": 4.0 * count,
        "MemoryGiB": 24.0 * count,
        "Region": "US",
        "SpotPrice": card.spot_usd_per_hour * count,
        "Price": card.on_demand_usd_per_hour * count,
        "AvailabilityZone": "US-TX-3",
        "GpuInfo": {"Gpus": [gpu], "TotalGpuMemoryInMiB": card.memory_gb * count},
    }
