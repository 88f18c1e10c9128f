"""SkyPilot tasks, as plain data. Nothing that a user typed becomes part of a command."""

import sys
from pathlib import Path
from typing import Any

from runner.cloud.allowance import DISK_GB
from runner.cloud.guard import IDLE_SECONDS, LINGER_SECONDS
from runner.cloud.install import ALLOW_CPU, cpu_allowed
from runner.cloud.providers import PROVIDERS
from runner.ledger.records import Launch, Leg, Offer, Volume

MACHINE_STORE = "spotswarm-store"  # in the machine's home
VOLUME_STORE = "/spotswarm-store"
_PYTHON = '"$(cat ~/.sky/python_path)"'  # SkyPilot's own
# Vast pauses a machine that is outbid, and may start it again with nothing running but the bill.
_GUARD_AGAIN = (
    "if test -f ~/.spotswarm/terms; then "
    f"cd ~/sky_workdir && setsid --fork {_PYTHON} -m runner.cloud.guard; fi"
)
QUIET = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def leg_task(launch: Launch, leg: Leg, workdir: Path) -> dict[str, Any]:
    offer = launch.offer_of(leg)
    stores = {"bucket": launch.store, "volume": VOLUME_STORE, "laptop": f"~/{MACHINE_STORE}"}
    task = _task(offer, stores[offer.keeping], workdir, launch.image)
    task["envs"] |= {
        "SPOTSWARM_LAUNCH": launch.name,
        "SPOTSWARM_LEG": str(leg.number),
        "SPOTSWARM_DEADLINE": str(int(leg.deadline)),
        "SPOTSWARM_LINGER": str(linger_of(launch, leg)),
    }
    if leg.fetching:
        task["envs"]["SPOTSWARM_FETCHING"] = "1"
    if offer.keeping == "volume" and launch.volume:
        task["volumes"] = {VOLUME_STORE: volume_name(launch, launch.volume)}
    return {"name": launch.name_of(leg), **task}


def own_task(
    offer: Offer, bucket: str | None, workdir: Path, image: str | None, hours: float
) -> dict[str, Any]:
    """A task for the user to launch. Its limit counts from each machine's own start."""
    task = _task(offer, bucket or f"~/{MACHINE_STORE}", workdir, image)
    task["envs"]["HOURS"] = f"{hours:.3f}"
    task["envs"]["SPOTSWARM_LINGER"] = str(LINGER_SECONDS if bucket else IDLE_SECONDS)
    return {"name": "spotswarm", **task}


def linger_of(launch: Launch, leg: Leg) -> int:
    """How long a machine stays after its work."""
    wanted = launch.keep_alive or launch.offer_of(leg).keeping == "laptop"
    return IDLE_SECONDS if wanted and not leg.fetching else LINGER_SECONDS


def volume_name(launch: Launch, volume: Volume) -> str:
    return f"{launch.name}-v{volume.leg}"


def _task(offer: Offer, store: str, workdir: Path, image: str | None) -> dict[str, Any]:
    resources: dict[str, Any] = {
        "accelerators": f"{offer.accelerator}:{offer.count}",
        "use_spot": offer.spot,
        "disk_size": DISK_GB,
        "any_of": _places(offer),
    }
    if image:
        resources["image_id"] = f"docker:{image.removeprefix('docker:')}"
    envs = QUIET | {
        "SPOTSWARM_STORE": store,
        "SPOTSWARM_PROVIDER": offer.provider,
        "SPOTSWARM_USD_PER_HOUR": str(offer.usd_per_hour),
        "SPOTSWARM_PYTHON": "{}.{}".format(*sys.version_info),
    }
    task = {
        "resources": resources,
        "num_nodes": offer.nodes,
        "workdir": str(workdir),
        "envs": envs | ({ALLOW_CPU: "1"} if cpu_allowed() else {}),
        "setup": f"{_PYTHON} -m runner.cloud.machine setup",
        "run": f"{_PYTHON} -m runner.cloud.machine run",
    }
    if offer.provider == "vast":
        task["config"] = {"vast": {"create_instance_kwargs": {"onstart_cmd": _GUARD_AGAIN}}}
    return task


def _places(offer: Offer) -> list[dict[str, Any]]:
    cloud = PROVIDERS[offer.provider].cloud
    # The price filter holds when SkyPilot refreshes its catalog during a run. It is blind to
    # Vast's zero prices and to the hosts of GCP's cards, so there the instance is named instead.
    named = offer.provider in ("vast", "gcp")
    # SkyPilot compares one node's price, and its last binary digit may differ from ours.
    dearest = {"max_hourly_cost": offer.usd_per_hour / offer.nodes + 1e-9}
    places: list[dict[str, Any]] = []
    for place in offer.places:
        where = {"infra": "/".join(filter(None, (cloud, place.region, place.zone)))}
        entry: dict[str, Any] = {
            **where,
            **({"instance_type": place.instance} if named else dearest),
        }
        if entry not in places:
            places.append(entry)
    return places or [{"infra": cloud}]
