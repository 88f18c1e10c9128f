"""task=rollback: return a promoted name to its model before."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.job import Job
from runner.store.promotions import title_of
from runner.workflow.promote import roll_back


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            name, change = roll_back(job)
            out.record({"name": name, "run_id": change.run_id})
            out.show(f"{name} is {title_of(change.run_id, change.is_refit)} again.")
