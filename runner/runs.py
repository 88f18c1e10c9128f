"""A run: a job with its bars, and the id under which the store keeps all that it knows."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import Any

from runner.errors import InputError
from runner.ingest.pool import in_training
from runner.job import Job
from runner.kinds import kind_of
from runner.market.bars import Bars
from runner.market.features import require_movement
from runner.market.splits import split_bars
from runner.market.trading_hours import TradingHours, session_of
from runner.search.journal import Journal, ranked
from runner.space import POOL_SHARE, Point, Value
from runner.store.files import Store, sha256, to_json
from runner.store.promotions import usual_name
from runner.store.results import BUNDLE, finished
from runner.train.source import source_digest
from runner.train.spec import ModelSpec

# Raise this whenever the same settings and bars would train to another result.
RESULTS_VERSION = 1
_WARM_POINTS = 3


@dataclass(frozen=True)
class Run:
    job: Job
    source: Callable[[], Bars]  # a sweep keeps its bars on disk, and only those in use in memory
    id: str

    @classmethod
    def of(cls, job: Job, bars: Bars) -> "Run":
        """Refuses bars that are too short or too still, and turns a warm start into its points."""
        _hours(job, bars).require_fit(bars)
        require_movement(bars, split_bars(bars, job.dataset).train)
        pool = tuple(filter(None, in_training(bars, job.dataset))) if job.dataset.pool else ()
        if job.dataset.pool and not pool:
            job = _without_pool(job)
        if job.search.warm_start:
            earlier = best_points(Store.at(job.store) / job.search.warm_start, job.model)
            search = replace(job.search, warm_start=None, points=job.search.points + earlier)
            job = replace(job, search=search)
        job = _in_types_of_defaults(replace(job, model=kind_of(job.model).pinned(job)))
        return cls(job, lambda: bars, run_id(job, replace(bars, pool=pool).digest()))

    @property
    def bars(self) -> Bars:
        bars = self.source()
        return bars if self.job.dataset.pool else replace(bars, pool=())

    @property
    def hours(self) -> TradingHours:
        return _hours(self.job, self.bars)

    @property
    def promoted_as(self) -> str:
        job = self.job
        return job.name or usual_name(job.model.name, self.bars.instrument or job.dataset.name)

    @property
    def folder(self) -> Store:
        return run_folder(self.job.store, self.id)

    def is_finished(self) -> bool:
        """Whether the store has its result, with all its trials and a whole bundle."""
        job, bundle = self.job, self.folder / BUNDLE
        if (job.refit or job.promote) and "model.json" not in bundle.list():
            return False  # a program's bundle of the first format, which its trials can rebuild
        return finished(self.folder, self.job.search.count) is not None


def run_folder(store: str, run_id: str) -> Store:
    """A run's place in the store, with its own key where files are encrypted."""
    return (Store.at(store) / run_id).private(run_id)


def run_id(job: Job, bars_digest: str) -> str:
    return "r" + sha256(to_json(_deciding(job, bars_digest)))[:11]


def _hours(job: Job, bars: Bars) -> TradingHours:
    session = session_of(job.dataset.hours, bars.instrument, bars.synthetic)
    return TradingHours.of(job.trading, session)


def _without_pool(job: Job) -> Job:
    points = ({k: v for k, v in point.items() if k != POOL_SHARE} for point in job.search.points)
    search = replace(job.search, points=tuple(points))
    job = replace(job, dataset=replace(job.dataset, pool=()), search=search)
    return kind_of(job.model).checked(job, among_others=False)  # which removes the model's setting


def _in_types_of_defaults(job: Job) -> Job:
    """Each whole number as the model's own file writes that setting: 0.0 for 0, or 8 for 8.0."""
    model = job.model

    def plain(name: str, value: Value) -> Value:
        kind = type(model.defaults.get(name))
        if {kind, type(value)} == {int, float} and float(value).is_integer():
            return int(value) if kind is int else float(value)
        return value

    def point(values: Point) -> Point:
        return {name: plain(name, value) for name, value in values.items()}

    space = {
        name: replace(each, choices=each.choices and tuple(plain(name, c) for c in each.choices))
        for name, each in model.space.items()
    }
    search = replace(job.search, points=tuple(map(point, job.search.points)))
    return replace(
        job, model=replace(model, params=point(model.params), space=space), search=search
    )


def _deciding(job: Job, bars_digest: str) -> dict[str, Any]:
    """What decides a run's result: not where or how it executes, nor how many trials it has."""
    model, search, train = job.model, job.search, job.train
    space = {name: asdict(dimension) for name, dimension in model.space.items()}
    hours = {"hours": job.trading.hours, "flat_at_close": job.trading.flat_at_close}
    feature_set = job.dataset.feature_set
    optional = kind_of(model).identity(job) | {  # a new key goes here, so that ids stay
        "features": job.dataset.features,
        "feature_set": not model.command and feature_set != "basic" and feature_set,
        "target": job.dataset.target,
        "validation_days": job.dataset.validation_days,
        "test_days": job.dataset.test_days,
        "needs": (model.packages or model.setup) and [model.packages, model.setup],
        "metric": search.metric != "loss" and search.metric,
        "ensemble": search.ensemble > 1 and search.ensemble,
        "trading": any(hours.values()) and [hours, job.dataset.hours],
    }
    return {key: value for key, value in optional.items() if value} | {
        "version": RESULTS_VERSION,
        "model": [model.name, model.params, source_digest(model)],
        "search": search.name != "none" and [search.name, space, search.prune, search.points],
        "train": [train.epochs, train.steps_per_epoch, train.patience],
        "bars": [bars_digest, job.dataset.horizon],
        "seed": job.seed,
    }


def best_points(run: Store, model: ModelSpec) -> tuple[Point, ...]:
    """An earlier run's best settings, for a search of `model` to start from."""
    best = ranked(Journal(run).read().values())[:_WARM_POINTS]
    if not best:
        raise InputError(f"{run.root} has no finished trial to start from. Check the id and store.")
    if best[0].params.keys() - {POOL_SHARE} != model.params.keys() - {POOL_SHARE}:
        raise InputError(f"{run.root} tuned another model. Start from a run of {model.name}.")
    space = {name: each for name, each in model.space.items() if name in best[0].params}
    return tuple({k: t.params[k] for k, d in space.items() if t.params[k] in d} for t in best)
