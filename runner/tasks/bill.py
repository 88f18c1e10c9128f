"""task=bill: put what a launch really cost in place of the ledger's estimate."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.errors import InputError
from runner.job import Job
from runner.ledger.ledger import Ledger
from runner.ledger.lookup import launch_named


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs[0].require_only("run", "budget.billed_usd", "approve")
    ledger = Ledger()
    for job in jobs:
        usd = job.budget.billed_usd
        if job.run is None or usd is None:
            raise InputError(
                "Name the launch and its bill: task=bill run=NAME budget.billed_usd=1.23"
            )
        launch = launch_named(ledger, job.run, ())
        ledger.correct(launch.name, usd, abandoned=job.approve)
        out.record({"launch": launch.name, "cost_usd": usd})
        out.show(f"{launch.name} now counts as ${usd:.4f}, in place of ${launch.cost_usd:.4f}.")
