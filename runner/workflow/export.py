"""Exports a model: into a folder of the user's, or beside its bundle when it goes live."""

import logging
from dataclasses import dataclass
from typing import TYPE_CHECKING

from runner.errors import ExportError, InputError
from runner.job import Job
from runner.kinds import KINDS
from runner.market.bars import Bars
from runner.result import ExportCheck
from runner.store.bundle import EXPORTED, ONNX, WEIGHTS
from runner.store.files import MANIFEST, Store
from runner.store.promotions import Promotions, copy_name, rolled_back
from runner.workflow.choose import NotPromotedError, model_to_use
from runner.workflow.going_live import candidate_of
from runner.workflow.model_bars import bars_for, with_hours
from runner.workflow.rules import Facts, refusal
from runner.workflow.stored import OpenedModel

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor

_MARKS = {ONNX: b"spotswarm.format", "model.md": b"# A spotswarm model"}  # of an export of ours
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Export:
    folder: str
    model: str  # the ONNX file
    check: ExportCheck


def export(job: Job, folder: Store) -> tuple[OpenedModel, Export]:
    """Export the model that the job names. An experiment's job must have a promoted one."""
    try:
        model = model_to_use(job, or_latest=False)
    except NotPromotedError:
        if job.origin.has_experiment:
            raise
        model = model_to_use(job)
        _require_promotable(job, model)
    if name := rolled_back(Store.at(job.store)).get(model.run_id):
        log.warning(f"Run {model.run_id} has been rolled back from {name}.")
    if (fault := model.predictor.history.fault) and job.refit and job.run and not job.force:
        raise InputError(
            f"{model.title.capitalize()} is not exported: {fault}. Leave out refit=true to export "
            "the judged model, or add force=true."
        )
    try:
        bars = bars_for(job, model, "predict")
    except InputError as error:  # its own files may be gone, as on another machine
        if any(key.startswith("dataset") for key in job.origin.given):
            raise
        log.warning(f"The export is checked on generated bars alone. {error}")
        bars = None
    return model, write_export(with_hours(job, model, bars).predictor, folder, bars)


def _require_promotable(job: Job, model: OpenedModel) -> None:
    """A latest run stands in for a promoted model only if it could be a name's first."""
    from runner.judge.contest import against_flat  # it is slow to import

    store, test = Store.at(job.store), (model.parent or model).read("provenance.json")["test"]
    lost = against_flat(test).worse if test else None
    facts = Facts(candidate_of(model.files, store), None, rolled_back(store), lost_contest=lost)
    if (refused := model.predictor.history.fault or refusal(facts)) and not job.force:
        raise InputError(
            f"{model.title.capitalize()} is not exported in place of a promoted model: {refused}. "
            f"To export it anyway, give run={model.run_id}."
        )


def write_export(model: "Predictor", folder: Store, bars: Bars | None) -> Export:
    """Wherever a kill comes, `model.onnx` is whole, and the files beside it are of that model."""
    there = sorted({*EXPORTED, WEIGHTS} & {*folder.list()})
    if there and not any(mark in (folder.read(name) or b"") for name, mark in _MARKS.items()):
        raise InputError(
            f"Exporting to {folder.root} would overwrite {there[0]}, which is no earlier export's. "
            "Name another folder."
        )
    if there and folder.read_as_stored(MANIFEST):
        raise InputError(f"{folder.root} holds a bundle. Export to another folder.")
    exported = KINDS[model.kind].export(model, bars)
    others = sorted(exported.files.keys() - {ONNX})
    for name in reversed(others):  # model.md goes last, since it may be the only mark
        folder.delete(name)
    for name in (ONNX, *others):
        folder.write(name, exported.files[name])
    return Export(folder.root, (folder / ONNX).root, exported.check)


def export_for_live(model: OpenedModel, promotions: Promotions, bars: Bars | None) -> str | None:
    """Put a model's export where `current/` can show it. Returns why it has none, if so.

    That is an empty text for a kind of model that never has one.
    """
    if not KINDS[model.predictor.kind].has_export:
        return ""
    if not promotions.has_export(copy_name(model.files)):
        try:
            exported = KINDS[model.predictor.kind].export(model.predictor, bars)
        except ExportError as error:
            return str(error)
        promotions.add_export(model.files, exported.files)
    return None
