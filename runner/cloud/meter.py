"""From what can be seen to what each machine has cost: never too little, and not much more.

SkyPilot learns of a machine's end late, by a whole night if this computer slept. But a machine
ends itself by known rules, so its last heartbeat says how long it can have lived.
"""

import math

from runner.cloud.allowance import TAIL_SECONDS, other_nodes_seconds, rental_usd, volume_usd
from runner.cloud.guard import SILENCE_SECONDS
from runner.cloud.sight import Attempt, Heartbeat, Sight
from runner.ledger.records import Launch, Leg, Rental

_LEAVING_SECONDS = 45  # from a machine's last word to its end
_LONGEST_REFUSAL_SECONDS = 45  # a request that took longer is taken to have had a machine
_CLOCK_SLACK_SECONDS = 10


def book(launch: Launch, sight: Sight, now: float) -> None:
    """Bring the launch's rentals and its volume's rent up to date."""
    rentals = {rental.machine: rental for rental in launch.rentals}
    for attempt in sight.attempts:
        earlier = rentals.get(attempt.machine)
        rentals[attempt.machine] = _rental(launch, attempt, earlier, sight, now)
    launch.rentals = list(rentals.values())
    if volume := launch.volume:
        volume.cost_usd = volume_usd(launch.volume_gb, now - volume.created)


def heartbeat_of(machine: str, sight: Sight) -> Heartbeat | None:
    """A machine does not know SkyPilot's name for it, so they are matched by time."""
    for heartbeat in sight.heartbeats or ():
        owner = None
        for attempt in sight.attempts:
            started = attempt.start <= heartbeat.began + _CLOCK_SLACK_SECONDS
            if attempt.leg == heartbeat.leg and started:
                owner = attempt.machine
        if owner == machine:
            return heartbeat
    return None


def _rental(
    launch: Launch, attempt: Attempt, earlier: Rental | None, sight: Sight, now: float
) -> Rental:
    leg, heartbeat = launch.legs[attempt.leg - 1], heartbeat_of(attempt.machine, sight)
    is_open = attempt.end is None and leg.ended is None and (earlier is None or earlier.running)
    seen = now if is_open and sight.alive else earlier.seen if earlier else None
    existed = bool(seen or heartbeat or attempt.up or (earlier and earlier.confirmed))

    noticed = now if attempt.end is None else attempt.end + 1  # SkyPilot drops the fraction
    if earlier is not None and not earlier.running:
        noticed = min(noticed, earlier.end)
    latest = _latest_end(launch, leg, attempt, heartbeat)
    latest += other_nodes_seconds(launch.offer_of(leg))
    if seen and seen > latest:
        latest = math.inf  # it has outlived its own rules
    end = max(attempt.start, min(noticed, latest))
    running = is_open and now <= latest and not (existed and sight.alive is False)

    confirmed = existed or (not running and end - attempt.start > _LONGEST_REFUSAL_SECONDS)
    outcome = heartbeat.outcome if heartbeat else earlier.outcome if earlier else None
    cost = rental_usd(launch.offer_of(leg), end - attempt.start, rounded=confirmed)
    return Rental(
        attempt.machine, leg.number, attempt.start, end, running, seen, confirmed, outcome, cost
    )


def _latest_end(launch: Launch, leg: Leg, attempt: Attempt, heartbeat: Heartbeat | None) -> float:
    latest = max(leg.deadline, attempt.start) + TAIL_SECONDS
    if heartbeat is None:
        return latest
    if heartbeat.ended is not None and not launch.keep_alive:
        latest = min(latest, heartbeat.ended + TAIL_SECONDS)
    if _hears_last_word(launch, leg):
        silence = 0 if heartbeat.leaving else SILENCE_SECONDS
        latest = min(latest, heartbeat.beat + silence + _LEAVING_SECONDS)
    return latest


def _hears_last_word(launch: Launch, leg: Leg) -> bool:
    """A heartbeat that was copied from the machine itself may have had later ones."""
    keeping = launch.offer_of(leg).keeping
    if keeping != "volume":
        return keeping == "bucket"
    replaced = min((v.leg for v in launch.volumes if v.leg > leg.number), default=math.inf)
    return any(leg.number < later.number < replaced and later.pulled for later in launch.legs)
