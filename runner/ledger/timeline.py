"""The machines that a run has had, for its report."""

from typing import Any

from runner.ledger.home import ledger_file


def rentals_of(run_id: str) -> list[dict[str, Any]]:
    """Oldest first. `usd` is the run's own part of a machine that a sweep shared."""
    if not ledger_file().exists():
        return []
    from runner.ledger.ledger import Ledger  # SQLAlchemy is slow to import

    timeline = []
    for launch in Ledger().of_runs([run_id]):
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
