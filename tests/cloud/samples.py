"""Small launches and catalogs for the tests of cloud/, ledger/ and their tasks."""

import time
from dataclasses import replace
from pathlib import Path

from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, Offer, Place, Rental, RunShare, Submission
from tests.rehearsal.rest import API_KEY

VAST_KEY = ".config/vastai/vast_api_key"
US = Place("1x_RTX4090_SECURE", "US", "US-TX-3")
SPOT = Offer("runpod", "rtx4090", "RTX4090", 1, True, 0.3, 1, (US,), cores=4, ram_gb=24)
SPOT = replace(SPOT, hours=1.0, keeping="bucket", managed=True)
ON_DEMAND = replace(SPOT, spot=False, usd_per_hour=0.6)

_HEADER = (
    "GpuInfo,InstanceType,AcceleratorName,AcceleratorCount,vCPUs,MemoryGiB,Price,SpotPrice,Region"
)
_ZONED = ("runpod", "aws", "gcp")
_GPU = "\"{'Gpus': [{'MemoryInfo': {'SizeInMiB': 24576}}], 'TotalGpuMemoryInMiB': 24576}\""
# Invented prices, in the shape of SkyPilot's catalogs.
CATALOGS = {
    "runpod": [
        "1x_RTX4090_SECURE,RTX4090,1.0,8,32,0.60,0.30,US,US-TX-3",
        "1x_RTX4090_SECURE,RTX4090,1.0,8,32,0.60,0.31,CA,CA-MTL-1",
        "1x_RTX4090_SECURE,RTX4090,1.0,8,32,0.60,0.50,CZ,EU-CZ-1",
        "2x_RTX4090_SECURE,RTX4090,2.0,16,64,1.20,0.60,US,US-TX-3",
        "1x_RTXA4000_SECURE,RTXA4000,1.0,8,32,0.20,0.10,US,US-TX-3",
        "1x_RTX3090_SECURE,RTX3090,1.0,8,32,0.00,0.00,US,US-TX-3",
    ],
    "vast": [
        '1x-RTX_4090-32-65536,RTX4090,1,32,64,0.25,0.00,"Germany, DE, EU"',
        '1x-H100_SXM-32-65536,H100,1,32,64,1.90,0.00,"France, FR, EU"',
        '2x-H100_SXM-32-65536,H100,2,32,64,3.80,0.00,"France, FR, EU"',
    ],
    "aws": [
        "g5.xlarge,A10G,1.0,4,16,1.00,0.40,us-east-1,use1-az1",
        "g5.xlarge,A10G,1.0,4,16,1.00,0.48,us-east-1,use1-az2",
        "g5.2xlarge,A10G,1.0,8,32,1.21,0.49,us-east-1,use1-az1",
        "g5.xlarge,A10G,1.0,4,16,0.90,0.20,me-central-1,mec1-az1",
        "g5.12xlarge,A10G,2.0,48,192,2.31,0.93,us-east-1,use1-az1",
    ],
    "gcp": [
        ",T4,1,,,0.35,0.10,us-central1,us-central1-a",
        "n1-standard-8,,,8,30,0.38,0.08,us-central1,us-central1-a",
        ",T4,2,,,0.70,0.20,us-central1,us-central1-a",
    ],
    "azure": [
        "Standard_NC4as_T4_v3,T4,1,4,28,0.53,0.20,eastus",
        "Standard_NC12s_v3,V100,2,12,224,6.12,1.10,eastus",
    ],
    "lambda": [
        "gpu_1x_h100_pcie,H100,1.0,26,200,2.50,,us-east-1",
        "gpu_2x_h100_sxm5,H100,2.0,52,450,6.38,,us-east-1",
    ],
    "paperspace": [
        "A4000,A4000,1.0,8,32,0.76,,East Coast (NY2)",
        "A4000x2,A4000,2.0,16,90,1.52,,East Coast (NY2)",
    ],
    "shadeform": [
        "hyperstack_H100,H100,1.0,28,180,1.90,,montreal-canada-2",
        "hyperstack_H100x2,H100,2.0,60,360,3.80,,montreal-canada-2",
    ],
    "nebius": [
        "gpu-h100-sxm_1gpu-16vcpu-200gb,H100,1,16,200,2.95,1.25,eu-north1",
        "gpu-l40s-d_2gpu-64vcpu-384gb,L40S,2,64,384,4.57,2.20,eu-north1",
    ],
    "do": ["gpu-h100x1-80gb,H100,1,20,240,6.70,,tor1"],
}


def a_launch(name="swarm-00000001", **changes) -> Launch:
    runs = (RunShare("r" + name[-8:] + "000", "mamba2", 1, 1.0),)
    return replace(Launch(name, 0.0, "/store", runs, (SPOT, ON_DEMAND), 10.0, 24.0), **changes)


def spend(usd, outcome, store="/elsewhere", run_id="r00000000000"):
    launch = a_launch(f"swarm-{time.time_ns() % 16**8:08x}", created=time.time(), store=str(store))
    launch.runs = (RunShare(run_id, "mamba2", 6, 1.0),)
    Ledger().reserve(launch, 100, 0)
    launch.submissions, launch.outcome = [Submission(1, 0, 0.0, 1.0, ended=1.0)], outcome
    launch.rentals = [Rental("m", 1, 0.0, 3600.0, False, None, True, None, usd)]
    Ledger().save(launch)
    return launch


def write_catalogs(home: Path) -> None:
    for cloud, rows in CATALOGS.items():
        file = home / ".sky/catalogs/v8" / cloud / "vms.csv"
        file.parent.mkdir(parents=True)
        header = _HEADER + ",AvailabilityZone" * (cloud in _ZONED)
        file.write_text("\n".join([header, *(f"{_GPU},{row}" for row in rows)]) + "\n")


def give_key(home: Path, file: str = ".runpod/config.toml", key: str = API_KEY) -> None:
    (home / file).parent.mkdir(parents=True, exist_ok=True)
    (home / file).write_text(f'[default]\napi_key = "{key}"\n' if file.endswith(".toml") else key)
