"""task=run: check every job, place them, run them, and show what came of each."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.execution.announce import announce_results
from runner.execution.sweep import load_studies, run_studies
from runner.job import Job


def execute(jobs: Sequence[Job], out: Output) -> None:
    studies = load_studies(jobs, out)
    if out.exit_code:
        return
    if run_studies(studies, out):
        announce_results(out)
