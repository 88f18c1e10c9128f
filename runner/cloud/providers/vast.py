"""Vast.ai, a marketplace of other people's machines, through its own API."""

import json
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.cloud.providers.base import Provider
from runner.cloud.providers.market import (
    ANYWHERE,
    DISK_GB,
    AccountError,
    Listing,
    Machine,
    Request,
    SelfService,
    SessionError,
    UnconfirmedError,
    least_vram_gb,
    same_name,
)
from runner.cloud.providers.rest import RestClient, StatusError
from runner.errors import OutageError, RejectedError
from runner.ledger.records import HostFilter, Offer, Place

_KEY = "~/.config/vastai/vast_api_key"
_SESSION_KEY = "~/.config/vastai/vast_tfa_key"  # `vastai tfa login` writes it
_IMAGE = "vastai/base-image:stock-ubuntu24.04-py312"  # without CUDA, since torch brings its own
_BID_MARGIN = 1.1  # over the lowest bid, which the next bidder would outbid at once
_DOWN_GB, _UP_GB = 12, 2  # assumed of each machine: its image and packages; its checkpoints
_MONTH_HOURS = 720
_LEAST_SECONDS = 2 * 86400  # left of a host's contract, at whose end a machine is stopped
_MOST_TRIES = 12  # of asks that are still listed although someone has taken them
_ROWS = 40  # of a search. An account may read about 20,000 a day, and 512 at a time
_MOST_ROWS = 512
_A100 = ("A100 PCIE", "A100 SXM4")  # with 40 or 80 GB, so the memory tells them apart
_BUILDS = {
    "A100": _A100,
    "A100-80GB": _A100,
    "H100": ("H100 PCIE", "H100 SXM", "H100 NVL"),
    "H200": ("H200", "H200 SXM", "H200 NVL"),
    "V100": ("Tesla V100",),
}
Ask = Mapping[str, Any]  # Vast's word for one machine on offer


def _address() -> str:
    return os.environ.get("VAST_URL", "https://console.vast.ai")


def _has_session() -> bool:
    return Path(_SESSION_KEY).expanduser().exists()


def _expired() -> SessionError:
    return SessionError(
        "Your two-factor session at Vast has expired. Run `vastai tfa login`, or delete "
        f"{_SESSION_KEY} if the account needs none."
    )


def _key() -> str:
    """The key of a two-factor session if there is one, as in Vast's CLI, or else the API key."""
    file = Path(_SESSION_KEY if _has_session() else _KEY).expanduser()
    with suppress(OSError, ValueError):
        if len(words := file.read_text("utf-8-sig").split()) == 1:
            return words[0]
    if _has_session():
        raise _expired()
    raise RejectedError(f"{_KEY} must hold your API key, and nothing else.")


def _explain(status: int, said: str) -> Exception | None:
    """Vast's statuses mislead: a wrong key or an expired session may come with 404."""
    is_wrong = status == 401 or "auth_error" in said
    if "Session expired" in said or (is_wrong and _has_session()):
        return _expired()
    if "Two Factor Authentication" in said:
        return SessionError(
            "Your Vast account has two-factor login, so its API key alone can rent nothing. Run "
            "`vastai tfa login`, and again whenever that session expires."
        )
    if is_wrong:
        return RejectedError("Vast does not accept your API key.")
    if "search_quota_exceeded" in said:
        return AccountError(
            "Your Vast account has used up today's quota of searches, which starts again at "
            "00:00 UTC. Until then, use another provider."
        )
    if "insufficient_credit" in said:
        return AccountError("Your Vast account has too little credit. Add some.")
    return None


_rest = RestClient("Vast", _address, _key, _explain)


