"""Machines that no open launch accounts for: launched from our task files by hand, or forgotten."""

import re
import time
from dataclasses import replace

from runner.cloud import skypilot
from runner.cloud.allowance import TAIL_SECONDS, rental_usd
from runner.cloud.providers import PROVIDERS
from runner.cloud.skypilot import Stay
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, Leg, Offer, Rental

_OUR_LEG = re.compile(r"swarm-[0-9a-f]{8}(?=-\d)")
_HOURS = re.compile(r"""\bHOURS: ['"]?([0-9.]+)""")
_SKYPILOT_START_SECONDS = 600  # before a machine starts to count its HOURS


def adopt_all(ledger: Ledger) -> None:
    """Book what our task files rented through plain SkyPilot, so that the month counts it."""
    for stay in skypilot.history():
        if "runner.cloud.machine" in stay.task and not _OUR_LEG.match(stay.cluster):
            known = ledger.launch(_name_of(stay))
            if known is None or known.rentals[0].running:
                ledger.adopt(_as_launch(stay, time.time()))


def forgotten(ledger: Ledger, runpod: bool) -> list[str]:
    """A warning for each machine that runs with no open launch behind it."""
    watched = {launch.name for launch in ledger.open_launches(everywhere=True)}

    def is_watched(name: str) -> bool:
        return (ours := _OUR_LEG.match(name)) is not None and ours[0] in watched

    clusters = [stay.cluster for stay in skypilot.history() if stay.end is None]
    warnings = [
        f"SkyPilot has the cluster {name}, which no launch accounts for. To end it: sky down {name}"
        for name in clusters
        if not is_watched(name)
    ]
    for pod, (name, _) in skypilot.runpod_pods().items() if runpod else ():
        if not is_watched(name) and not name.startswith(tuple(clusters)):
            warnings.append(
                f"RunPod has the pod {name} ({pod}), which neither we nor SkyPilot know. "
                "If it is forgotten, end it in RunPod's console."
            )
    return warnings


def _name_of(stay: Stay) -> str:
    return f"{stay.cluster}-{int(stay.start)}"


def _as_launch(stay: Stay, now: float) -> Launch:
    name = next((n for n, p in PROVIDERS.items() if p.cloud == stay.cloud), stay.cloud)
    step = PROVIDERS[name].billing_seconds if name in PROVIDERS else 3600
    card = stay.accelerator
    offer = Offer(name, card.lower(), card, stay.count, stay.spot, stay.price(), step)
    offer = replace(offer, nodes=stay.nodes)
    end = now if stay.end is None else stay.end + 1
    if hours := _HOURS.search(stay.task):  # it ends itself, which SkyPilot may learn much later
        end = min(end, stay.start + _SKYPILOT_START_SECONDS + float(hours[1]) * 3600 + TAIL_SECONDS)
    cost = rental_usd(offer, end - stay.start, rounded=stay.up or end - stay.start > 45)
    return Launch(
        name=_name_of(stay),
        created=stay.start,
        store="",
        runs=(),
        offers=(offer,),
        reserved_usd=0.0,
        hours=0.0,
        legs=[Leg(1, 0, stay.start, end, ended=end)],
        rentals=[Rental(stay.id, 1, stay.start, end, stay.end is None, None, True, None, cost)],
        outcome="outside",
    )
