"""When to end a submission, and what to rent next. Pure."""

from dataclasses import dataclass

from runner.cloud.agent.guard import LINGER_SECONDS, SET_UP_SECONDS
from runner.cloud.backend import Snapshot
from runner.cloud.meter import heartbeat_of
from runner.cloud.pricing import billing
from runner.cloud.pricing.billing import EXTRA_START_SECONDS, PRICE_MARGIN, START_UP_SECONDS
from runner.ledger.records import Ending, Launch, Offer, Outcome, Rental, Submission

MOST_INTERRUPTIONS = 3
STALE_SECONDS = 180  # without a heartbeat
FETCH_SECONDS = EXTRA_START_SECONDS - 180  # the rest is for ending that machine
_START_SECONDS = SET_UP_SECONDS + 600  # from renting to the first heartbeat
_NO_MACHINE_SECONDS = 300  # for SkyPilot to ask for one
_REFUSED_SECONDS = 25  # after a refusal: more than a move to the next region, less than a retry
_TIDY_SECONDS = 45  # for SkyPilot to end a finished job as a success, before we cancel it
_WORTHWHILE_SECONDS = 3 * START_UP_SECONDS
_UNWATCHED_SECONDS = 180  # of work on a volume, beyond which it is worth a machine to fetch it
_LEAST_LEFT = 0.1  # of the estimate, for a job that has outrun it


@dataclass(frozen=True, slots=True)
class Choice:
    offer: int
    seconds: float
    fetching: bool = False


def ending_of(
    launch: Launch, submission: Submission, snapshot: Snapshot, now: float, awake: float
) -> Ending | None:
    """Why the submission should end now, if it should. We have been watching since `awake`."""
    if submission.fetching and (submission.pulled or now > submission.deadline):
        return "fetched" if submission.pulled else "interrupted"
    if reported := result_of(launch):
        ended = max((beat.ended or 0 for beat in snapshot.heartbeats or ()), default=0)
        tidying = launch.offer_of(submission).managed and now < ended + _TIDY_SECONDS
        return None if tidying and snapshot.phase == "active" else reported
    match snapshot.phase:
        case "succeeded" if launch.offer_of(submission).keeping == "bucket":
            return "done"
        case "failed":
            stopped = any(rental.outcome == "stopped" for rental in launch.rentals_of(submission))
            return "stopped" if stopped or now > submission.deadline - LINGER_SECONDS else "failed"
        case "refused" | "cancelled":
            return snapshot.phase
        case "lost":
            return "interrupted"
    if now > submission.deadline + LINGER_SECONDS:
        return "stopped"
    if launch.offer_of(submission).spot and _on_demand(launch, _options(launch, awake)):
        return "interrupted"
    return _silence(launch, submission, snapshot, now, max(awake, submission.started))


def ending_when_watching(
    launch: Launch, submission: Submission, snapshot: Snapshot, now: float, awake: float
) -> Ending | None:
    """As `ending_of`, for a command that will rent no replacement: it lets SkyPilot keep trying."""
    ending = ending_of(launch, submission, snapshot, now, awake)
    still_trying = launch.offer_of(submission).managed and snapshot.phase == "active"
    return None if still_trying and ending in ("interrupted", "refused") else ending


def result_of(launch: Launch) -> Ending | None:
    """An ending that no further machine would change. A bug is not retried."""
    heard = [r.outcome for r in launch.rentals] + [s.ending for s in launch.submissions]
    return "done" if "done" in heard else "failed" if "failed" in heard else None


def interruptions(launch: Launch) -> int:
    """Spot machines that ended in the middle of their work."""
    ended = (rental for rental in launch.rentals if rental.confirmed and not rental.running)
    return sum(launch.offer_of(rental).spot for rental in ended if rental.outcome is None)


def choose(launch: Launch, since: float) -> Choice | None:
    """The best offer that the budget allows, and that has not refused us `since` then."""
    options = _options(launch, since)
    return _on_demand(launch, options) or next(iter(options), None)


def choose_to_fetch(launch: Launch, since: float) -> Choice | None:
    """The first offer that the budget allows for reading a volume."""
    left = unspent_usd(launch)
    for index in _willing(launch, since):
        if fetch_usd(launch.offers[index]) <= left:
            return Choice(index, FETCH_SECONDS, fetching=True)
    return None


def unspent_usd(launch: Launch) -> float:
    """The margin on what is spent stays held, since its bill has yet to come."""
    return launch.reserved_usd - launch.cost_usd * PRICE_MARGIN


def fetch_usd(offer: Offer) -> float:
    """The most that reading a volume can cost."""
    return (billing.rental_usd(offer, EXTRA_START_SECONDS) + offer.traffic_usd) * PRICE_MARGIN


