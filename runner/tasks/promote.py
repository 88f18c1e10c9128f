"""task=promote: make a model the one that a name stands for, unless it is worse."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.errors import SpotswarmError
from runner.execution.promotion import promote
from runner.job import Job


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            if worse := promote(job, out):
                out.fail(SpotswarmError(f"Not promoted: {worse}. force=true promotes it anyway."))
