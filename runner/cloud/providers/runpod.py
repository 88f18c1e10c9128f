"""RunPod, through its REST API v2: Secure and Community Cloud, on demand, with network volumes."""

import base64
import math
import os
import shlex
import tomllib
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from runner.cloud.providers.base import Provider
from runner.cloud.providers.market import (
    ANYWHERE,
    KEPT_STORE,
    Listing,
    Machine,
    Request,
    SelfService,
    same_name,
)
from runner.cloud.providers.rest import RestClient, StatusError
from runner.errors import OutageError, RejectedError
from runner.ledger.records import HostFilter, Place, Tier

_KEY = "~/.runpod/config.toml"
_IMAGE = "runpod/base:1.0.2-ubuntu2204"
_TIERS: tuple[Tier, ...] = ("community", "secure")
_STOCK = ("HIGH", "MEDIUM", "LOW")  # best first
# The ids of cards that come in several builds. Any other id ends with the card's name.
_BUILDS = {
    "A100-80GB": ("NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM4-80GB"),
    "H100": ("NVIDIA H100 PCIe", "NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL"),
    "H200": ("NVIDIA H200", "NVIDIA H200 NVL"),
}
# Our start command replaces the image's, so it has to start sshd.
_SSHD = """
export DEBIAN_FRONTEND=noninteractive
command -v sshd && command -v rsync && command -v curl && command -v patch ||
    { apt-get update; apt-get install -y openssh-server rsync curl patch; }
mkdir -p /run/sshd; ssh-keygen -A
sed -i 's/required *pam_loginuid/optional pam_loginuid/' /etc/pam.d/sshd
echo 'alias sudo=""' >> ~/.bashrc
/usr/sbin/sshd
sleep infinity
"""


def _address() -> str:
    return os.environ.get("RUNPOD_API_BASE_URL", "https://api.runpod.io")


def _key() -> str:
    try:
        return str(tomllib.loads(Path(_KEY).expanduser().read_text())["default"]["api_key"])
    except (OSError, ValueError, KeyError, TypeError):
        raise RejectedError(f"{_KEY} has no api_key under [default].") from None


_rest = RestClient("RunPod", _address, _key)


class _RunPodApi:
    noun = "pod"

    def stock(
        self, cards: Mapping[str, float], count: int, host: HostFilter, avoid: Collection[str] = ()
    ) -> list[Listing]:
        centres = _rest.call("GET", "/v2/catalog/datacenters")["dataCenters"]
        with_volumes = {centre["id"] for centre in centres if centre["networkVolumeTypes"]}
        listings = []
        # A Community pod cannot be tied to a data centre, and so not to a region.
        for tier in _TIERS[1:] if host.region else _TIERS:
            for gpu in _in_stock(tier, count, host):
                card = next((name for name in cards if self.is_card(name, gpu["id"])), None)
                zones = _zones(gpu, host.region) if tier == "secure" else []
                if card and (zones or not host.region):
                    # Only a place with a zone can have a volume.
                    places = [Place(gpu["id"], z, z if z in with_volumes else None) for z in zones]
                    places = places or [Place(gpu["id"], ANYWHERE)]
                    price = gpu["price"][tier] * count
                    listings.append(Listing(card, False, price, tier, tuple(places)))
        return listings

    def create(self, request: Request) -> str:
        offer = request.offer
        if offer.spot:  # a task for plain SkyPilot may ask for one
            raise OutageError("RunPod no longer has spot pods.")
        script = base64.b64encode((request.script + _SSHD).encode()).decode()
        start = f"echo {script} | base64 -d > /tmp/start.sh; exec sh /tmp/start.sh"
        body: dict[str, Any] = {
            "name": request.name,
            "cloud": offer.tier.upper(),
            "image": request.image or _IMAGE,
            "disk": request.disk_gb,
            "ports": [f"{port}/tcp" for port in sorted({22, *request.ports})],
            "args": shlex.join(["bash", "-c", start]),
        }
        if request.volume:
            volume, path = request.volume
            body["mounts"] = {"network": [{"volumeId": volume, "path": path}]}
        elif offer.kept_gb:
            body["mounts"] = {"persistent": {"size": offer.kept_gb, "path": KEPT_STORE}}
        refusal = f"RunPod has no {offer.accelerator} at ${offer.usd_per_hour:.2f} an hour now."
        for gpu in _in_stock(offer.tier, offer.count, offer.host):
            affordable = gpu["price"][offer.tier] * offer.count <= offer.usd_per_hour + 1e-9
            if not (affordable and self.is_card(offer.accelerator, gpu["id"])):
                continue
            if offer.zone or offer.host.region:
                zones = [offer.zone] if offer.zone else _zones(gpu, offer.host.region)
                if not zones:
                    continue
                body["dataCenterIds"] = zones
            cuda = str(float(offer.host.cuda))
            body["gpu"] = {"id": gpu["id"], "count": offer.count, "minCudaVersion": cuda}
            if offer.host.cores:
                body["gpu"]["minVcpuCountPerGpu"] = math.ceil(offer.host.cores / offer.count)
            try:
                return str(_rest.call("POST", "/v2/pods", body=body)["id"])
            except StatusError as error:
                if error.status not in (400, 403):  # no capacity, or not for this account
                    raise
                refusal = str(error)
        raise OutageError(refusal)

    def machines(self) -> list[Machine]:
        page = _rest.call("GET", "/v2/pods")
        pods = list(page["pods"])
        while cursor := (page.get("pagination") or {}).get("nextCursor"):
            page = _rest.call("GET", "/v2/pods", {"cursor": cursor})
            pods += page["pods"]
        return [_machine(pod) for pod in pods if pod["status"] != "TERMINATED"]

    def is_card(self, accelerator: str, title: str) -> bool:
        if accelerator in _BUILDS:
            return title in _BUILDS[accelerator]
        short = title.removeprefix("NVIDIA ").removeprefix("GeForce ")
        return same_name(accelerator, short) or accelerator == title

    def remove(self, machine: str) -> None:
        _rest.ensure("DELETE", f"/v2/pods/{machine}", already=404)

    def stop(self, machine: str) -> None:
        _rest.ensure("POST", f"/v2/pods/{machine}/action", {"action": "stop"}, already=409)

    def start(self, machine: str) -> None:
        _rest.ensure("POST", f"/v2/pods/{machine}/action", {"action": "start"}, already=409)

    def self_service(self) -> SelfService:
        pod = _address() + "/v2/pods/{id}"
        end, stop = (("POST", f"{pod}/action", {"action": name}) for name in ("terminate", "stop"))
        delete = ("DELETE", pod, None)
        return SelfService("RUNPOD_POD_ID", "RUNPOD_API_KEY", (delete, end, stop), stop)

    def bills(self, since: float) -> dict[str, float]:
        start = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d}T00:00:00Z"
        totals: Counter[str] = Counter()
        for record in _rest.call("GET", "/v2/billing/pods", {"startTime": start})["records"]:
            totals[record["podId"]] += record["totalAmount"]
        return dict(totals)

    def volume(self, name: str, zone: str, gigabytes: int) -> str:
        body = {"name": name, "dataCenter": zone, "size": gigabytes}
        found = _volumes(name) or [_rest.call("POST", "/v2/network-volumes", body=body)["id"]]
        return found[0]

    def remove_volume(self, name: str) -> None:
        for volume in _volumes(name):
            _rest.ensure("DELETE", f"/v2/network-volumes/{volume}", already=404)


