"""task=promote: make a model the one that a name stands for, if the rules allow that."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.console.results import show_contest
from runner.errors import SpotswarmError
from runner.job import Job
from runner.workflow.choose import require_own_names
from runner.workflow.promote import promote


def execute(jobs: Sequence[Job], out: Output) -> None:
    require_own_names(jobs)
    for job, guard in out.each(jobs):
        with guard:
            decision = promote(job)
            fields = {
                "name": decision.name,
                "run_id": decision.run_id,
                "promoted": decision.changed,
            }
            if contest := decision.contest:
                show_contest(contest, out)
            details = {"contest": contest and contest.fields(), "forced": job.force}
            known = details if decision.changed or decision.refusal else {}
            out.record(fields | known | {"promotion_text": decision.text, "onnx": decision.onnx})
            if decision.refusal:
                out.fail(SpotswarmError(f"{decision.text} force=true promotes it anyway."))
            else:
                out.show(decision.text)
