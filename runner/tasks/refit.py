"""task=refit: train a model's settings again on all bars, on this machine."""

from collections.abc import Sequence

from runner.console.output import Output
from runner.execution.model_bars import bars_for, require_own_hours
from runner.execution.model_ref import open_model
from runner.execution.naming import named_bundle
from runner.execution.refitting import fetched_refit
from runner.job import Job
from runner.store.bundle import read_bundle
from runner.store.refits import describe_refit


def execute(jobs: Sequence[Job], out: Output) -> None:
    for job, guard in out.each(jobs):
        with guard:
            model = open_model(job, named_bundle(job, out, promoted=False))
            require_own_hours(job, model)
            bundle = fetched_refit(job, model, bars_for(job, model, out), out)
            refit = describe_refit(bundle, read_bundle(bundle))
            out.record(refit | {"judged": False})
            if fault := refit["fault"]:
                out.warn(f"The refit fails its sanity check: {fault}.")
            if not out.json:
                last = refit["last_trained_bar"]
                out.write(f"Not judged: it trained on every bar, up to {last}.")
                out.write(f"Bundle   {bundle.root}")
