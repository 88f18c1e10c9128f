"""The model that a command names, with `bundle=`, `run=` or `name=`."""

import json
from dataclasses import asdict, dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from runner.console.output import Output
from runner.data.bars import Bars
from runner.data.frames import FRAME
from runner.data.load import load_bars
from runner.data.spec import DatasetSpec
from runner.data.symbols import root_in_name
from runner.errors import InputError
from runner.job import Job
from runner.result import ModelFacts
from runner.runs import run_id
from runner.search.spec import RUN_ID
from runner.store.bundle import read_bundle
from runner.store.files import Store
from runner.store.promotions import Promotions, find_bundle
from runner.store.results import BUNDLE

if TYPE_CHECKING:
    from runner.predict.predictor import Predictor

_OF_THE_INSTRUMENT = (
    *("name", "tick_size", "point_value", "fee_usd", "slippage_ticks"),
    *("exchange_zone", "hours", "resample", "spikes"),
)
_OF_THE_CLOCK = ("timezone", "stamps", "clock_change")
_OF_THE_LAYOUT = ("columns", "date_order", "decimal", "price_scale", "rolls")  # of one kind of file


@dataclass(frozen=True)
class OpenedModel:
    predictor: "Predictor"
    files: dict[str, bytes]

    @property
    def facts(self) -> ModelFacts:
        return self.predictor.facts

    @property
    def run_id(self) -> str:
        return str(self.read("provenance.json")["run_id"])

    def read(self, name: str) -> dict[str, Any]:
        return dict(json.loads(self.files[name]))


def named_bundle(job: Job, by_name: bool = True) -> Store:
    """The folder of the one model that the job names."""
    store = Store.at(job.store)
    given = [job.bundle, job.run, job.name if by_name else None]
    if sum(value is not None for value in given) != 1:
        ways = "bundle=<folder>, run=<id>" + (" and name=<promoted name>" if by_name else "")
        raise InputError(f"task={job.task.name} needs a model. Give exactly one of {ways}.")
    if job.bundle is not None:
        return find_bundle(job.bundle, store)
    if job.run is not None:
        if not RUN_ID.fullmatch(job.run):
            raise InputError(f"run={job.run} is no run's id. See task=models for the ids.")
        return store / job.run / BUNDLE
    promotions = Promotions(store, job.name or "")
    return promotions.bundle(promotions.require_current())


def open_model(job: Job, bundle: Store) -> OpenedModel:
    """Verify a bundle and load it."""
    files = read_bundle(bundle)  # first, so that a wrong path need not wait for torch
    from runner.predict.predictor import from_files
    from runner.train.registry import check_model

    if not job.model.command:
        check_model(job.model)  # a model of the user's own is known only through its config
    model = OpenedModel(from_files(files, bundle, Store.at(job.store)), files)
    if "answers" not in model.facts and not job.force:
        _require_same_code(job, model)
    return model


def _require_same_code(job: Job, model: OpenedModel) -> None:
    """A bundle of the first release keeps no answers, but its run's id depends on the code."""
    config, provenance = model.read("config.json"), model.read("provenance.json")
    if job.model.code is None or job.model.name != model.facts["model"] or "refit" in provenance:
        return
    del config["best_params"]
    config["model"]["code"] = job.model.code
    if run_id(Job.from_dict(config), provenance["bars_sha256"]) != model.run_id:
        raise InputError(
            f"{job.model.name}.py has changed since it trained run {model.run_id}.\nUse the "
            "version that trained it, or train again. If it computes the same, add force=true."
        )


def bars_for(
    job: Job,
    model: OpenedModel,
    out: Output,
    to_predict: bool = False,
    rival: OpenedModel | None = None,
) -> Bars:
    """The model's own dataset, with what the command says about it laid on top.

    Bars `to_predict` on go beyond the `dataset.end` of its training, and need no target. With a
    `rival`, they have that model's columns too.
    """
    plain, own = asdict(DatasetSpec()), model.read("config.json")["dataset"]
    given = {override.partition("=")[0] for override in job.origin.overrides}
    typed = {
        key: value
        for key, value in asdict(job.dataset).items()
        if value != plain[key] or f"dataset.{key}" in given
    }
    if typed.get("name") == "sample":  # the default, when the command names none
        del typed["name"]
    if typed.get("path") and not typed.keys() & {"name", "symbol"}:
        _require_same_instrument(typed["path"], model.facts["instrument"])
    if typed.keys() & {"name", "path", "dir"}:
        own = _for_other_files(own, typed)
        kept = (*_OF_THE_CLOCK, *_OF_THE_LAYOUT)
        if taken := [k for k in kept if own.get(k) and own[k] != plain[k] and k not in typed]:
            settings = " ".join(f"dataset.{key}={own[key]}" for key in taken)
            out.note(f"Reading them as the model's own bars were read: {settings}")
    if to_predict:
        own["end"] = None
    typed |= _own_columns(model, rival, with_target=not to_predict)
    if typed.get("start") or typed.get("last_days"):  # either takes the other's place
        own |= {"start": None, "last_days": None}
    dataset = Job.from_dict(job.to_dict() | {"dataset": own | typed}).dataset
    if dataset.path and dataset.path.endswith(FRAME):
        raise InputError("The model was trained on a frame, which is not kept. Give dataset.path.")
    if dataset.name != "sample" and "path" not in typed:
        out.note(f"Reading {dataset.path or f'the {dataset.name} files in {dataset.dir}'}")
    bars = load_bars(dataset)
    for warning in bars.warnings:
        out.warn(warning)
    return bars


def _own_columns(
    model: OpenedModel, rival: OpenedModel | None, with_target: bool
) -> dict[str, Any]:
    """The models decide these, whatever the command says."""
    predictors = [each.predictor for each in (model, rival) if each]
    features = dict.fromkeys(name for each in predictors for name in each.own_features)
    target = model.predictor.target
    return {"features": list(features), "target": target.name if target and with_target else None}


def _for_other_files(own: dict[str, Any], typed: dict[str, Any]) -> dict[str, Any]:
    """What carries over from the model's dataset. Its period never does."""
    if own["name"] == "sample":
        return {}
    keys = [*_OF_THE_CLOCK]
    if typed.get("name", own["name"]) == own["name"]:
        keys += _OF_THE_INSTRUMENT
    kinds = {PurePath(each.get("path") or "").suffix.lower() for each in (own, typed)}
    if len(kinds - {""}) < 2:
        keys += _OF_THE_LAYOUT
    return {key: own[key] for key in keys}


def _require_same_instrument(path: str, instrument: str | None) -> None:
    """The model's own dataset would otherwise give its name to any file."""
    if instrument and (named := root_in_name(path)) not in (None, instrument):
        raise InputError(
            f"The model was trained on {instrument}, and the name of {path} says {named}. "
            f"If these are bars of {instrument} after all, add dataset.symbol={instrument}."
        )