def _in_stock(tier: Tier, count: int, host: HostFilter) -> list[dict[str, Any]]:
    """The kinds of card that can be had, cheapest first."""
    query = {"include": "AVAILABILITY", "product": "POD", "cloud": tier.upper(), "count": count}
    query["minCudaVersion"] = float(host.cuda)
    gpus = _rest.call("GET", "/v2/catalog/gpus", query)["gpus"]
    free = (g for g in gpus if g[tier] and g["price"][tier] > 0 and g.get("availability") in _STOCK)
    return sorted(free, key=lambda gpu: gpu["price"][tier])


def _zones(gpu: Mapping[str, Any], region: str | None) -> list[str]:
    """The data centres with the card, best stocked first. US matches US-TX-3, and CZ EU-CZ-1."""
    stocked = [centre for centre in gpu.get("dataCenters", ()) if centre["availability"] in _STOCK]
    zones = (c["id"] for c in sorted(stocked, key=lambda c: _STOCK.index(c["availability"])))
    return [zone for zone in zones if not region or region.upper() in (zone, *zone.split("-")[:2])]


def _machine(pod: Mapping[str, Any]) -> Machine:
    gpu, ssh, status = pod.get("gpu", {}), pod["ssh"]["direct"], pod["status"]
    is_dead = status in ("EXITED", "ERROR")
    # A pod can say RUNNING while it still pulls its image.
    is_up = status == "RUNNING" and (ssh or (pod["runtime"] or {}).get("uptime", 0) > 0)
    return Machine(
        pod["id"],
        pod["name"],
        "running" if is_up else "stopped" if is_dead else "starting",
        gpu.get("id", "no card"),
        gpu.get("count", 1),
        pod["cost"],
        ssh and (ssh["host"], ssh["port"]),
        # RunPod names no host. A Community pod's address comes closest; a data centre shares one.
        host=ssh["host"] if ssh and pod["cloud"] == "COMMUNITY" else None,
    )


def _volumes(name: str) -> list[str]:
    """The ids of the volumes of this name. One that SkyPilot created has a suffix after it."""
    volumes = _rest.call("GET", "/v2/network-volumes")["networkVolumes"]
    return [volume["id"] for volume in volumes if f"{volume['name']}-".startswith(f"{name}-")]


RUNPOD = Provider(
    "RunPod",
    "runpod",
    billing_seconds=1,
    keys=(_KEY,),
    sign_in="run: runpod config",
    spot=False,
    several_nodes=False,
    zoned_catalog=True,
    api=_RunPodApi(),
    kept_usd_per_gb_month=0.20,
)
