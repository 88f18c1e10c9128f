"""When to end a submission, and what to rent next. Pure."""

import math
from dataclasses import dataclass

from runner.cloud.agent.guard import IDLE_SECONDS, LINGER_SECONDS, SET_UP_SECONDS
from runner.cloud.backend import Snapshot
from runner.cloud.meter import heartbeat_of
from runner.cloud.pricing import billing
from runner.cloud.pricing.billing import EXTRA_START_SECONDS, PRICE_MARGIN, START_UP_SECONDS
from runner.cloud.providers.market import MOST_BAD_HOSTS
from runner.ledger.records import Ending, Launch, Offer, Outcome, Rental, Submission

MOST_INTERRUPTIONS = 3
STALE_SECONDS = 180  # without a heartbeat
FETCH_SECONDS = EXTRA_START_SECONDS - 180  # the rest is for ending that machine
_START_SECONDS = SET_UP_SECONDS + 600  # from renting to the first heartbeat
_NO_MACHINE_SECONDS = 300  # for SkyPilot to ask for one
_REFUSED_SECONDS = 25  # after a refusal: more than a move to the next region, less than a retry
_RESTART_SECONDS = 150  # for a stopped machine to start. Vast would wait for its card for ever
_TIDY_SECONDS = 45  # for SkyPilot to end a finished job as a success, before we cancel it
_WORTHWHILE_SECONDS = 3 * START_UP_SECONDS
_BAD_HOSTS_TO_MOVE_ON = 3  # of one offer, after which the other offers come first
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
    if launch.restarts(submission):
        late = now > max(submission.started, awake) + _RESTART_SECONDS
        return "refused" if late and not snapshot.alive else None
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
        case "refused" | "bad host" | "cancelled":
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
    between_hosts = snapshot.phase == "bad host" and snapshot.remains and not snapshot.alive
    trying = launch.offer_of(submission).managed and (snapshot.phase == "active" or between_hosts)
    return None if trying and ending in ("interrupted", "refused", "bad host") else ending


def result_of(launch: Launch) -> Ending | None:
    """An ending that no further machine would change. A bug is not retried."""
    heard = [r.outcome for r in launch.rentals] + [s.ending for s in launch.submissions]
    return "done" if "done" in heard else "failed" if "failed" in heard else None


def is_over(launch: Launch) -> bool:
    """Whether a machine's last word has come home, and its results with that."""
    return any(rental.outcome in ("done", "failed") for rental in launch.rentals)


def interruptions(launch: Launch) -> int:
    """Spot machines that ended in the middle of their work."""
    ended = (rental for rental in launch.rentals if rental.confirmed and not rental.running)
    unfinished = (launch.submissions[r.submission - 1] for r in ended if r.outcome is None)
    return sum(launch.offer_of(each).spot and not each.fetching for each in unfinished)


