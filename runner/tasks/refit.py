"""task=refit: train a model's settings again on all bars, on this machine."""

import threading
from collections.abc import Sequence

from runner.console.output import Output
from runner.data.bars import iso
from runner.execution.model_ref import bars_for, named_bundle, open_model
from runner.job import Job
from runner.predict.refit import refit
from runner.runs import run_folder
from runner.signals import stop_on_signals
from runner.store.files import sha256
from runner.store.results import BUNDLE


def execute(jobs: Sequence[Job], out: Output) -> None:
    stop = threading.Event()
    for job, guard in out.each(jobs):
        with guard:
            model = open_model(job, named_bundle(job))
            bars = bars_for(job, model, out)
            # Bars of another instrument or interval are refused here, before any training.
            model.predictor.predict(bars.to_table().slice(0, model.predictor.bars_needed))
            key = sha256(model.files["model.json"] + bars.digest().encode())[:8]
            folder = run_folder(job.store, model.run_id) / f"refit-{key}"
            out.note(f"Training run {model.run_id}'s settings on all {len(bars):,} bars.")
            with stop_on_signals(stop):
                refit(model.files, bars, job.train.engine, job.search.threads, folder, stop.is_set)
            bundle, last = (folder / BUNDLE).root, iso(bars.stamps()[-1])
            fields = {"bundle": bundle, "last_trained_bar": last, "synthetic": bars.synthetic}
            out.record({"run_id": model.run_id, "judged": False} | fields)
            if not out.json:
                out.write(f"Not judged: it trained on every bar, up to {last}.\nBundle   {bundle}")