class _VastApi:
    noun = "instance"

    def stock(
        self, cards: Mapping[str, float], count: int, host: HostFilter, avoid: Collection[str] = ()
    ) -> list[Listing]:
        self.machines()  # a search also works with a key that could rent nothing
        listings = []
        for spot in (True, False):
            # Cheap cards may fill the answer, so those that it left out are asked for again.
            unseen, is_full = dict(cards), True
            while unseen and is_full:
                asks, is_full = _search(unseen, count, spot, host, DISK_GB, avoid)
                found = [
                    _listing(ask, card, spot, DISK_GB)
                    for ask in asks
                    for card, gigabytes in unseen.items()
                    if self.is_card(card, ask["gpu_name"])
                    and ask["gpu_ram"] / 1024 >= least_vram_gb(gigabytes)
                ]
                listings += found
                seen = {listing.accelerator for listing in found} or set(unseen)
                unseen = {card: size for card, size in unseen.items() if card not in seen}
        return listings

    def create(self, request: Request) -> str:
        offer = request.offer
        if request.ports:
            raise OutageError("Opening ports is not supported at Vast.")
        body: dict[str, Any] = {
            "image": request.image or _IMAGE,
            "label": request.name,
            "disk": request.disk_gb,
            "runtype": "ssh_direct",
            "cancel_unavail": True,  # or else it would wait, and start when nobody expects it
            "onstart": request.script + "touch ~/.no_auto_tmux\n",
        }
        cards = {offer.accelerator: offer.host.vram_gb}
        host = replace(offer.host, secure=not offer.is_community)
        asks, _ = _search(cards, offer.count, offer.spot, host, request.disk_gb, request.avoid)
        allowed = []
        for ask in asks:
            listing = _listing(ask, offer.accelerator, offer.spot, request.disk_gb)
            if _is_within(ask, listing, offer):
                allowed.append((ask, min(listing.usd_per_hour, offer.usd_per_hour)))
        refusal = f"Vast has no {offer.accelerator} at ${offer.usd_per_hour:.2f} an hour now."
        for ask, price in sorted(allowed, key=lambda pair: pair[1])[:_MOST_TRIES]:
            bid = {"price": price} if offer.spot else {}
            try:
                made = _rest.call("PUT", f"/api/v0/asks/{ask['id']}/", body=body | bid)
            except StatusError as error:  # a taken ask gets 400, 404 or 410
                if not any(word in str(error) for word in ("no_such_ask", "GPU conflict")):
                    refusal = str(error)
                continue
            if not (made and made.get("success") and made.get("new_contract")):
                unconfirmed = UnconfirmedError("Vast did not confirm the machine.")
                unconfirmed.host = str(ask["machine_id"])
                raise unconfirmed
            with suppress(OutageError):  # for Vast's proxy; the script lets the key in directly
                key = {"ssh_key": request.public_key}
                _rest.call("POST", f"/api/v0/instances/{made['new_contract']}/ssh/", body=key)
            return str(made["new_contract"])
        raise OutageError(refusal)

    def machines(self) -> list[Machine]:
        return [_machine(each) for each in _pages("/api/v1/instances/", "instances", {})]

    def is_card(self, accelerator: str, title: str) -> bool:
        return any(same_name(name, title) for name in _names(accelerator))

    def remove(self, machine: str) -> None:
        _rest.ensure("DELETE", f"/api/v0/instances/{machine}/", already=404)

    def stop(self, machine: str) -> None:
        _rest.call("PUT", f"/api/v0/instances/{machine}/", body={"state": "stopped"})

    def start(self, machine: str) -> None:
        _rest.call("PUT", f"/api/v0/instances/{machine}/", body={"state": "running"})

    def self_service(self) -> SelfService:
        url = _address() + "/api/v0/instances/{id}/"
        end, stop = ("DELETE", url, None), ("PUT", url, {"state": "stopped"})
        return SelfService("CONTAINER_ID", "CONTAINER_API_KEY", (end, end, stop), stop)

    def bills(self, since: float) -> dict[str, float]:
        days = {"gte": int(since - since % 86400), "lte": int(time.time())}
        query = {"select_filters": json.dumps({"day": days, "type": {"in": ["instance"]}})}
        totals: Counter[str] = Counter()
        for charge in _pages("/api/v0/charges/", "results", query):
            totals[charge["source"].removeprefix("instance-")] += charge["amount"]
        return dict(totals)


def _names(accelerator: str) -> tuple[str, ...]:
    return _BUILDS.get(accelerator) or (re.sub(r"^RTX(?=\w)", "RTX ", accelerator),)


