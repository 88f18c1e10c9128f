"""Launches with a history, for the tests of the ledger and of what reads it."""

import time
from dataclasses import replace
from datetime import UTC, datetime

from runner.cloud.agent.heartbeat import heartbeat_folder, write_heartbeat
from runner.cloud.backend import Heartbeat
from runner.ledger.ledger import Ledger
from runner.ledger.records import Rental, RunShare, Submission, Volume
from tests.cloud.samples import ON_DEMAND, SPOT, a_launch

NEW_YEAR = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
AT_AWS = replace(ON_DEMAND, provider="aws", gpu="a10g", usd_per_hour=1.0)


def spent(launch, usd, outcome="done"):
    launch.submissions = [Submission(1, 0, 0.0, 100.0, ending="done", ended=90.0)]
    launch.rentals = [Rental("m", 1, 1.0, 80.0, False, 75.0, True, "done", usd)]
    launch.outcome = outcome
    return launch


def rent(launch, offer, hours, usd, outcome="done", *, running=False, confirmed=True):
    """One more leg with one machine, after the others."""
    number, start = (
        len(launch.submissions) + 1,
        max([launch.created, *(r.end for r in launch.rentals)]),
    )
    end = start + hours * 3600
    launch.submissions.append(
        Submission(number, offer, start, end + 3600, ended=None if running else end)
    )
    launch.rentals.append(
        Rental(f"m{number}", number, start, end, running, end, confirmed, outcome, usd)
    )
    return launch


def book(*launches):
    ledger = Ledger()
    for launch in launches:
        ledger.adopt(launch)
    return ledger


def varied_launches():
    """December 2026 costs $4.70 and January $6.55, in every way that a cost can arise."""
    sweep = (RunShare("ra", "tft", 1, 0.25), RunShare("rb", "dqn", 1, 0.75))
    moved = a_launch("swarm-0000000a", created=NEW_YEAR - 0.25, runs=sweep, outcome="done")
    moved.offers = (SPOT, ON_DEMAND, AT_AWS)
    rent(rent(moved, 0, 2, 0.6, None), 2, 4, 4.0)
    moved.volumes = [Volume("US-TX-3", 1, moved.created, NEW_YEAR + 9000, 0.1)]

    billed = a_launch("swarm-0000000b", created=NEW_YEAR, outcome="failed", billed_usd=3.0)
    billed.offers = (SPOT, AT_AWS)
    rent(rent(billed, 0, 1, 0.3, None), 1, 0.9, 0.9, "failed")

    refused = a_launch("swarm-0000000c", created=NEW_YEAR + 1, outcome="unavailable")
    rent(refused, 0, 0.01, 0.03, None, confirmed=False)
    only_volume = a_launch("swarm-0000000d", created=NEW_YEAR + 2, outcome="unavailable")
    only_volume.offers, only_volume.submissions = (
        (SPOT, AT_AWS),
        [Submission(1, 1, 0.0, 1.0, ended=1.0)],
    )
    only_volume.volumes = [Volume("US-TX-3", 1, 0.0, 1.0, 0.02)]
    only_bill = a_launch("swarm-0000000e", created=NEW_YEAR + 3, outcome="failed", billed_usd=0.5)
    outside = a_launch("train-17", created=NEW_YEAR + 4, runs=(), store="", outcome="outside")
    outside.offers = (AT_AWS,)
    rent(outside, 0, 3, 3.0, None)
    nothing = a_launch("swarm-0000000f", created=NEW_YEAR + 5, outcome="cancelled")
    return [moved, billed, refused, only_volume, only_bill, outside, nothing]


def under_way(store, hours, usd, name="swarm-00000001"):
    """A launch of this month, whose machine has been up for `hours`."""
    launch = a_launch(name, created=time.time() - hours * 3600, store=str(store))
    return replace(rent(launch, 0, hours, usd, None, running=True), created=time.time())


def beat(launch, percent, seconds_ago=0):
    heartbeat = Heartbeat(
        1, launch.rentals[0].start, time.time() - seconds_ago, gpu_percent=percent
    )
    write_heartbeat(heartbeat_folder(launch.store, launch.name), "1-a.json", heartbeat)
