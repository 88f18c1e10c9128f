"""Refits a model on this machine, unless the store has that refit already."""

import threading

from runner.console.output import Output
from runner.execution.model_ref import OpenedModel
from runner.job import Job
from runner.market.bars import Bars
from runner.runs import run_folder
from runner.signals import stop_on_signals
from runner.store.files import Store
from runner.store.refits import finished_refit, refit_folder
from runner.store.results import BUNDLE, decrypt_bundle


def refit_bundle(job: Job, model: OpenedModel, bars: Bars, out: Output) -> Store:
    """The folder of the finished bundle. A refit of a refit starts from the judged model again."""
    judged, stop = model.parent or model, threading.Event()
    # Bars of another instrument or interval are refused here, before any training.
    judged.predictor.bars_from(bars.to_table())
    folder = refit_folder(run_folder(job.store, model.run_id), judged.files, bars.digest())
    if not finished_refit(folder):
        from runner.predict.refit import refit  # torch takes seconds to import

        out.note(f"Training run {model.run_id}'s settings on all {len(bars):,} bars.")
        how = (job.train.engine, job.search.threads, folder, stop.is_set)
        with stop_on_signals(stop):
            refit(judged.predictor, judged.files, bars, *how)
    return folder / BUNDLE


def fetched_refit(job: Job, model: OpenedModel, bars: Bars, out: Output) -> Store:
    """`refit_bundle` on the user's own machine, where a bundle needs no key."""
    bundle = refit_bundle(job, model, bars, out)
    if not bundle.remote:
        decrypt_bundle(bundle)
    return bundle
