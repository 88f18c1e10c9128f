"""Which model a command means: by `bundle=`, `run=` or `name=`, or else by its job."""

import json
import logging
from collections.abc import Iterable, Sequence

from runner.errors import InputError, require
from runner.job import Job
from runner.result import Result
from runner.search.spec import RUN_ID
from runner.store.files import Store, to_json
from runner.store.promotions import Promotions, find_bundle, title_of, usual_name
from runner.store.refits import refits_of
from runner.store.results import BUNDLE, finished
from runner.workflow.stored import OpenedModel, open_model, settings_in

# The groups that a bundle's config.json has. Typed, their keys say which model is meant.
DESCRIBING = ("model", "dataset", "search", "train", "trading", "seed")
# To a task that reads bars and trains, these say how to do that instead.
_HOW = (
    *("dataset.", "trading.", "train.checkpoint_seconds"),
    *("search.threads", "search.parallel", "search.address", "search.warm_start", "search.points"),
)
_OF_THE_MODEL = (
    "dataset.horizon",
    "dataset.target",
    "dataset.feature_set",
    "trading.require_evidence",
)
_UNSET = object()
log = logging.getLogger(__name__)


class NotPromotedError(InputError):
    """A job has no promoted model."""


def model_to_use(job: Job, or_latest: bool = True) -> OpenedModel:
    """The model to predict with, to backtest or to export.

    A job by itself means its promoted model. Without one, `or_latest` allows its latest run.
    """
    _require_one_way(job, by_name=True)
    bundle = _named(job) or _promoted(job)
    if bundle is None and job.name and not job.origin.has_experiment:
        Promotions(Store.at(job.store), job.name).require_current()
    if bundle is None and not or_latest:
        raise NotPromotedError(f"No model of {job.label} is promoted.")
    if bundle is None:
        run_id = _require_latest(job, job.particulars, other_file=True)
        log.warning(f"No model of {job.label} is promoted. Taking its latest run, {run_id}.")
        bundle = _of_run(job, run_id)
    model = open_model(job, bundle)
    if model.predictor.history.fault:
        log.warning(model.predictor.verdict_text)
    # A promoted model may be from before a setting was changed, but it must forecast the same.
    keys = [k for k in job.origin.typed if _is_about_model(k) and k not in ("model", "dataset")]
    keys.sort(key=lambda key: key not in _OF_THE_MODEL)
    if key := differing_key(job, bundle, keys):
        said = f"{model.title.capitalize()} was trained with another {key}."
        if key in _OF_THE_MODEL:
            raise InputError(f"{said} Leave that key out, or train a model with it.")
        log.warning(said)
    return model


def model_to_change(job: Job, by_name: bool) -> OpenedModel:
    """The model to refit or to promote. It agrees with all that was typed about it.

    A job by itself means its latest run. Unless `by_name`, `name` is what the model is to become.
    """
    _require_one_way(job, by_name)
    # To a refit, `dataset.pool` says where the files are now.
    typed = [
        k
        for k in describing_keys(job)
        if _is_about_model(k) or (k == "dataset.pool" and not by_name)
    ]
    bundle = _named(job)
    if bundle is None and by_name and job.name and not job.origin.has_experiment:
        promotions = Promotions(Store.at(job.store), job.name)
        bundle = promotions.bundle(promotions.require_current())
    if bundle is None:
        run_id = _require_latest(job, [*job.particulars, *typed], other_file=False)
        log.info(f"{job.label}: its latest run is {run_id}.")
        bundle = _of_run(job, run_id)
    model = open_model(job, bundle)
    # Here `dataset` gives the bars, and a model of the user's own may be named for a rival's code.
    exempt = ("dataset", "model") if job.model.code else ("dataset",)
    if key := differing_key(job, bundle, (key for key in typed if key not in exempt)):
        raise InputError(
            f"{model.title.capitalize()} was trained with another {key}, so nothing has changed. "
            f"Leave {key} out, or name another model."
        )
    return model


def name_of(job: Job) -> str:
    """What the job's model is promoted as. Its latest run knows the instrument."""
    if job.name:
        return job.name
    latest = _latest(job, _telling_keys(job), other_file=False) or _latest(job, _telling_keys(job))
    return usual_name(job.model.name, (latest and latest["instrument"]) or job.dataset.name)


def require_own_names(jobs: Sequence[Job]) -> None:
    """Refuse a `name` that could not be promoted to, before anything is trained."""
    named = [Promotions(Store.at(job.store), job.name) for job in jobs if job.name is not None]
    for each in named:
        rule = "left out for several jobs, each of which has its own"
        require(named.count(each) == 1, "name", each.name, rule)


def chooses_by_job(job: Job) -> bool:
    """Whether the job's `dataset` is there to say which model is meant."""
    return job.run is None and job.bundle is None and (not job.name or job.origin.has_experiment)


def names_a_job(job: Job) -> bool:
    keys = {*job.origin.given}
    return "experiment" in keys or ("model" in keys and bool(keys & {"dataset", "dataset.path"}))


