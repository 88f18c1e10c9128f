"""task=export: a model as one ONNX file, checked against the predictor."""

from collections.abc import Sequence
from dataclasses import asdict

from runner.console.output import Output
from runner.console.results import short_path
from runner.errors import InputError
from runner.job import Job
from runner.store.files import Store
from runner.workflow.choose import NotPromotedError
from runner.workflow.export import export
from runner.workflow.outputs import own_folders


def execute(jobs: Sequence[Job], out: Output) -> None:
    missing = 0
    for (job, guard), folder in zip(out.each(jobs), own_folders(jobs, "export"), strict=True):
        with guard:
            try:
                _export(job, folder, out)
            except NotPromotedError as error:
                missing += 1
                old = f" What {short_path(folder.root)} holds is from before." * bool(folder.list())
                out.warn(f"{error} Nothing is exported for it.{old}")
                out.record({"job": job.label, "run_id": None, "export": None, "onnx": None})
    if missing == len(jobs):
        raise InputError("No job has a promoted model. To export another, give its run=<id>.")


def _export(job: Job, folder: Store, out: Output) -> None:
    model, done = export(job, folder)
    check, needed = done.check, model.predictor.bars_needed
    fields = {"run_id": model.run_id, "export": done.folder, "onnx": done.model}
    out.record(fields | {"bars_needed": needed, "check": asdict(check)})
    out.show(
        f"ONNX Runtime gave {check.same_positions:,} of the predictor's {check.bars:,} positions, "
        f"in {1e3 * check.seconds:.2f} ms for each. It takes the last {needed} bars."
    )
    if model.predictor.stays_flat:
        out.warn("This model stays flat, so its position is always 0.")
    out.write(f"Export   {short_path(done.folder)}")
