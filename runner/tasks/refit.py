"""task=refit: train a model's settings again on all bars, on this machine."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.console.results import refit_text
from runner.job import Job
from runner.workflow.refit import refit


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            done = refit(job)
            out.record(done | {"judged": False})
            if fault := done["fault"]:
                out.warn(f"The refit fails its sanity check: {fault}.")
            out.show(f"Not judged: it {refit_text(done)}.")
            out.write(f"Bundle   {done['bundle']}")