def describing_keys(job: Job) -> list[str]:
    """The typed keys that describe a model. An experiment adds each job's model and market."""
    listed = ["model", "dataset", *_telling_keys(job)] * job.origin.has_experiment
    if job.origin.has_experiment and job.dataset.name == "file":
        listed.append("dataset.path")
    return [key for key in (*listed, *job.origin.typed) if key.partition(".")[0] in DESCRIBING]


def differing_key(job: Job, bundle: Store, keys: Iterable[str]) -> str | None:
    """The first of these config keys and groups in which a stored model is not the job's."""
    config, wanted = settings_in(bundle.read("config.json")), json.loads(to_json(job.to_dict()))

    def agrees(key: str) -> bool:
        path = f"{key}.name" if key in ("model", "dataset", "search") else key
        own, given = _at(config, path), _at(wanted, path)
        if key == "dataset":
            return given in (own, str(_instrument(bundle)).lower())
        if key in ("dataset.path", "dataset.dir"):
            return Store.at(str(own)).root == Store.at(str(given)).root
        if key.partition(".")[0] not in DESCRIBING or key == "train.engine":
            return bool(config)  # no bundle records these
        return own == given

    return next((key for key in keys if not agrees(key)), None)


def _is_about_model(key: str) -> bool:
    return key in _OF_THE_MODEL or not key.startswith(_HOW)


def _require_one_way(job: Job, by_name: bool) -> None:
    given = sum(value is not None for value in (job.bundle, job.run, job.name if by_name else None))
    if given > 1 or not (given or names_a_job(job)):
        ways = "bundle=<folder>, run=<id>" + (" and name=<promoted name>" if by_name else "")
        raise InputError(
            f"task={job.task.name} needs a model. Give exactly one of {ways}. In their place, you "
            "can give the experiment, or the model and the dataset, that trained it."
        )


def _named(job: Job) -> Store | None:
    if job.bundle is not None:
        return find_bundle(job.bundle, Store.at(job.store))
    if job.run is not None and not RUN_ID.fullmatch(job.run):
        raise InputError(f"run={job.run} is no run's id. See task=models for the ids.")
    return None if job.run is None else _of_run(job, job.run)


def _of_run(job: Job, run_id: str) -> Store:
    """With `refit=true`, a run stands for its latest refit."""
    run = Store.at(job.store) / run_id
    if not (job.refit and run.list()):
        return run / BUNDLE
    if not (refits := refits_of(run)):
        raise InputError(f"Run {run_id} has no refit. Make one with task=refit run={run_id}")
    return Store.at(refits[-1]["bundle"])


def _promoted(job: Job) -> Store | None:
    promotions = Promotions(Store.at(job.store), name_of(job))
    if (current := promotions.current()) is None:
        return None
    bundle = promotions.bundle(current)
    if job.name:
        return bundle
    if not _is_alike(job, bundle, _telling_keys(job), other_file=True):
        return None
    log.info(f"{job.label}: {promotions.name} is {title_of(current.run_id, current.is_refit)}.")
    return bundle


def _telling_keys(job: Job) -> list[str]:
    """What tells the job from others that would be promoted under the same name."""
    return [*job.particulars] * job.origin.has_twin


def _require_latest(job: Job, keys: Iterable[str], other_file: bool) -> str:
    if (latest := _latest(job, [*keys], other_file)) is None:
        raise InputError(
            f"{Store.at(job.store).root} has no finished run of {job.label} with these settings. "
            "Train it first, or give the run=<id> that task=models lists."
        )
    return latest["run_id"]


def _latest(job: Job, keys: list[str], other_file: bool = True) -> Result | None:
    """Among folds and seeds, that is the run which gives the job's bundle."""
    store = Store.at(job.store)

    def is_of_job(result: Result) -> bool:
        bundle = store / result["run_id"] / BUNDLE
        return _is_alike(job, bundle, ["model", "dataset", *keys], other_file)

    def order(result: Result) -> tuple[str, bool, float]:
        end = result["test"]["end"] if result["test"] else ""
        return end, result["seed"] == job.seed, result["finished_at"]

    results = (finished(store / name) for name in store.list() if RUN_ID.fullmatch(name))
    own = (result for result in results if result and result["model"] == job.model.name)
    return max(filter(is_of_job, own), key=order, default=None)


def _is_alike(job: Job, bundle: Store, keys: list[str], other_file: bool) -> bool:
    """Where only a path says what the job's market is, that must be the model's too.

    It may be an `other_file` if the model knows its instrument, since the file is checked for that.
    """
    if job.dataset.name == "file" and not (other_file and _instrument(bundle)):
        keys = [*keys, "dataset.path"]
    return differing_key(job, bundle, keys) is None


def _instrument(bundle: Store) -> object:
    return json.loads(bundle.read("model.json") or b"{}").get("instrument")


def _at(values: object, key: str) -> object:
    for name in key.split("."):
        values = values.get(name, _UNSET) if isinstance(values, dict) else _UNSET
    return values
