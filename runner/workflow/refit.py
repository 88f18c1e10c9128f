"""Refits a model on this machine, unless the store has that refit already."""

import logging
import threading
from dataclasses import replace
from typing import Any

from runner.errors import InputError
from runner.job import Job
from runner.kinds import kind_in
from runner.market.bars import Bars
from runner.runs import run_folder
from runner.signals import stop_on_signals
from runner.store.bundle import check_out, read_bundle
from runner.store.files import Store
from runner.store.refits import describe_refit, finished_refit, refit_folder
from runner.store.results import BUNDLE
from runner.workflow.choose import model_to_change
from runner.workflow.model_bars import bars_for, require_own_hours
from runner.workflow.stored import OpenedModel

log = logging.getLogger(__name__)


def refit(job: Job) -> dict[str, Any]:
    """Refit the model that the job names, and return what `describe_refit` says of the result."""
    if "promote" in job.origin.typed and job.promote:
        raise InputError("task=refit does not promote. Follow it with task=promote refit=true.")
    model = model_to_change(replace(job, refit=False), by_name=True)
    require_own_hours(job, model)
    bundle = refit_at_home(job, model, bars_for(job, model))
    return describe_refit(bundle, read_bundle(bundle))


def refit_bundle(job: Job, model: OpenedModel, bars: Bars) -> Store:
    """The folder of the finished bundle. A refit of a refit starts from the judged model again."""
    judged, stop = model.parent or model, threading.Event()
    # Bars of another instrument or interval are refused here, before any training.
    judged.predictor.bars_from(bars.to_table())
    folder = refit_folder(run_folder(job.store, model.run_id), judged.files, bars.digest())
    if not finished_refit(folder):
        log.info(f"Training run {model.run_id}'s settings on all {len(bars):,} bars.")
        with stop_on_signals(stop):
            kind_in(judged.files).refit(
                job, judged.predictor, judged.files, bars, folder, stop.is_set
            )
    return folder / BUNDLE


def refit_at_home(job: Job, model: OpenedModel, bars: Bars) -> Store:
    """`refit_bundle` on the user's own machine, where a bundle needs no key."""
    bundle = refit_bundle(job, model, bars)
    if not bundle.remote:
        check_out(bundle)
    return bundle
