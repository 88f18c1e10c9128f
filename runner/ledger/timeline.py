"""The machines that a run has had, for its report."""

import logging
from typing import Any

from runner.errors import SpotswarmError
from runner.ledger.home import has_ledger

log = logging.getLogger(__name__)


def rentals_of(run_id: str) -> list[dict[str, Any]]:
    """Oldest first. `usd` is the run's own part of a machine that a sweep shared."""
    if not has_ledger():
        return []
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    try:
        launches = Ledger().of_runs([run_id])
    except SpotswarmError as error:
        log.warning("The report leaves out the run's rentals. %s", error)
        return []
    timeline = []
    for launch in launches:
        part = sum(share.part for share in launch.runs if share.run_id == run_id)
        for rental in filter(lambda rental: rental.confirmed, launch.rentals):
            leg = launch.legs[rental.leg - 1]
            is_last = rental is [r for r in launch.rentals if r.leg == leg.number][-1]
            unreported = "running" if rental.running else (is_last and leg.ending) or "interrupted"
            timeline.append(
                {
                    "label": launch.offer_of(leg).label,
                    "began": rental.start,
                    "ended": rental.end,
                    "outcome": rental.outcome or unreported,
                    "usd": rental.cost_usd * part,
                }
            )
    return timeline
