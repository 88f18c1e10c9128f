"""Which model a command means: by `bundle=`, `run=` or `name=`, or else by its job."""

import json
import logging
import re
from collections.abc import Sequence
from pathlib import PurePath

from runner.errors import InputError
from runner.job import Job
from runner.result import Result
from runner.search.spec import RUN_ID
from runner.store.files import Store
from runner.store.promotions import Promotions, find_bundle, title_of, usual_name
from runner.store.refits import refits_of
from runner.store.results import BUNDLE, finished
from runner.workflow.stored import OpenedModel, open_model

_UNSET = object()
log = logging.getLogger(__name__)


def named_bundle(job: Job, promoted: bool = True, by_name: bool = True) -> Store:
    """The folder of the one model that the job names.

    A job by itself means its `promoted` model, or else its latest run. With `refit=true`, a run
    stands for its latest refit. Unless `by_name`, `name` is what the model is to become.
    """
    store = Store.at(job.store)
    given = sum(value is not None for value in (job.bundle, job.run, job.name if by_name else None))
    if given > 1 or not (given or _names_a_job(job)):
        ways = "bundle=<folder>, run=<id>" + (" and name=<promoted name>" if by_name else "")
        raise InputError(
            f"task={job.task.name} needs a model. Give exactly one of {ways}. In their place, you "
            "can give the experiment, or the model and the dataset, that trained it."
        )
    if job.bundle is not None:
        return find_bundle(job.bundle, store)
    if job.run is not None:
        if not RUN_ID.fullmatch(job.run):
            raise InputError(f"run={job.run} is no run's id. See task=models for the ids.")
        return _of_run(job, store / job.run)
    if given:
        promotions = Promotions(store, job.name or "")
        return promotions.bundle(promotions.require_current())
    return _of_job(job, store, promoted)


def model_to_use(job: Job) -> OpenedModel:
    """The model to predict with, to backtest or to export."""
    model = open_model(job, named_bundle(job))
    if model.predictor.history.fault:
        log.warning(model.predictor.verdict_text)
    return model


def name_suffixes(jobs: Sequence[Job], places: Sequence[object], key: str) -> list[str]:
    """What each job adds to the name of its output, so that no two write the same one.

    An experiment's only job does so too, or a second job would move what the user's program reads.
    """
    listed = _in_experiment(jobs[0]) and chooses_by_job(jobs[0])
    if len(set(places)) == len(jobs) and not (listed and len(jobs) == 1):
        return [""] * len(jobs)
    names = [re.sub(r"[^\w.-]+", "_", _title(job)).strip("._")[-100:] for job in jobs]
    if len(set(zip(places, names, strict=True))) < len(jobs):
        raise InputError(
            f"These jobs would all write the same place. Run them one by one, each with its own "
            f"{key}=<path>."
        )
    return names


def own_folders(jobs: Sequence[Job], key: str) -> list[Store]:
    """The folder that `key` names for each job, or one inside it where several jobs share it."""
    folders = [Store.at(getattr(job, key)) for job in jobs]
    names = name_suffixes(jobs, folders, key)
    return [each / name if name else each for each, name in zip(folders, names, strict=True)]


def chooses_by_job(job: Job) -> bool:
    """Whether the job's `dataset` is there to say which model is meant."""
    return job.run is None and job.bundle is None and (job.name is None or _in_experiment(job))


def _in_experiment(job: Job) -> bool:
    return "experiment" in job.origin.given


def _title(job: Job) -> str:
    if job.name and _in_experiment(job):
        return job.name
    values = [PurePath(v).stem if k == "dataset.path" else v for k, v in job.particulars.items()]
    return "-".join([job.model.name, job.dataset.name] * _names_a_job(job) + values)


def _names_a_job(job: Job) -> bool:
    keys = {*job.origin.given}
    return "experiment" in keys or ("model" in keys and bool(keys & {"dataset", "dataset.path"}))


def _of_run(job: Job, run: Store) -> Store:
    if not job.refit:
        return run / BUNDLE
    if not (refits := refits_of(run)):
        raise InputError(f"Run {run.name} has no refit. Make one with task=refit run={run.name}")
    return Store.at(refits[-1]["bundle"])


def _of_job(job: Job, store: Store, promoted: bool) -> Store:
    latest = _latest_result(job, store, other_file=promoted)
    name = usual_name(job.model.name, (latest and latest["instrument"]) or job.dataset.name)
    promotions = Promotions(store, name)
    current = promotions.current() if promoted else None
    if current and _is_alike(job, promotions.bundle(current), other_file=True):
        log.info(f"{job.label}: {name} is {title_of(current.run_id, current.is_refit)}.")
        return promotions.bundle(current)
    if latest is None:
        raise InputError(
            f"{store.root} has no finished run of {job.label}. Train it first, or give the "
            "run=<id> that task=models lists."
        )
    if promoted:
        log.warning(
            f"No model of {job.label} is promoted. Taking its latest run, {latest['run_id']}."
        )
    else:
        log.info(f"{job.label}: its latest run is {latest['run_id']}.")
    return _of_run(job, store / latest["run_id"])


def _latest_result(job: Job, store: Store, other_file: bool) -> Result | None:
    """Among folds and seeds, that is the run which gives the job's bundle."""

    def is_of_job(result: Result) -> bool:
        markets = (result["dataset"], (result["instrument"] or "").lower())
        named = result["model"] == job.model.name and job.dataset.name in markets
        return named and _is_alike(job, store / result["run_id"] / BUNDLE, other_file)

    def order(result: Result) -> tuple[str, bool, float]:
        end = result["test"]["end"] if result["test"] else ""
        return end, result["seed"] == job.seed, result["finished_at"]

    results = (finished(store / name) for name in store.list() if RUN_ID.fullmatch(name))
    return max(filter(is_of_job, filter(None, results)), key=order, default=None)


def _is_alike(job: Job, bundle: Store, other_file: bool) -> bool:
    """Whether a model agrees with the job in all that tells the job from those beside it.

    Where only a path says what the job's market is, that must be the model's too. It may be an
    `other_file` if the model knows its instrument, since the file is then checked against that.
    """
    config, facts = (json.loads(bundle.read(f"{n}.json") or b"{}") for n in ("config", "model"))
    wanted = json.loads(json.dumps(job.to_dict()))
    if any(_at(config, key) not in (_UNSET, _at(wanted, key)) for key in job.particulars):
        return False
    if job.dataset.name != "file" or (other_file and facts.get("instrument")):
        return True
    own, given = (str(_at(each, "dataset.path")) for each in (config, wanted))
    return Store.at(own).root == Store.at(given).root


def _at(values: object, key: str) -> object:
    for name in key.split("."):
        values = values.get(name, _UNSET) if isinstance(values, dict) else _UNSET
    return values
