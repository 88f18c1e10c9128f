"""Works out what each machine has cost: never too little, and not much more.

SkyPilot learns of a machine's end late, by a whole night if this computer slept. But a machine ends
itself by known rules, so its last heartbeat says how long it can have lived.
"""

import math
from dataclasses import replace
from itertools import takewhile

from runner.cloud.agent.guard import SILENCE_SECONDS
from runner.cloud.backend import Heartbeat, MachineStatus, Snapshot
from runner.cloud.pricing.billing import TAIL_SECONDS, keeping_usd, other_nodes_seconds, rental_usd
from runner.ledger.records import Launch, Rental, Submission

_LEAVING_SECONDS = 45  # from a machine's last word to its end
_LONGEST_REFUSAL_SECONDS = 45  # a request that took longer is taken to have had a machine
_CLOCK_SLACK_SECONDS = 10


def update_costs(launch: Launch, snapshot: Snapshot, now: float) -> None:
    """Bring the launch's rentals and the rent of its volume or stopped machine up to date."""
    rentals = {rental.machine: rental for rental in launch.rentals}
    for status in snapshot.machines:
        earlier = rentals.get(status.machine)
        rentals[status.machine] = _rental(launch, status, earlier, snapshot, now)
    launch.rentals = list(rentals.values())
    if volume := launch.volume:
        first, since = launch.submissions[volume.submission - 1], volume.created
        if launch.stopped:  # until it stopped, its disk is part of its rental
            since = max(rental.end for rental in launch.rentals_of(first))
        volume.cost_usd = keeping_usd(launch.offer_of(first), launch.volume_gb, now - since)


def heartbeat_of(machine: str, snapshot: Snapshot) -> Heartbeat | None:
    """A machine's heartbeat. It does not know SkyPilot's name for it, so they match by time."""
    for heartbeat in snapshot.heartbeats or ():
        owner = None
        for status in snapshot.machines:
            started = status.start <= heartbeat.began + _CLOCK_SLACK_SECONDS
            if status.submission == heartbeat.submission and started:
                owner = status.machine
        if owner == machine:
            return heartbeat
    return None


def _rental(
    launch: Launch, status: MachineStatus, earlier: Rental | None, snapshot: Snapshot, now: float
) -> Rental:
    submission = launch.submissions[status.submission - 1]
    heartbeat = heartbeat_of(status.machine, snapshot)
    # One that the provider lists as running again had not ended after all.
    had_ended = earlier is not None and not earlier.running and not snapshot.alive
    is_open = status.end is None and submission.ended is None and not had_ended
    seen = now if is_open and snapshot.alive else earlier.seen if earlier else None
    existed = bool(seen or heartbeat or status.up or (earlier and earlier.confirmed))

    noticed = now if status.end is None else status.end + 1  # SkyPilot drops the fraction
    if earlier is not None and not earlier.running and not is_open:
        noticed = min(noticed, earlier.end)
    latest = _latest_end(launch, submission, status, heartbeat)
    latest += other_nodes_seconds(launch.offer_of(submission))
    if seen and seen > latest:
        latest = math.inf  # it has outlived its own rules
    end = max(status.start, min(noticed, latest))
    running = is_open and now <= latest and not (existed and snapshot.alive is False)

    confirmed = existed or (not running and end - status.start > _LONGEST_REFUSAL_SECONDS)
    outcome = heartbeat.outcome if heartbeat else earlier.outcome if earlier else None
    offer = launch.offer_of(submission)
    if status.usd_per_hour is not None:
        offer = replace(offer, usd_per_hour=status.usd_per_hour)
    cost = rental_usd(offer, end - status.start, rounded=confirmed)
    if confirmed and not launch.restarts(submission):
        cost += offer.traffic_usd
    elif launch.restarts(submission) and submission.ending == "refused" and not existed:
        cost = 0.0  # we watched it stay stopped
    if status.billed_usd is not None:
        cost = status.billed_usd
    if status.rejected or (submission.ending == "bad host" and heartbeat is None):
        outcome = "rejected"
    span = (status.start, end, running, seen)
    return Rental(status.machine, submission.number, *span, confirmed, outcome, cost)


def _latest_end(
    launch: Launch, submission: Submission, status: MachineStatus, heartbeat: Heartbeat | None
) -> float:
    latest = max(submission.deadline, status.start) + TAIL_SECONDS
    if heartbeat is None:
        return latest
    if heartbeat.ended is not None and not launch.keep_alive:
        latest = min(latest, heartbeat.ended + TAIL_SECONDS)
    if _has_last_heartbeat(launch, submission):
        silence = 0 if heartbeat.leaving else SILENCE_SECONDS
        latest = min(latest, heartbeat.beat + silence + _LEAVING_SECONDS)
    return latest


def _has_last_heartbeat(launch: Launch, submission: Submission) -> bool:
    """Whether we have the machine's very last heartbeat. One copied over ssh may not be that."""
    keeping = launch.offer_of(submission).keeping
    if keeping not in ("volume", "disk"):
        return keeping == "bucket"
    number = submission.number
    until = min((v.submission for v in launch.volumes if v.submission > number), default=math.inf)
    readers = launch.submissions[number:]
    if keeping == "disk":  # only the restarts that follow it read this machine
        readers = list(takewhile(launch.restarts, readers))
    return any(later.number < until and later.pulled for later in readers)
