"""task=refit: train a model's settings again on all bars, on this machine."""

import threading
from collections.abc import Sequence

from runner.data.bars import iso
from runner.job import Job
from runner.refit import refit
from runner.run import folder_of_run
from runner.store.files import sha256
from runner.store.results import BUNDLE
from runner.tasks.chosen import bars_for, chosen_bundle, open_model
from runner.tasks.here import stopping_on_signals
from runner.tasks.output import Output


def execute(jobs: Sequence[Job], out: Output) -> None:
    stop = threading.Event()
    for job, guard in out.each(jobs):
        with guard:
            model = open_model(job, chosen_bundle(job))
            bars = bars_for(job, model, out)
            # Bars of another instrument or interval are refused here, before any training.
            model.predictor.predict(bars.to_table().slice(0, model.predictor.bars_needed))
            key = sha256(model.files["model.json"] + bars.digest().encode())[:8]
            folder = folder_of_run(job.store, model.run_id) / f"refit-{key}"
            out.note(f"Training run {model.run_id}'s settings on all {len(bars):,} bars.")
            with stopping_on_signals(stop):
                refit(model.files, bars, job, folder, stop.is_set)
            bundle, last = (folder / BUNDLE).root, iso(bars.stamps()[-1])
            fields = {"bundle": bundle, "last_trained_bar": last, "synthetic": bars.synthetic}
            out.record({"run_id": model.run_id, "judged": False} | fields)
            if not out.json:
                out.write(f"Not judged: it trained on every bar, up to {last}.\nBundle   {bundle}")
