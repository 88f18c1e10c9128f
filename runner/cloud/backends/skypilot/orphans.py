"""Machines that no open launch accounts for: launched from our task files by hand, or forgotten."""

import re
import time
from collections.abc import Sequence

from runner.cloud.backend import MachineStatus
from runner.cloud.backends.skypilot import client
from runner.cloud.pricing.billing import TAIL_SECONDS, rental_usd
from runner.cloud.providers import PROVIDERS
from runner.cloud.providers.base import Provider
from runner.ledger.ledger import Ledger
from runner.ledger.records import Launch, Offer, Rental, Submission

_OUR_SUBMISSION = re.compile(r"swarm-[0-9a-f]{8}(?=-\d)")
_HOURS = re.compile(r"""\bHOURS: ['"]?([0-9.]+)""")
_SKYPILOT_START_SECONDS = 600  # before a machine starts to count its HOURS


def adopt_all(ledger: Ledger) -> None:
    """Book what our task files rented through plain SkyPilot, so that the month counts it."""
    for cluster, machine in client.history():
        task, name = cluster.get("last_creation_yaml") or "", cluster["name"]
        if "runner.cloud.machine" in task and not _OUR_SUBMISSION.match(name):
            name = f"{name}-{int(machine.start)}"
            known = ledger.launch(name)
            if known is None or known.rentals[0].running:
                ledger.adopt(_as_launch(name, task, _offer_of(cluster), machine))


def forgotten(ledger: Ledger, providers: Sequence[Provider]) -> list[str]:
    """A warning for each machine that runs with no open launch behind it."""
    watched = {launch.name for launch in ledger.open_launches(everywhere=True)}

    def is_watched(name: str) -> bool:
        return (ours := _OUR_SUBMISSION.match(name)) is not None and ours[0] in watched

    clusters = [cluster["name"] for cluster, machine in client.history() if machine.end is None]
    text = "SkyPilot has the cluster {0}, which no launch accounts for. To end it: sky down {0}"
    warnings = [text.format(name) for name in clusters if not is_watched(name)]
    for provider in providers:
        for machine in provider.api.machines() if provider.api else ():
            is_known = is_watched(machine.name) or machine.name.startswith(tuple(clusters))
            if provider.api and not is_known:
                warnings.append(
                    f"{provider.title} has the {provider.api.noun} {machine.name} ({machine.id}), "
                    "which neither we nor SkyPilot know. If it is forgotten, end it in "
                    f"{provider.title}'s console."
                )
    return warnings


def _offer_of(cluster: client.Cluster) -> Offer:
    resources, nodes = cluster["resources"], cluster["num_nodes"] or 1
    cloud = str(resources.cloud).lower()
    name = next((n for n, p in PROVIDERS.items() if p.cloud == cloud), cloud)
    step = PROVIDERS[name].billing_seconds if name in PROVIDERS else 3600
    card, count = next(iter((resources.accelerators or {"": 0}).items()))
    with client.calling("look up a price"):  # zero means unknown, so on-demand's price stands in
        if "," in (resources.zone or ""):  # all the zones that were allowed, which has no price
            resources = resources.copy(zone=None)
        hour = resources.get_cost(3600) or resources.copy(use_spot=False).get_cost(3600)
    spot, price = resources.use_spot, float(hour) * nodes
    return Offer(name, card.lower(), card, int(count), spot, price, step, nodes=nodes)


def _as_launch(name: str, task: str, offer: Offer, machine: MachineStatus) -> Launch:
    start, running = machine.start, machine.end is None
    end = time.time() if machine.end is None else machine.end + 1
    if hours := _HOURS.search(task):  # it ends itself, which SkyPilot may learn much later
        end = min(end, start + _SKYPILOT_START_SECONDS + float(hours[1]) * 3600 + TAIL_SECONDS)
    cost = rental_usd(offer, end - start, rounded=machine.up or end - start > 45)
    launch = Launch(name, start, "", (), (offer,), reserved_usd=0.0, hours=0.0, outcome="outside")
    launch.submissions = [Submission(1, 0, start, end, ended=end)]
    launch.rentals = [Rental(machine.machine, 1, start, end, running, None, True, None, cost)]
    return launch
