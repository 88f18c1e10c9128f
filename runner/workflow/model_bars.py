"""The bars and the hours for a stored model: its own, with what the command says laid on top."""

import logging
from dataclasses import asdict, replace
from pathlib import PurePath
from typing import Any, Literal

from runner.errors import InputError
from runner.ingest.frames import FRAME
from runner.ingest.load import load_bars
from runner.ingest.pool import PoolReader
from runner.ingest.symbols import root_in_name
from runner.job import Job
from runner.market.bars import Bars
from runner.market.spec import DatasetSpec, TradingSpec
from runner.market.trading_hours import TradingHours, session_of
from runner.workflow.choose import chooses_by_job
from runner.workflow.stored import OpenedModel, settings_in

Purpose = Literal["train", "contest", "predict", "backtest"]
_OF_THE_INSTRUMENT = (
    *("name", "tick_size", "point_value", "fee_usd", "slippage_ticks"),
    *("exchange_zone", "hours", "resample", "spikes", "rolls"),
)
_OF_THE_CLOCK = ("timezone", "stamps", "clock_change")
_OF_THE_LAYOUT = ("columns", "date_order", "decimal", "price_scale", "encoding")
log = logging.getLogger(__name__)


def bars_for(
    job: Job, model: OpenedModel, purpose: Purpose = "train", rival: OpenedModel | None = None
) -> Bars:
    """Only bars to train on have the model's pool, so nothing else needs its files."""
    dataset = dataset_of(job, model, purpose, rival)
    bars = read_bars(dataset, check_leaks=purpose != "predict")
    if purpose == "train":
        bars = PoolReader().added_to(bars, dataset)
        for market in bars.pool:  # they may be others than the judged model had
            log.info(f"Pooling {market.name}: {len(market.until(bars.stamps()[-1])):,} bars.")
    return bars


def bars_with(job: Job, rival: OpenedModel, bars: Bars) -> Bars:
    """The `bars` of a run's job, read again if they lack a column that the rival needs."""
    if not (lacking := [n for n in rival.predictor.own_features if n not in bars.own_columns]):
        return bars
    wider = replace(job.dataset, features=(*job.dataset.features, *lacking))
    return read_bars(wider, check_leaks=False)


def read_bars(dataset: DatasetSpec, check_leaks: bool = True) -> Bars:
    bars = load_bars(dataset, check_leaks=check_leaks)
    for warning in bars.warnings:
        log.warning(warning)
    return bars


def with_hours(job: Job, model: OpenedModel, bars: Bars | None) -> OpenedModel:
    """The model under the `trading` keys that the command gives, and else under its own."""
    if not (typed := _typed(job, "trading", TradingSpec())):
        return model
    config, facts = model.read("config.json"), model.facts
    stated = job.dataset.hours or config["dataset"]["hours"]
    session = session_of(stated, facts["instrument"], facts["synthetic"])
    hours = TradingHours.of(TradingSpec(**config.get("trading", {}) | typed), session)
    if bars:
        hours.require_fit(bars)
    if hours == model.predictor.hours:
        return model
    predictor = model.predictor.under(hours)
    said = f"{predictor.verdict_text} That test was under other trading hours."
    predictor.history = replace(predictor.history, verdict_text=said)
    return replace(model, predictor=predictor)


def require_own_hours(job: Job, model: OpenedModel) -> None:
    """A refit and a promotion keep the hours under which the model was judged."""
    if with_hours(job, model, None) is not model:
        raise InputError(
            f"Run {model.run_id} was judged under other trading hours, and keeps those. Train with "
            "these trading keys, or give them to task=predict or task=export."
        )


def dataset_of(
    job: Job, model: OpenedModel, purpose: Purpose, rival: OpenedModel | None = None
) -> DatasetSpec:
    """The model's own dataset, with what the command says about it laid on top.

    Bars to predict on go beyond the `dataset.end` of its training, and need no target. A backtest
    keeps nothing of that period. With a `rival`, they have that model's columns too.
    """
    own = trained = settings_in(model.files["config.json"])["dataset"]
    typed = _typed(job, "dataset", DatasetSpec())
    if chooses_by_job(job):
        keys = (key for key in typed if f"dataset.{key}" in job.origin.given)
        typed = {k: typed[k] for k in keys if k not in ("path", "dir") or typed[k] != own[k]}
    if typed.get("name") == "sample":  # the default, when the command names none
        del typed["name"]
    if typed.get("path") and not typed.keys() & {"name", "symbol"}:
        _require_same_instrument(typed["path"], model.facts["instrument"])
    if typed.keys() & {"name", "path", "dir"}:
        own = _for_other_files(own, typed)
        kept = (*_OF_THE_CLOCK, *_OF_THE_LAYOUT, "rolls")
        if taken := [k for k in kept if own.get(k) not in (None, [], ["auto"]) and k not in typed]:
            settings = " ".join(f"dataset.{key}={own[key]}" for key in taken)
            log.info(f"Reading them as the model's own bars were read: {settings}")
    if purpose in ("predict", "backtest"):
        own["end"] = None
    # The command may say where the pool is now, but not whether the model has one.
    typed["pool"] = trained["pool"] and (typed.get("pool") or trained["pool"])
    # The models decide these, whatever the command says.
    columns = (name for each in (model, rival) if each for name in each.predictor.own_features)
    target = model.predictor.target if purpose != "predict" else None
    typed |= {"features": list(dict.fromkeys(columns)), "target": target and target.name}
    typed["feature_set"] = trained["feature_set"]
    # Either of these takes the other's place.
    if typed.get("start") or typed.get("last_days") or purpose == "backtest":
        own |= {"start": None, "last_days": None}
    dataset = Job.from_dict(job.to_dict() | {"dataset": own | typed}).dataset
    if dataset.path and dataset.path.endswith(FRAME):
        raise InputError("The model was trained on a frame, which is not kept. Give dataset.path.")
    if dataset.name != "sample" and "path" not in typed:
        log.info(f"Reading {dataset.path or f'the {dataset.name} files in {dataset.dir}'}")
    return dataset


def _typed(job: Job, group: str, plain: DatasetSpec | TradingSpec) -> dict[str, Any]:
    """The keys of a group that the command has set."""
    return {
        key: value
        for key, value in asdict(getattr(job, group)).items()
        if value != getattr(plain, key) or f"{group}.{key}" in job.origin.given
    }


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
