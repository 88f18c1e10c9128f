"""task=run: check every job, place them, run them, and show what came of each."""

from collections.abc import Sequence

from runner.console.announce import announce
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.job import Job
from runner.workflow.run import run


def execute(jobs: Sequence[Job], out: Output) -> None:
    announce(run(jobs, console_caller(out)), jobs[0].budget.month_usd, out)
