"""SkyPilot tasks, as plain data. Nothing that a user typed becomes part of a command."""

from pathlib import Path
from typing import Any

from runner.cloud.agent.guard import IDLE_SECONDS, LINGER_SECONDS
from runner.cloud.backends.skypilot import order
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.market import ANYWHERE, DISK_GB, KEPT_STORE
from runner.cloud.receipts import receipts_file
from runner.cloud.workdir import offer_environment, submission_environment
from runner.ledger.records import Launch, Offer, Submission, Volume

MACHINE_STORE = "spotswarm-store"  # in the machine's home
_PYTHON = '"$(cat ~/.sky/python_path)"'  # SkyPilot's own
QUIET = {"SKYPILOT_DISABLE_USAGE_COLLECTION": "1", "RAY_USAGE_STATS_ENABLED": "0"}


def submission_task(
    launch: Launch, submission: Submission, workdir: Path, volume_id: str | None = None
) -> dict[str, Any]:
    """The task that the supervisor submits, with its absolute deadline."""
    offer, linger = launch.offer_of(submission), linger_of(launch, submission)
    stores = {"bucket": launch.store, "laptop": f"~/{MACHINE_STORE}"}
    envs = submission_environment(launch, submission, stores.get(offer.keeping, KEPT_STORE))
    envs["SPOTSWARM_LINGER"] = str(linger)
    if submission.fetching:
        envs["SPOTSWARM_FETCHING"] = "1"
    provider = PROVIDERS[offer.provider]
    if provider.api is None:
        resources = _from_catalog(offer)
    else:  # our driver goes by the order, so SkyPilot need not know the card or the place
        volume = (volume_id, KEPT_STORE) if volume_id else None
        receipts = str(receipts_file(launch.name))
        wanted = order.Order(
            offer, True, submission.deadline, linger, submission.number, receipts, volume
        )
        envs[order.VARIABLE] = wanted.to_json()
        instance = order.instance_type(offer.count)
        resources = {"infra": f"{provider.cloud}/{ANYWHERE}", "instance_type": instance}
    return {
        "name": launch.name_of(submission),
        **_task(offer, resources, envs, workdir, launch.image),
    }


def own_task(
    offer: Offer, bucket: str | None, workdir: Path, image: str | None, hours: float
) -> dict[str, Any]:
    """A task for the user to launch. Its limit counts from each machine's own start."""
    envs = offer_environment(offer, bucket or f"~/{MACHINE_STORE}")
    envs["HOURS"] = f"{hours:.3f}"
    envs["SPOTSWARM_LINGER"] = str(LINGER_SECONDS if bucket else IDLE_SECONDS)
    return {"name": "spotswarm", **_task(offer, _from_catalog(offer), envs, workdir, image)}


def plain_obstacle(offer: Offer) -> str | None:
    """Why a SkyPilot without our drivers must not be given this offer."""
    provider = PROVIDERS[offer.provider]
    if provider.backend != "skypilot":
        return f"SkyPilot does not reach {provider.title}."
    community = "Plain SkyPilot rents no community machine." if offer.is_community else None
    return provider.plain_refusal or community


def linger_of(launch: Launch, submission: Submission) -> int:
    """How long a machine stays after its work."""
    wanted = launch.keep_alive or launch.offer_of(submission).keeping in ("disk", "laptop")
    return IDLE_SECONDS if wanted and not submission.fetching else LINGER_SECONDS


def volume_name(launch: Launch, volume: Volume) -> str:
    return f"{launch.name}-v{volume.submission}"


def _task(
    offer: Offer, resources: dict[str, Any], envs: dict[str, str], workdir: Path, image: str | None
) -> dict[str, Any]:
    resources = resources | {"use_spot": offer.spot, "disk_size": DISK_GB}
    if image:
        resources["image_id"] = f"docker:{image.removeprefix('docker:')}"
    return {
        "resources": resources,
        "num_nodes": offer.nodes,
        "workdir": str(workdir),
        "envs": QUIET | envs,
        "setup": f"{_PYTHON} -m runner.cloud.machine setup",
        "run": f"{_PYTHON} -m runner.cloud.machine run",
    }


def _from_catalog(offer: Offer) -> dict[str, Any]:
    """An offer as SkyPilot's resources. They name regions, or dearer ones would be let in."""
    provider = PROVIDERS[offer.provider]
    # The price filter holds when SkyPilot refreshes its catalog during a run. SkyPilot compares
    # one node's price, and its last binary digit may differ from ours.
    dearest = {"max_hourly_cost": offer.usd_per_hour / offer.nodes + 1e-9}
    places: list[dict[str, Any]] = []
    for place in () if provider.api else offer.places:  # live places are not in the catalog
        infra = "/".join(filter(None, (provider.cloud, place.region, place.zone)))
        limit = dearest if provider.price_filter else {"instance_type": place.instance}
        if (entry := {"infra": infra, **limit}) not in places:
            places.append(entry)
    anywhere = {"infra": provider.cloud, **(dearest if offer.places else {})}
    return {"accelerators": f"{offer.accelerator}:{offer.count}", "any_of": places or [anywhere]}
