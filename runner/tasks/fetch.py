"""task=fetch: bring home what a launch has finished, and conclude it. It starts no search."""

from collections.abc import Sequence

from runner.console.announce import announce_results
from runner.console.output import Output
from runner.console.reporter import console_caller
from runner.job import Job
from runner.workflow.fetch import fetch


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job in jobs:
        outcome = fetch(job, console_caller(out))
        if outcome.is_news:
            announce_results(outcome.results, out)
