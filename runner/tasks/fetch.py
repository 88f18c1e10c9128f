"""task=fetch: bring home what a launch has finished. It never trains."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.errors import LedgerError
from runner.execution.delivery import deliver
from runner.execution.fetch import fetch_launch
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.runs import run_folder
from runner.search.spec import RUN_ID


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job in jobs:
        if job.run and RUN_ID.fullmatch(job.run) and not _is_in_ledger(job.run, out):
            deliver(run_folder(job.store, job.run), out, cost_usd=None)
        else:
            fetch_launch(Ledger(), job, out)


def _is_in_ledger(run_id: str, out: Output) -> bool:
    """Another computer may have launched it, and the store alone has all that we need."""
    try:
        return bool(Ledger().of_runs([run_id]))
    except LedgerError as error:
        out.warn(str(error))
        return False