def _search(
    cards: Mapping[str, float],
    count: int,
    spot: bool,
    host: HostFilter,
    disk_gb: int,
    avoid: Collection[str],
) -> tuple[list[Ask], bool]:
    """The cheapest asks, and whether the answer was full, so that there may be more."""
    # Vast's guides write these names with spaces, and its API description with underscores.
    names = {name.replace(" ", gap) for card in cards for name in _names(card) for gap in " _"}
    least = {
        "gpu_ram": least_vram_gb(min(cards.values())) * 1024,
        "reliability": host.reliability,
        "cuda_max_good": host.cuda,
        "cpu_cores_effective": host.cores,
        "inet_down": host.download,
        "disk_space": disk_gb,
        "direct_port_count": 1,
        "duration": _LEAST_SECONDS,
    }
    query: dict[str, Any] = {
        "type": "bid" if spot else "ondemand",
        "gpu_name": {"in": sorted(names)},
        "num_gpus": {"eq": count},
        "cpu_arch": {"eq": "amd64"},
        "verified": {"eq": True},
        "rentable": {"eq": True},
        "rented": {"eq": False},
        "external": {"eq": False},
        **{field: {"gte": value} for field, value in least.items()},
        "allocated_storage": disk_gb,
        "order": [["dph_total", "asc"], ["reliability", "desc"]],
        "limit": _ROWS,
    }
    if host.secure:
        query["datacenter"] = {"eq": True}
    if hosts := [int(each) for each in avoid if each.isdigit()]:  # the others are RunPod's
        query["machine_id"] = {"notin": hosts}
    if host.region:  # Vast filters by a country's code, and any other place is picked out here
        code = host.region.rpartition(", ")[2].upper()
        query |= {"geolocation": {"in": [code]}} if len(code) == 2 else {"limit": _MOST_ROWS}
    asks = _rest.call("POST", "/api/v0/bundles/", body=query)["offers"]
    # We do not trust the search to have applied what decides the price or the host.
    wanted = [
        ask
        for ask in asks
        if ask["num_gpus"] == count
        and any(same_name(name, ask["gpu_name"]) for name in names)
        and _lies_in(ask, host.region)
        and str(ask["machine_id"]) not in avoid
    ]
    return wanted, len(asks) >= query["limit"]


def _lies_in(ask: Ask, region: str | None) -> bool:
    """Whether an ask is in the region. Vast writes "Germany, DE", and either part matches."""
    parts = (ask.get("geolocation") or "").upper().split(", ")
    return region is None or any(part in parts for part in region.upper().split(", "))


def _listing(ask: Ask, accelerator: str, spot: bool, disk_gb: int) -> Listing:
    return Listing(
        accelerator,
        spot,
        round(ask["min_bid"] * _BID_MARGIN, 4) if spot else ask["dph_base"],
        "secure" if ask.get("hosting_type") == 1 else "community",
        (Place(ask["gpu_name"], ANYWHERE),),
        int(ask["cpu_cores_effective"]),
        ask["cpu_ram"] / 1024,
        disk_gb * ask["storage_cost"] / _MONTH_HOURS,
        _DOWN_GB * ask["inet_down_cost"] + _UP_GB * ask["inet_up_cost"],
    )


def _is_within(ask: Ask, listing: Listing, offer: Offer) -> bool:
    """Whether the machine is as private as the offer, and no dearer in any way."""
    prices = (
        (ask["min_bid"] if offer.spot else listing.usd_per_hour, offer.usd_per_hour),
        (listing.disk_usd_per_hour or 0.0, offer.disk_usd_per_hour),
        (listing.traffic_usd, offer.traffic_usd),
    )
    is_cheap = all(limit is None or price <= limit + 1e-9 for price, limit in prices)
    return is_cheap and (offer.is_community or listing.tier == "secure")


def _pages(path: str, key: str, query: Mapping[str, str]) -> Iterator[Mapping[str, Any]]:
    page = _rest.call("GET", path, query)
    yield from page[key]
    while token := page.get("next_token"):
        page = _rest.call("GET", path, {**query, "after_token": token})
        yield from page[key]


def _machine(instance: Mapping[str, Any]) -> Machine:
    status = instance["actual_status"]
    # Other states, such as "unknown" and "rebooting", may pass, and the card is billed meanwhile.
    is_dead = status in ("exited", "stopped", "offline") or instance["cur_state"] == "stopped"
    address = (instance["ssh_host"], instance["ssh_port"]) if instance.get("ssh_port") else None
    if direct := (instance.get("ports") or {}).get("22/tcp"):
        address = (instance["public_ipaddr"].strip(), int(direct[0]["HostPort"]))
    return Machine(
        str(instance["id"]),
        instance["label"] or "",
        "stopped" if is_dead else "running" if status == "running" else "starting",
        instance["gpu_name"],
        instance["num_gpus"],
        instance["dph_base"],
        address,
        instance["gpu_ram"] / 1024,
        str(instance["machine_id"]),
        bool(instance.get("is_bid")),
    )


VAST = Provider(
    "Vast",
    "vast",
    billing_seconds=1,
    keys=(_KEY,),
    sign_in=f"put your API key in {_KEY}",
    several_nodes=False,
    api=_VastApi(),
    plain_refusal=(
        "SkyPilot's own driver for Vast takes the first machine of any kind and price, and that "
        "machine cannot end itself."
    ),
)