def unfetched(launch: Launch) -> bool:
    """Whether the volume may hold work that has not come home."""
    if launch.volume is None or any(r.outcome in ("done", "failed") for r in launch.rentals):
        return False
    submissions = launch.submissions[launch.volume.submission - 1 :]
    pulled = max(submission.pulled or 0.0 for submission in submissions)
    working = (each for each in submissions if not each.fetching and each.ending != "failed")
    rentals = (r for each in working for r in launch.rentals_of(each) if _was_used(r))
    return any(rental.end > max(pulled, rental.start) + _UNWATCHED_SECONDS for rental in rentals)


def why_not(launch: Launch) -> Outcome:
    """Why nothing can be chosen: no money or time, or else no provider that answers."""
    return "unavailable" if _affordable(launch, range(len(launch.offers))) else "stopped"


def _silence(
    launch: Launch, submission: Submission, snapshot: Snapshot, now: float, since: float
) -> Ending | None:
    """Whether to give up on a machine that does not come, or no longer sends heartbeats."""
    machine = next(reversed(launch.rentals_of(submission)), None)
    managed = launch.offer_of(submission).managed
    if machine is None:
        return "interrupted" if now > since + _NO_MACHINE_SECONDS else None
    if machine.outcome == "stopped":
        return "stopped"
    if machine.running:
        if snapshot.heartbeats is None:
            return None
        heartbeat = heartbeat_of(machine.machine, snapshot)
        last = heartbeat.beat if heartbeat else machine.start
        patience = STALE_SECONDS if heartbeat else _START_SECONDS
        return "interrupted" if now > max(last, since) + patience else None
    if not machine.confirmed:
        patience = _REFUSED_SECONDS if managed else _NO_MACHINE_SECONDS
        return "refused" if now > machine.end + patience else None
    recovering = managed and now < max(machine.end, since) + _NO_MACHINE_SECONDS
    return None if recovering else "interrupted"


def _was_used(rental: Rental) -> bool:
    return rental.confirmed and rental.outcome != "rejected"


def _options(launch: Launch, since: float) -> list[Choice]:
    return _affordable(launch, _willing(launch, since))


def _on_demand(launch: Launch, options: list[Choice]) -> Choice | None:
    if interruptions(launch) < MOST_INTERRUPTIONS:
        return None
    return next((choice for choice in options if not launch.offers[choice.offer].spot), None)


def _willing(launch: Launch, since: float) -> list[int]:
    """The offers that have not failed too often. Work on a volume must stay in its zone."""
    served = {rental.submission for rental in launch.rentals if _was_used(rental)}
    last_served = max(served, default=0)
    strikes = [0] * len(launch.offers)
    for submission in launch.submissions:
        if submission.ended is None or submission.ended < since:
            continue
        if submission.ending == "refused" and submission.number >= last_served:
            strikes[submission.offer] += MOST_INTERRUPTIONS
        elif submission.ending == "interrupted":
            worked = submission.number in served and not submission.fetching
            preempted = worked and launch.offer_of(submission).spot  # no fault of the offer
            strikes[submission.offer] += not preempted
    zone = launch.volume.zone if launch.volume and unfetched(launch) else None
    in_zone = (index for index, offer in enumerate(launch.offers) if zone in (None, offer.zone))
    return [index for index in in_zone if strikes[index] < MOST_INTERRUPTIONS]


def _affordable(launch: Launch, indices: range | list[int]) -> list[Choice]:
    """A dearer offer than those used so far must be able to finish the job."""
    usd, time_left = unspent_usd(launch), launch.hours - launch.rented_hours
    progress, accepted = 0.0, launch.offers[0].usd_per_hour
    for rental in launch.rentals:
        if _was_used(rental):
            offer = launch.offer_of(rental)
            progress += max(0, rental.end - rental.start - START_UP_SECONDS) / 3600 / offer.hours
            accepted = max(accepted, offer.usd_per_hour)
    ran_out = any(submission.ending == "stopped" for submission in launch.submissions)

    choices = []
    for index in indices:
        offer = launch.offers[index]
        spendable = usd - billing.volume_hold_usd(offer, launch.volume_gb)
        seconds = min(billing.allowed_seconds(offer, spendable), time_left * 3600)
        needed = START_UP_SECONDS + offer.hours * 3600 * max(1 - progress, _LEAST_LEFT)
        if offer.usd_per_hour <= accepted:
            needed = min(needed, _WORTHWHILE_SECONDS)
        # The second of slack keeps rounding from refusing what the plan allowed.
        if seconds + 1 >= (max(needed, _WORTHWHILE_SECONDS) if ran_out else needed):
            choices.append(Choice(index, seconds))
    return choices
