"""What commands look up in the ledger: the launch that they mean, and a run's cost and machines."""

import logging
import time
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from runner.errors import InputError, SpotswarmError
from runner.ledger.home import has_ledger
from runner.ledger.records import Launch

if TYPE_CHECKING:
    from runner.ledger.ledger import Ledger

log = logging.getLogger(__name__)


def existing_ledger() -> "Ledger | None":
    """The ledger, if there is one. A command that finds none need not import SQLAlchemy."""
    if not has_ledger():
        return None
    from runner.ledger.ledger import Ledger

    return Ledger()


def launch_named(ledger: "Ledger", run: str | None, candidates: Sequence[Launch]) -> Launch:
    """The launch that `run` names, by its name or by a run's id; else the only candidate."""
    if run is not None:
        found = ledger.launch(run) or next(reversed(ledger.of_runs([run])), None)
        if found is None:
            raise InputError(f"The ledger has no run or launch {run}. See task=status.")
        return found
    if len(candidates) != 1:
        names = ", ".join(launch.name for launch in candidates)
        raise InputError(
            f"Say which, with run= one of: {names}." if names else "There is no such launch."
        )
    return candidates[0]


def latest_launch(ledger: "Ledger", run: str | None) -> Launch:
    """The one that `run` names; else the one that is open, or the month's last."""
    ours = [launch for launch in ledger.current(time.time()) if launch.runs]
    return launch_named(ledger, run, ledger.open_launches() or ours[-1:])


def costs_of(ledger: "Ledger", run_ids: Collection[str], store: str) -> dict[str, float]:
    """What each run has cost, over all its launches."""
    costs = dict.fromkeys(run_ids, 0.0)
    for launch in ledger.of_runs(run_ids, store):
        for share in launch.runs:
            if share.run_id in costs:
                costs[share.run_id] += share.part * launch.cost_usd
    return costs


def rentals_of(run_id: str) -> list[dict[str, Any]]:
    """A run's machines, oldest first. `usd` is its own part of one that a sweep shared."""
    try:
        launches = ledger.of_runs([run_id]) if (ledger := existing_ledger()) else []
    except SpotswarmError as error:
        log.warning("The report leaves out the run's rentals. %s", error)
        return []
    timeline = []
    for launch in launches:
        part = sum(share.part for share in launch.runs if share.run_id == run_id)
        for rental in filter(lambda rental: rental.confirmed, launch.rentals):
            submission = launch.submissions[rental.submission - 1]
            is_last = rental is launch.rentals_of(submission)[-1]
            ending = (is_last and submission.ending) or "interrupted"
            outcome = rental.outcome or ("running" if rental.running else ending)
            span = {"began": rental.start, "ended": rental.end, "usd": rental.cost_usd * part}
            timeline.append({**span, "label": launch.offer_of(rental).label, "outcome": outcome})
    return timeline
