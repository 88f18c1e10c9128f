"""task=export: a model as one ONNX file, checked against the predictor."""

from collections.abc import Sequence
from dataclasses import asdict

from runner.console.output import Output
from runner.console.results import short_path
from runner.errors import InputError
from runner.job import Job
from runner.kinds import kind_in
from runner.market.bars import Bars
from runner.store.files import Store
from runner.workflow.choose import model_to_use, own_folders
from runner.workflow.model_bars import bars_for, with_hours
from runner.workflow.stored import OpenedModel


def execute(jobs: Sequence[Job], out: Output) -> None:
    for (job, guard), folder in zip(out.each(jobs), own_folders(jobs, "export"), strict=True):
        with guard:
            _export(job, folder, out)


def _export(job: Job, folder: Store, out: Output) -> None:
    model = model_to_use(job)
    bars = _bars(job, model, out)
    done = kind_in(model.files).export(with_hours(job, model, bars).predictor, folder, bars)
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


def _bars(job: Job, model: OpenedModel, out: Output) -> Bars | None:
    """The model's own files may be gone, as when a bundle is copied to another machine."""
    try:
        return bars_for(job, model, "predict")
    except InputError as error:
        if any(key.startswith("dataset") for key in job.origin.given):
            raise
        out.warn(f"The export is checked on generated bars alone. {error}")
        return None
