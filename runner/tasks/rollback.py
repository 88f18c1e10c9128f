"""task=rollback: return a promoted name to its model before."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.job import Job
from runner.workflow.choose import DESCRIBING
from runner.workflow.rollback import roll_back


def execute(jobs: Sequence[Job], out: Output) -> None:
    jobs[0].require_only("name", "run", "experiment", *DESCRIBING, "approve")
    done = roll_back(jobs)
    out.record({"name": done.name, "run_id": done.run_id, "onnx": done.onnx})
    out.show(done.text)