def choose(launch: Launch, since: float) -> Choice | None:
    """The best offer that the budget allows, and that has not refused us `since` then."""
    lately = (each for each in launch.submissions if (each.ended or 0) >= since)
    failed = [each.offer for each in lately if each.ending == "bad host"]
    if len(failed) >= MOST_BAD_HOSTS or (launch.stopped and unfetched(launch)):
        return None
    options = _options(launch, since)
    options.sort(key=lambda choice: failed.count(choice.offer) // _BAD_HOSTS_TO_MOVE_ON)
    return _on_demand(launch, options) or next(iter(options), None)


def choose_to_fetch(launch: Launch, since: float) -> Choice | None:
    """The first offer that the budget allows for reading a volume or a stopped machine."""
    if stopped := launch.stopped:
        tries = launch.submissions[stopped.number :]
        indices = [] if any((each.ended or 0) >= since for each in tries) else [stopped.offer]
    else:
        indices = _willing(launch, since)
    for index in indices:
        if fetch_usd(launch.offers[index]) <= spare_usd(launch):
            return Choice(index, FETCH_SECONDS, fetching=True)
    return None


def can_afford_fetch(launch: Launch) -> bool:
    """Whether only a refusal, and not the budget, keeps the results from coming home."""
    return choose_to_fetch(launch, since=math.inf) is not None


def spare_usd(launch: Launch) -> float:
    """What is left for a fetch. The rest of the rent stays reserved, in case the fetch fails."""
    assert launch.volume is not None
    offer = launch.offer_of(launch.submissions[launch.volume.submission - 1])
    rent = billing.hold_usd(offer, launch.volume_gb) - launch.volume.cost_usd * PRICE_MARGIN
    return unspent_usd(launch) - max(0.0, rent)


def unspent_usd(launch: Launch) -> float:
    """What is left of the reservation, with a margin on costs whose bill has yet to come."""
    return launch.reserved_usd - launch.cost_usd * PRICE_MARGIN


def fetch_usd(offer: Offer) -> float:
    """The most that reading a volume or a stopped machine can cost."""
    traffic = 0.0 if offer.keeping == "disk" else offer.traffic_usd  # a restart downloads nothing
    return (billing.rental_usd(offer, EXTRA_START_SECONDS) + traffic) * PRICE_MARGIN


def unfetched(launch: Launch) -> bool:
    """Whether the volume or the stopped machine may hold work that has not come home."""
    if launch.volume is None:
        return False
    return _has_unseen_work(launch, launch.submissions[launch.volume.submission - 1 :])


def keeps_disk(launch: Launch, submission: Submission, snapshot: Snapshot) -> bool:
    """Whether the submission's machine is to be stopped with its disk, rather than ended."""
    if launch.offer_of(submission).keeping != "disk" or not (snapshot.alive or snapshot.stopped):
        return False
    return unfetched(launch) if submission.fetching else _has_unseen_work(launch, [submission])


def _has_unseen_work(launch: Launch, submissions: list[Submission]) -> bool:
    """Whether a machine may have finished its job after we last copied its files.

    A finished machine lingers, so one that ended within that time of a copy had not finished.
    """
    if is_over(launch):
        return False
    on_disk = launch.offer_of(submissions[0]).keeping == "disk"
    linger = IDLE_SECONDS if on_disk else LINGER_SECONDS
    pulled = max(submission.pulled or 0.0 for submission in submissions)
    working = (each for each in submissions if not each.fetching and each.ending != "failed")
    rentals = (r for each in working for r in launch.rentals_of(each) if _was_used(r))
    return any(rental.end > max(pulled, rental.start) + linger for rental in rentals)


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
        elif submission.ending == "bad host":
            strikes[submission.offer] += submission.fetching  # `choose` counts the others
        elif submission.ending == "interrupted":
            worked = submission.number in served and not submission.fetching
            preempted = worked and launch.offer_of(submission).spot  # no fault of the offer
            strikes[submission.offer] += not preempted
    zone = launch.volume.zone if launch.volume and unfetched(launch) else None
    in_zone = (index for index, offer in enumerate(launch.offers) if zone in (None, offer.zone))
    return [index for index in in_zone if strikes[index] < MOST_INTERRUPTIONS]


def _affordable(launch: Launch, indices: range | list[int]) -> list[Choice]:
    """The offers that the money and time allow. A dearer one must be able to finish the job."""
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
        spendable = usd - billing.hold_usd(offer, launch.volume_gb)
        seconds = min(billing.allowed_seconds(offer, spendable), time_left * 3600)
        needed = START_UP_SECONDS + offer.hours * 3600 * max(1 - progress, _LEAST_LEFT)
        if offer.usd_per_hour <= accepted:
            needed = min(needed, _WORTHWHILE_SECONDS)
        # The second of slack keeps rounding from refusing what the plan allowed.
        if seconds + 1 >= (max(needed, _WORTHWHILE_SECONDS) if ran_out else needed):
            choices.append(Choice(index, seconds))
    return choices
