"""SkyPilot tasks, as plain data. Nothing that a user typed becomes part of a command."""

import sys
from pathlib import Path
from typing import Any

from runner.cloud.agent.guard import IDLE_SECONDS, LINGER_SECONDS
from runner.cloud.agent.install import ALLOW_CPU, cpu_allowed
from runner.cloud.pricing.billing import DISK_GB
from runner.cloud.providers import PROVIDERS
from runner.ledger.records import Launch, Offer, Submission, Volume

MACHINE_STORE = "spotswarm-store"  # in the machine's home
VOLUME_STORE = "/spotswarm-store"
_PYTHON = '"$(cat ~/.sky/python_path)"'  # SkyPilot's own
_GUARD_AGAIN = (
    "if test -f ~/.spotswarm/terms; then "
    f"cd ~/sky_workdir && setsid --fork {_PYTHON} -m runner.cloud.agent.guard; fi"
)
QUIET = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def submission_task(launch: Launch, submission: Submission, workdir: Path) -> dict[str, Any]:
    """The task that the supervisor submits, with its absolute deadline."""
    offer = launch.offer_of(submission)
    stores = {"bucket": launch.store, "volume": VOLUME_STORE, "laptop": f"~/{MACHINE_STORE}"}
    task = _task(offer, stores[offer.keeping], workdir, launch.image)
    task["envs"] |= {
        "SPOTSWARM_LAUNCH": launch.name,
        "SPOTSWARM_LEG": str(submission.number),
        "SPOTSWARM_DEADLINE": str(int(submission.deadline)),
        "SPOTSWARM_LINGER": str(linger_of(launch, submission)),
    }
    if submission.fetching:
        task["envs"]["SPOTSWARM_FETCHING"] = "1"
    if offer.keeping == "volume" and launch.volume:
        task["volumes"] = {VOLUME_STORE: volume_name(launch, launch.volume)}
    return {"name": launch.name_of(submission), **task}


def own_task(
    offer: Offer, bucket: str | None, workdir: Path, image: str | None, hours: float
) -> dict[str, Any]:
    """A task for the user to launch. Its limit counts from each machine's own start."""
    task = _task(offer, bucket or f"~/{MACHINE_STORE}", workdir, image)
    task["envs"]["HOURS"] = f"{hours:.3f}"
    task["envs"]["SPOTSWARM_LINGER"] = str(LINGER_SECONDS if bucket else IDLE_SECONDS)
    return {"name": "spotswarm", **task}


def linger_of(launch: Launch, submission: Submission) -> int:
    """How long a machine stays after its work."""
    wanted = launch.keep_alive or launch.offer_of(submission).keeping == "laptop"
    return IDLE_SECONDS if wanted and not submission.fetching else LINGER_SECONDS


def volume_name(launch: Launch, volume: Volume) -> str:
    return f"{launch.name}-v{volume.submission}"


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
    if on_restart := PROVIDERS[offer.provider].on_restart:
        task["config"] = on_restart(_GUARD_AGAIN)
    return task


def _places(offer: Offer) -> list[dict[str, Any]]:
    provider = PROVIDERS[offer.provider]
    # The price filter holds when SkyPilot refreshes its catalog during a run. SkyPilot compares
    # one node's price, and its last binary digit may differ from ours.
    dearest = {"max_hourly_cost": offer.usd_per_hour / offer.nodes + 1e-9}
    places: list[dict[str, Any]] = []
    for place in offer.places:
        infra = "/".join(filter(None, (provider.cloud, place.region, place.zone)))
        limit = dearest if provider.price_filter else {"instance_type": place.instance}
        if (entry := {"infra": infra, **limit}) not in places:
            places.append(entry)
    return places or [{"infra": provider.cloud}]
