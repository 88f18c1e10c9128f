"""SkyPilot's catalog for the rehearsal. Like RunPod's real one, it still has prices for spot."""

import csv
from pathlib import Path

from tests.rehearsal.market import DATA_CENTRES, GPU_TYPES

CARDS = {"RTX4090": "NVIDIA GeForce RTX 4090", "RTX3090": "NVIDIA GeForce RTX 3090"}
# SkyPilot tries to download any catalog that is missing, so these get an empty one.
OTHER_CLOUDS = ("aws", "azure", "do", "gcp", "lambda", "nebius", "paperspace", "shadeform")


def write(home: Path) -> None:
    zones = [centre.id for centre in DATA_CENTRES if centre.id.startswith("US")]
    offers = [_offer(card, count, zone) for card in CARDS for count in (1, 2) for zone in zones]
    header = list(offers[0])
    tables = {
        "runpod/vms.csv": [header, *(offer.values() for offer in offers)],
        "vast/vms.csv": [[name for name in header if name != "AvailabilityZone"]],
        "common/accelerators.csv": [
            ("AcceleratorName", "Clouds"),
            *((c, ["RunPod"]) for c in CARDS),
        ],
        "common/metadata.csv": [
            ("GPU", "MemoryGB", "Manufacturer"),
            *((c, 24, "NVIDIA") for c in CARDS),
        ],
    } | {f"{cloud}/vms.csv": [header] for cloud in OTHER_CLOUDS}
    for name, rows in tables.items():
        path = home / ".sky/catalogs/v8" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)


def _offer(card: str, count: int, zone: str) -> dict[str, object]:
    # Gigabytes under the name of mebibytes: RunPod's real catalog has the same mistake.
    gpu = {"Name": card, "Count": count, "MemoryInfo": {"SizeInMiB": 24}}
    price = next(kind.secure for kind in GPU_TYPES if kind.id == CARDS[card]) * count
    return {
        "InstanceType": f"{count}x_{card}_SECURE",
        "AcceleratorName": card,
        "AcceleratorCount": float(count),
        "vCPUs": 4.0 * count,
        "MemoryGiB": 24.0 * count,
        "Region": "US",
        "SpotPrice": price / 2,
        "Price": price,
        "AvailabilityZone": zone,
        "GpuInfo": {"Gpus": [gpu], "TotalGpuMemoryInMiB": 24 * count},
    }
